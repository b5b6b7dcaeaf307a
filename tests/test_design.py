"""The package's imports run one way, and no two of its classes share a name."""

import ast
from collections import Counter
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "otgnet_jax"
TREES = {path.relative_to(PACKAGE): ast.parse(path.read_bytes()) for path in PACKAGE.rglob("*.py")}
# From the top, as in docs/architecture.md.
LAYERS = ["cli", "labelling", "stream", "runs", "report", "registry", "learners", "methods"]
LAYERS += ["triads", "engine", "models", "graph", "data", "tables"]
LIBRARIES = {"influence", "submodular"}
RELEASED = Path("methods/static/__init__.py")  # users import `StaticLearner` from here


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("otgnet_jax"):
            yield from (f"{node.module}.{name.name}".split(".")[1] for name in node.names)


def test_imports_run_down():
    for path, tree in TREES.items():
        own, used = path.with_suffix("").parts[0], set(imports(tree))
        if own in LIBRARIES:
            assert used <= LIBRARIES | {"xla"}, path
        elif not own.startswith("__") and path != RELEASED:
            assert used.isdisjoint(LAYERS[: LAYERS.index(own) if own in LAYERS else None]), path


def test_no_two_classes_share_a_name():
    nodes = (node for tree in TREES.values() for node in tree.body)
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
