"""The data folder: finding its files, and writing one."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from otgnet_jax.data.graph import NO_LABEL, SPLIT_NAMES, UNLABELLED, Build, TemporalGraph
from otgnet_jax.data.ledger import write_texts_and_log
from otgnet_jax.data.writing import write_table
from otgnet_jax.errors import InputError
from otgnet_jax.tables.columns import text_array
from otgnet_jax.tables.files import check_unused, staged
from otgnet_jax.tables.times import Times, time_column

RECIPE_FILE = "recipe.json"
RECIPE_FORMAT = 2


def find_file(folder: Path, stem: str, suffixes: tuple[str, ...]) -> Path | None:
    """The one file of this name, in any letter case."""
    named = [path for path in sorted(folder.iterdir()) if path.name.lower().startswith(f"{stem}.")]
    found = [path for path in named if path.name.lower().removeprefix(stem) in suffixes]
    if len(found) > 1:
        raise InputError(f"{folder}: has both {found[0].name} and {found[1].name}. Keep one.")
    if named and not found:
        raise InputError(f"{named[0]}: this format is not read. Save it as {stem}{suffixes[0]}.")
    return found[0] if found else None


def read_recipe(folder: Path) -> dict[str, Any]:
    """How the folder was built; empty for a folder made by other means."""
    path = folder / RECIPE_FILE
    if not path.exists():
        return {}
    try:
        recipe = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: is damaged: {error}.") from error
    if not isinstance(recipe, dict) or recipe.get("format") not in (1, RECIPE_FORMAT):
        raise InputError(f"{path}: is not a recipe of format 1 or {RECIPE_FORMAT}.")
    return recipe


def read_build(folder: Path) -> Build | None:
    recipe = read_recipe(folder)
    if "id" not in recipe:
        return None
    return Build(str(folder), recipe["id"], recipe.get("parent"), recipe.get("parent_name"))


def write_recipe(folder: Path, **recipe: Any) -> None:
    text = json.dumps({"format": RECIPE_FORMAT, **recipe}, indent=2)
    (folder / RECIPE_FILE).write_text(text + "\n")


def save(graph: TemporalGraph, folder: str | Path) -> None:
    """Writes a folder that `load` reads back as the same graph. It must be new or empty."""
    check_unused(Path(folder))
    ids = text_array(graph.node_ids)
    rows = np.arange(len(ids)) if graph.listed is None else np.flatnonzero(graph.listed)
    columns = node_columns(ids, rows, graph.labels, graph.class_names, graph.split)
    if graph.class_task is not None:
        columns["task"] = by_class(graph.labels[rows], list(map(str, graph.class_task)))
    with staged(Path(folder)) as draft:
        write_edges(draft, ids, graph.src, graph.dst, Times(graph.time, graph.dated))
        write_table(draft / "nodes.csv", columns)
        if graph.features.shape[1]:
            features = graph.features if graph.listed is None else graph.features[rows]
            np.save(draft / "features.npy", features)
        if graph.edge_features is not None:
            np.save(draft / "edge_features.npy", graph.edge_features)
        recipe = {"features": graph.feature_recipe} | write_texts_and_log(graph, draft)
        if graph.build is not None:
            recipe |= {name: getattr(graph.build, name) for name in Build._fields[1:]}
        if recipe != {"features": None}:
            write_recipe(draft, **recipe)


def write_edges(
    folder: Path, ids: pa.Array, src: np.ndarray, dst: np.ndarray, times: Times
) -> None:
    columns = {"src": coded(src, ids), "dst": coded(dst, ids), "time": time_column(times)}
    write_table(folder / "edges.csv", columns)


def node_columns(
    ids: pa.Array,
    rows: np.ndarray,
    labels: np.ndarray,
    class_names: tuple[str, ...],
    split: np.ndarray,
) -> dict[str, pa.Array]:
    """The columns of `nodes.csv` for the nodes in `rows`, but for the task."""
    columns = {"node": coded(rows, ids), "label": by_class(labels[rows], list(class_names))}
    if (split[rows] < UNLABELLED).any():
        names = text_array([*SPLIT_NAMES[:UNLABELLED], "", ""])
        columns["split"] = coded(split[rows], names)
    return columns


def by_class(labels: np.ndarray, cells: list[str]) -> pa.Array:
    """Each node's cell from its class; empty for a node without a label."""
    return coded(labels - NO_LABEL, text_array(["", *cells]))


def coded(codes: np.ndarray, values: pa.Array) -> pa.Array:
    return pa.DictionaryArray.from_arrays(pa.array(codes), values)
