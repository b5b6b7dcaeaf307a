"""Arrays, data frames and PyG objects as tables, which then get the same checks as files."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from otgnet_jax.data.assemble import EDGE_COLUMNS, NODE_COLUMNS, OPTIONAL_NODE_COLUMNS
from otgnet_jax.data.codes import NO_LABEL
from otgnet_jax.data.nodes import FeatureRows
from otgnet_jax.errors import InputError
from otgnet_jax.tables.columns import to_numpy
from otgnet_jax.tables.table import Table, match_columns, unused_columns, warn_unused


def array_tables(
    src: Any, dst: Any, time: Any, labels: Any, node_ids: Any, tasks: Any, split: Any
) -> tuple[Table, Table]:
    events = {"src": src, "dst": dst, "time": time}
    edges = Table.from_columns("the event arrays", {k: _column(v) for k, v in events.items()})
    return edges, node_arrays(labels, node_ids, tasks, split)


def node_arrays(labels: Any, node_ids: Any = None, tasks: Any = None, split: Any = None) -> Table:
    if labels is None:
        raise InputError("labels: give one label per node.")
    node_ids = np.arange(len(labels)) if node_ids is None else node_ids
    columns = {"node": node_ids, "label": labels, "task": tasks, "split": split}
    given = {name: _column(values) for name, values in columns.items() if values is not None}
    nodes = Table.from_columns("the node arrays", given)
    nodes.columns["label"] = _without_no_label(nodes.columns["label"])
    return nodes


def frame_tables(
    edges: Any, nodes: Any, features: Any, edge_features: Any
) -> tuple[Table, Table, FeatureRows | None, FeatureRows | None]:
    edges, edge_features = _with_features(
        "edges", edges, "edge_features", edge_features, EDGE_COLUMNS
    )
    nodes, features = _with_features(
        "nodes", nodes, "features", features, NODE_COLUMNS, OPTIONAL_NODE_COLUMNS
    )
    return edges, nodes, features, edge_features


def _with_features(
    source: str, frame: Any, name: str, features: Any, *columns: Sequence[str]
) -> tuple[Table, FeatureRows | None]:
    """`features` is an array, or names columns of the frame."""
    table = frame_table(source, frame, *columns)
    if isinstance(features, list | tuple) and features and isinstance(features[0], str):
        named = frame_table(source, frame, features)
        table = replace(table, unused=tuple(n for n in table.unused if n in named.unused))
        features = np.stack([to_numpy(column) for column in named.columns.values()], axis=1)
    return table, as_features(name, features)


def frame_table(
    source: str, frame: Any, required: Sequence[str], optional: Sequence[str] = ()
) -> Table:
    """The named columns of a pandas frame (or its named index), an Arrow table or a dict."""
    if any(name in required for name in getattr(getattr(frame, "index", None), "names", ())):
        frame = frame.reset_index(drop=frame.index.name in frame.columns)
    if not hasattr(frame, "keys") and not hasattr(frame, "column_names"):
        raise InputError(f"{source}: expected a data frame, not {type(frame).__name__}.")
    header = frame.column_names if isinstance(frame, pa.Table) else list(frame.keys())
    positions = match_columns(source, header, required, optional)
    table = Table.from_columns(source, {name: frame[header[at]] for name, at in positions.items()})
    return replace(table, unused=unused_columns(header, positions))


def pyg_arrays(data: Any, given: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `from_arrays`: those `given`, and for the rest what `data` holds."""
    left = list(data.keys()) if callable(getattr(data, "keys", None)) else []

    def read(*names: str) -> Any:
        name = next((name for name in names if getattr(data, name, None) is not None), None)
        left[:] = [other for other in left if other != name]
        return name and _on_host(getattr(data, name))

    src, dst, time = read("src"), read("dst"), read("t", "edge_time")
    if src is None and (index := read("edge_index")) is not None:
        src, dst = index
        node_time = read("node_year", "node_time", "year") if time is None else None
        if time is None and node_time is None:
            time = read("time")
            node_time = time if time is not None and len(time) != len(src) else None
        if node_time is not None:  # an edge exists from the time that both its ends do
            time = _later_end(_column(node_time), src, dst)
    if src is None or dst is None or time is None:
        raise InputError(
            "data: needs src, dst and t, as a TemporalData has, or an edge_index with edge_time, "
            "time or node_year."
        )
    arrays = {"src": src, "dst": dst, "time": time}
    arrays |= {name: value for name, value in given.items() if value is not None}
    if "labels" not in arrays:
        arrays["labels"] = labels = read("y")
        if labels is None or len(labels) == len(src) != getattr(data, "num_nodes", None):
            raise InputError(
                "data: pass labels=, with one label per node. A y with one entry per event does "
                "not say which end it labels."
            )
    for name, attributes in (("features", ["x"]), ("edge_features", ["msg", "edge_attr"])):
        if name not in arrays:
            arrays[name] = read(*attributes)
    warn_unused("data", "attribute", [name for name in left if name != "num_nodes"])
    return arrays


def _later_end(node_time: np.ndarray, src: np.ndarray, dst: np.ndarray) -> np.ndarray:
    if (last := max(src.max(initial=0), dst.max(initial=0))) >= len(node_time):
        raise InputError(f"data: edge_index has node {last}, but {len(node_time)} have a time.")
    return np.maximum(node_time[src], node_time[dst])


def _column(values: Any) -> Any:
    """Also takes an array of shape [rows, 1]."""
    values = _on_host(values)
    return values[:, 0] if isinstance(values, np.ndarray) and values.shape[1:] == (1,) else values


def _on_host(values: Any) -> Any:
    """Tensors of PyTorch and JAX as NumPy arrays, without importing either."""
    if hasattr(values, "detach"):
        return values.detach().cpu().numpy()
    is_device_array = hasattr(values, "__dlpack__") and not isinstance(values, pa.Array)
    return np.asanyarray(values) if is_device_array else values


def as_features(name: str, values: Any) -> FeatureRows | None:
    return None if values is None else FeatureRows.checked(name, _on_host(values))


def _without_no_label(labels: pa.Array) -> pa.Array:
    if not (pa.types.is_integer(labels.type) or pa.types.is_floating(labels.type)):
        return labels
    values = to_numpy(labels)
    if np.array_equal(np.unique(values), [NO_LABEL, 1]):
        raise InputError(
            "labels: -1 marks a node without a label, which leaves the one class 1. If -1 is a "
            "class, give the labels as text."
        )
    return pa.array(values, mask=values == NO_LABEL)
