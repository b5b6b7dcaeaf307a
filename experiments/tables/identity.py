"""Hashes of the code behind a result, so that a result of other code is never reused."""

import ast
import hashlib
import json
import site
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import metadata, util
from pathlib import Path
from typing import Any

import otgnet_jax

PACKAGE = Path(otgnet_jax.__file__).parent
CANNOT_AFFECT_A_SCORE = ("cli", "report")
LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy", "scipy", "pandas")


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def code_hash(plugins: Iterable[Path] = ()) -> str:
    """Covers the package, its libraries' versions, the plug-ins and whatever those import."""
    sources = {
        name.as_posix(): _content(path)
        for path in PACKAGE.rglob("*.py")
        if (name := path.relative_to(PACKAGE)).parts[0] not in CANNOT_AFFECT_A_SCORE
    }
    seen: set[Path] = set()
    added = [part for plugin in plugins for part in _with_imports(plugin, seen)]
    return digest(sources, [metadata.version(name) for name in LIBRARIES], added)


def _with_imports(file: Path, seen: set[Path]) -> Iterator[str]:
    """A file's hash, then the version of each installed import and the hashes of the others."""
    if file in seen:
        return
    seen.add(file)
    yield _content(file)
    for name in sorted(_imports(file) - sys.stdlib_module_names - {otgnet_jax.__name__}):
        if (spec := util.find_spec(name)) is None:
            continue
        places = [Path(place) for place in spec.submodule_search_locations or [spec.origin or ""]]
        if _is_installed(places[0]) and name in _distributions():
            yield from map(metadata.version, sorted(_distributions()[name]))
            continue
        for place in places:
            for source in sorted(place.rglob("*.py")) if place.is_dir() else [place]:
                yield from _with_imports(source, seen)


def _imports(file: Path) -> set[str]:
    """Top-level names, those imported inside functions included."""
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError):  # a compiled module, or a file that nothing can import
        return set()
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [n.module for n in nodes if isinstance(n, ast.ImportFrom) and n.module and not n.level]
    return {name.partition(".")[0] for name in names} - {"__main__"}


def _is_installed(path: Path) -> bool:
    return any(map(path.is_relative_to, [*site.getsitepackages(), site.getusersitepackages()]))


_distributions = cache(metadata.packages_distributions)


def _content(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()
