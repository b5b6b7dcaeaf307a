"""The processed format of the paper's authors: `NAME.csv` beside `NAME_node.npy`."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from otgnet_jax.data.assemble import in_order, refuse_no_rows
from otgnet_jax.data.graph import UNASSIGNED, TemporalGraph
from otgnet_jax.data.nodes import FeatureRows, NodeTable, first_positions, refuse_conflicts
from otgnet_jax.data.reading import read_table
from otgnet_jax.errors import InputError
from otgnet_jax.tables.columns import TEXT, sorted_codes
from otgnet_jax.tables.files import without_packing
from otgnet_jax.tables.limits import check_size
from otgnet_jax.tables.numbers import read_numbers
from otgnet_jax.tables.table import Table
from otgnet_jax.tables.times import read_times

_NAMES = ("label_name_u", "label_name_i")


def load_authors(path: Path, classes_per_task: int | None) -> TemporalGraph:
    table = read_table(path, ("u", "i", "label_u", "label_i", "ts"), (*_NAMES, "idx"))
    if classes_per_task is None or classes_per_task < 1:
        raise InputError(
            f"{path}: the authors' format does not say how many classes a task has. Give "
            "--preset, or --classes-per-task with 1 or more."
        )
    refuse_no_rows(table)
    if (features := array_beside(path, "_node.npy")) is None:
        file = _beside(path, "_node.npy")
        raise InputError(f"{file}: is missing. The authors' format keeps the features there.")
    ends = {end: row_numbers(table, end, features) for end in ("u", "i")}
    number = _interleaved(ends["u"], ends["i"])
    label = _interleaved(_whole(table, "label_u", least=0), _whole(table, "label_i", least=0))
    # One row per end of each event, so that both ends are checked against each other.
    columns = {"node": pa.array(number), "label": pa.array(label)}
    if all(name in table for name in _NAMES):
        names = pa.concat_arrays([table.ids(name) for name in _NAMES])
        columns["name"] = names.take(np.arange(len(names)).reshape(2, -1).T.ravel())
    nodes, node = _read_nodes(
        Table(table.source, columns, table.rows.repeat(2)), number, label, classes_per_task
    )
    times, edge_features = read_times(table, "ts"), indexed_edge_features(path, table)
    table.warn_unused()
    return TemporalGraph(**in_order(nodes, node[0::2], node[1::2], times, features, edge_features))


def array_beside(path: Path, ending: str) -> FeatureRows | None:
    file = _beside(path, ending)
    return FeatureRows.from_file(file) if file.exists() else None


def row_numbers(table: Table, name: str, features: FeatureRows, least: int = 1) -> np.ndarray:
    """A column that counts rows of `features`. Where it starts at 1, row 0 is padding."""
    numbers, last = _whole(table, name, least), len(features.values) - 1
    table.refuse(
        numbers > last, name, f"has no row in {features.source}, which ends at row {last}."
    )
    return numbers


def indexed_edge_features(path: Path, table: Table) -> FeatureRows | None:
    """The rows of `NAME.npy` that `idx` names. Zeros throughout stand for no features."""
    features = array_beside(path, ".npy")
    if features is None or not features.values.any():
        return None
    if "idx" not in table:
        features.check_rows(table)
        return features
    return FeatureRows(
        features.source, features.gather(row_numbers(table, "idx", features, least=0))
    )


def _read_nodes(
    ends: Table, number: np.ndarray, label: np.ndarray, classes_per_task: int
) -> tuple[NodeTable, np.ndarray]:
    ids, node = sorted_codes(ends.columns["node"].cast(TEXT))
    check_size(ends.source, "nodes", len(ids))
    first = first_positions(node, len(ids))
    refuse_conflicts(ends, "node", "label", label, first[node])
    names, named = sorted_codes(ends.text("name" if "name" in ends else "label"))
    check_size(ends.source, "classes", len(names))
    first_named = first_positions(named, len(names))
    if "name" in ends:
        _, first_labelled, labelled = np.unique(label, return_index=True, return_inverse=True)
        refuse_conflicts(ends, "label", "name", named, first_labelled[labelled])
        refuse_conflicts(ends, "name", "label", label, first_named[named])
    tasks = np.unique(label[first_named] // classes_per_task, return_inverse=True)[1]
    split = np.full(len(ids), UNASSIGNED, np.int8)
    class_names = tuple(names.to_pylist())
    return NodeTable(
        ids, named[first], class_names, split, tasks.astype(np.int32), number[first]
    ), node


def _beside(path: Path, ending: str) -> Path:
    return path.with_name(without_packing(path).stem + ending)


def _whole(table: Table, name: str, least: int) -> np.ndarray:
    values = read_numbers(table, name)
    bad = (values < least) | (values >= 2**31) | (values % 1 != 0)
    table.refuse(bad, name, f"is not a whole number from {least} to 2^31.")
    return values


def _interleaved(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.stack([first, second], axis=1).ravel()
