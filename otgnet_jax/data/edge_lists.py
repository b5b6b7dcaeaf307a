"""The edge lists of DyGLib and TGB. They have no node labels, so a node table comes with them."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from otgnet_jax.data.assemble import EDGE_COLUMNS, assemble
from otgnet_jax.data.authors import array_beside, indexed_edge_features, row_numbers
from otgnet_jax.data.nodes import FeatureRows
from otgnet_jax.data.reading import read_table
from otgnet_jax.errors import InputError
from otgnet_jax.tables.columns import TEXT, to_arrow, to_numpy
from otgnet_jax.tables.files import open_bytes
from otgnet_jax.tables.limits import check_size
from otgnet_jax.tables.numbers import read_numbers
from otgnet_jax.tables.table import Table

_DYGLIB = re.compile(r"(?i)ml_.+\.csv(\.\w+)?")
_TGB = re.compile(r"(?i).+_edgelist(_v\d+)?\.csv(\.\w+)?")


def is_edge_list(path: Path) -> bool:
    return bool(_DYGLIB.fullmatch(path.name) or _TGB.fullmatch(path.name))


def load_edge_list(path: Path, nodes: Table, partial: bool) -> dict[str, Any]:
    """The fields of a graph. An end of an event with no row in `nodes` is a node to predict."""
    if _DYGLIB.fullmatch(path.name):  # its node 0 is padding
        nodes = nodes.take(np.flatnonzero(nodes.strings("node") != "0"))
    edges, edge_features = (_dyglib if _DYGLIB.fullmatch(path.name) else _tgb)(path)
    fields = assemble(edges, nodes, None, edge_features, partial=partial, unlisted=True)
    if features := _DYGLIB.fullmatch(path.name) and array_beside(path, "_node.npy"):
        ids = fields["node_ids"]
        numbers = Table.from_columns(f"the nodes of {path}", {"node": ids})
        values = features.gather(row_numbers(numbers, "node", features), ids)
        if values.any():  # DyGLib writes zeros for a graph without features
            fields["features"] = values
    return fields


def _dyglib(path: Path) -> tuple[Table, FeatureRows | None]:
    table = read_table(path, ("u", "i", "ts"), ("idx",))
    columns = dict(zip(EDGE_COLUMNS, table.columns.values(), strict=False))
    return replace(table, columns=columns), indexed_edge_features(path, table)


def _tgb(path: Path) -> tuple[Table, FeatureRows | None]:
    """TGB's headers differ from graph to graph, and its own loaders go by position."""
    with open_bytes(path) as stream:
        header = stream.readline(1 << 20).decode("utf-8-sig", "replace").strip().split(",")
        try:
            cells = pyarrow.csv.read_csv(
                stream,
                pyarrow.csv.ReadOptions(autogenerate_column_names=True),
                convert_options=pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(("f0", "f1", "f2"), TEXT)
                ),
            )
        except pa.ArrowInvalid as error:
            raise InputError(f"{path}: is not a TGB edge list: {error}") from error
    check_size(path, "rows", len(cells))
    if cells.num_columns < len(EDGE_COLUMNS):
        raise InputError(
            f"{path}: a TGB edge list starts with the time, the source and the target."
        )
    # tgbl-wiki keeps JODIE's layout, in which users and pages are each numbered from 0.
    jodie = header[:4] == ["user_id", "item_id", "timestamp", "state_label"]
    roles = EDGE_COLUMNS if jodie else ("time", "src", "dst")
    columns = dict(zip(roles, map(to_arrow, cells.columns), strict=False))
    kinds = cells.schema.types
    numeric = [
        at
        for at in range(4 if jodie else 3, len(kinds))
        if pa.types.is_integer(kinds[at]) or pa.types.is_floating(kinds[at])
    ]
    unused = tuple(name for at, name in enumerate(header) if at >= 3 and at not in numeric)
    edges = Table(str(path), columns, np.arange(len(cells), dtype=np.int32) + 2, unused=unused)
    if jodie:
        first_page = read_numbers(edges, "src").max() + 1
        columns["dst"] = pa.array(read_numbers(edges, "dst") + first_page)
    if not numeric:
        return edges, None
    values = np.stack([to_numpy(to_arrow(cells[at])) for at in numeric], axis=1)
    return edges, FeatureRows.checked(str(path), values)
