"""Loading a data folder, a file in the authors', DyGLib's or TGB's format, or the demo graph."""

from collections.abc import Collection
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from otgnet_jax.data.assemble import EDGE_COLUMNS, NODE_COLUMNS, OPTIONAL_NODE_COLUMNS, assemble
from otgnet_jax.data.authors import load_authors
from otgnet_jax.data.edge_lists import is_edge_list, load_edge_list
from otgnet_jax.data.folder import find_file, read_build, read_recipe
from otgnet_jax.data.graph import TemporalGraph
from otgnet_jax.data.in_memory import frame_table, node_arrays
from otgnet_jax.data.ledger import with_ledger
from otgnet_jax.data.nodes import FeatureRows
from otgnet_jax.data.reading import TABLE_SUFFIXES, read_table
from otgnet_jax.data.synth import synthesize
from otgnet_jax.errors import InputError
from otgnet_jax.tables.table import Table, warn_unused

_DATA_SUFFIXES = (
    *(suffix for suffix in TABLE_SUFFIXES if suffix not in (".txt", ".json")),
    *(".npy", ".npz", ".pt"),
)


def load(
    path: str | Path = "demo",
    *,
    labels: Any = None,
    classes_per_task: int | None = None,
    partial: bool = False,
    known: Collection[str] | None = None,
) -> TemporalGraph:
    """Reads and checks a graph. `classes_per_task` is for the authors' format.

    `labels` is for an edge list of DyGLib or TGB: a file or data frame with the columns of
    `nodes.csv`, or an array with node i's label at i. By default it is `nodes.csv` beside the list.

    `partial` data continues an earlier graph: either table may have no rows, and an end of an
    event needs no row in the node table. With `known`, such an end must be one of those ids.
    """
    graph = _load(path, labels, classes_per_task, partial, known)
    pa.default_memory_pool().release_unused()  # or the parsed text's pages stay with the process
    return graph


def _load(
    path: str | Path,
    labels: Any,
    classes_per_task: int | None,
    partial: bool,
    known: Collection[str] | None,
) -> TemporalGraph:
    location = Path(path).expanduser()
    try:
        if str(path) == "demo" and not any(location.glob("[eE][dD][gG][eE][sS].*")):
            return synthesize()
        if location.is_dir() and not find_file(location, "edges", TABLE_SUFFIXES):
            lists = [file for file in sorted(location.iterdir()) if is_edge_list(file)]
            location = lists[0] if len(lists) == 1 else location
        if labels is not None and not is_edge_list(location):
            raise InputError(f"{path}: labels= is only for ml_NAME.csv and NAME_edgelist.csv.")
        if location.is_dir():
            return _load_folder(location, partial, known)
        if not location.exists():
            raise InputError(f"{path}: there is no such folder or file.")
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from error
    if location.name.lower().startswith(("edges.", "nodes.", "features.", "edge_features.")):
        raise InputError(f"{path}: give the folder that holds this file, {location.parent}.")
    if is_edge_list(location):
        return TemporalGraph(**load_edge_list(location, _node_table(location, labels), partial))
    return load_authors(location, classes_per_task)


def _node_table(edge_list: Path, labels: Any) -> Table:
    labels = find_file(edge_list.parent, "nodes", TABLE_SUFFIXES) if labels is None else labels
    if labels is None:
        raise InputError(
            f"{edge_list}: has no node labels. Put a nodes.csv beside it, with the columns node "
            "and label."
        )
    if isinstance(labels, str | PathLike):
        return read_table(Path(labels), NODE_COLUMNS, OPTIONAL_NODE_COLUMNS)
    if hasattr(labels, "columns") or isinstance(labels, dict):
        return frame_table("labels", labels, NODE_COLUMNS, OPTIONAL_NODE_COLUMNS)
    return node_arrays(labels, labels.index if hasattr(labels, "iloc") else None)


def _load_folder(folder: Path, partial: bool, known: Collection[str] | None) -> TemporalGraph:
    recipe = read_recipe(folder)
    if recipe.get("parent") and not partial:
        raise InputError(
            f"{folder}: was built with --previous and holds only what is new. Give it to "
            "`otgnet update` or `otgnet predict`."
        )
    edges_file = find_file(folder, "edges", TABLE_SUFFIXES)
    nodes_file = find_file(folder, "nodes", TABLE_SUFFIXES)
    arrays = [find_file(folder, stem, (".npy",)) for stem in ("features", "edge_features")]
    if edges_file is None:
        raise InputError(f"{folder}: has no edges.csv (or .tsv, .xlsx, .jsonl or .parquet).")
    if nodes_file is None and not partial:
        raise InputError(f"{folder}: has no nodes.csv (or .tsv, .xlsx, .jsonl or .parquet).")
    features, edge_features = (FeatureRows.from_file(file) if file else None for file in arrays)
    if nodes_file is None:
        nodes = Table.from_columns(str(folder / "nodes.csv"), dict.fromkeys(NODE_COLUMNS, ()))
    else:
        nodes = read_table(nodes_file, NODE_COLUMNS, OPTIONAL_NODE_COLUMNS)
    edges = read_table(edges_file, EDGE_COLUMNS)
    fields = assemble(edges, nodes, features, edge_features, partial=partial, known=known)
    if not recipe:  # a built or saved folder also holds files of its own
        others = sorted(set(folder.iterdir()) - {edges_file, nodes_file, *arrays})
        names = [file.name for file in others if file.name.lower().endswith(_DATA_SUFFIXES)]
        warn_unused(folder, "file", [name for name in names if not name.startswith((".", "~$"))])
    graph = TemporalGraph(
        **fields,
        feature_recipe=recipe.get("features") if features else None,
        build=read_build(folder),
    )
    return with_ledger(graph, folder, recipe)
