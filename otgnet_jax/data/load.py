"""Loading a data folder, a file in the authors' format, or the demo graph."""

from collections.abc import Collection
from pathlib import Path

import pyarrow as pa

from otgnet_jax.data.assemble import EDGE_COLUMNS, NODE_COLUMNS, OPTIONAL_NODE_COLUMNS, assemble
from otgnet_jax.data.authors import load_authors
from otgnet_jax.data.folder import find_file, read_build, read_recipe
from otgnet_jax.data.graph import TemporalGraph
from otgnet_jax.data.nodes import Features
from otgnet_jax.data.reading import TABLE_SUFFIXES, read_table
from otgnet_jax.data.synth import synthesize
from otgnet_jax.errors import InputError
from otgnet_jax.tables.table import Table


def load(
    path: str | Path = "demo",
    *,
    classes_per_task: int | None = None,
    partial: bool = False,
    known: Collection[str] | None = None,
) -> TemporalGraph:
    """Reads and checks a graph. `classes_per_task` is for the authors' format.

    `partial` data continues an earlier graph: either table may have no rows, and an end of an
    event needs no row in the node table. With `known`, such an end must be one of those ids.
    """
    graph = _load(path, classes_per_task, partial, known)
    pa.default_memory_pool().release_unused()  # or the parsed text's pages stay with the process
    return graph


def _load(
    path: str | Path, classes_per_task: int | None, partial: bool, known: Collection[str] | None
) -> TemporalGraph:
    location = Path(path).expanduser()
    try:
        if str(path) == "demo" and not any(location.glob("[eE][dD][gG][eE][sS].*")):
            return synthesize()
        if location.is_dir():
            return _load_folder(location, partial, known)
        if not location.exists():
            raise InputError(f"{path}: there is no such folder or file.")
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from error
    if location.name.lower().startswith(("edges.", "nodes.", "features.")):
        raise InputError(f"{path}: give the folder that holds this file, {location.parent}.")
    return load_authors(location, classes_per_task)


def _load_folder(folder: Path, partial: bool, known: Collection[str] | None) -> TemporalGraph:
    recipe = read_recipe(folder)
    if recipe.get("parent") and not partial:
        raise InputError(
            f"{folder}: was built with --previous and holds only what is new. Give it to "
            "`otgnet update` or `otgnet predict`."
        )
    edges_file = find_file(folder, "edges", TABLE_SUFFIXES)
    nodes_file = find_file(folder, "nodes", TABLE_SUFFIXES)
    features_file = find_file(folder, "features", (".npy",))
    if edges_file is None:
        raise InputError(f"{folder}: has no edges.csv (or .tsv, .xlsx, .jsonl or .parquet).")
    if nodes_file is None and not partial:
        raise InputError(f"{folder}: has no nodes.csv (or .tsv, .xlsx, .jsonl or .parquet).")
    features = None if features_file is None else Features.from_file(features_file)
    if nodes_file is None:
        nodes = Table.from_columns(str(folder / "nodes.csv"), dict.fromkeys(NODE_COLUMNS, ()))
    else:
        nodes = read_table(nodes_file, NODE_COLUMNS, OPTIONAL_NODE_COLUMNS)
    edges = read_table(edges_file, EDGE_COLUMNS)
    return TemporalGraph(
        **assemble(edges, nodes, features, partial=partial, known=known),
        feature_recipe=recipe.get("features") if features else None,
        build=read_build(folder),
    )
