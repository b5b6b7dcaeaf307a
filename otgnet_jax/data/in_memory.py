"""Arrays, data frames and PyG objects as tables, which then get the same checks as files."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from otgnet_jax.data.assemble import EDGE_COLUMNS, NODE_COLUMNS, OPTIONAL_NODE_COLUMNS
from otgnet_jax.data.codes import NO_LABEL
from otgnet_jax.data.nodes import Features
from otgnet_jax.errors import InputError
from otgnet_jax.tables.columns import to_numpy
from otgnet_jax.tables.table import Table, match_columns


def array_tables(
    src: Any, dst: Any, time: Any, labels: Any, node_ids: Any, tasks: Any, split: Any
) -> tuple[Table, Table]:
    events = {"src": src, "dst": dst, "time": time}
    edges = Table.from_columns("the event arrays", {k: _on_host(v) for k, v in events.items()})
    if labels is None:
        raise InputError("labels: give one label per node.")
    node_ids = np.arange(len(labels)) if node_ids is None else node_ids
    columns = {"node": node_ids, "label": labels, "task": tasks, "split": split}
    given = {name: _on_host(values) for name, values in columns.items() if values is not None}
    nodes = Table.from_columns("the node arrays", given)
    nodes.columns["label"] = _without_no_label(nodes.columns["label"])
    return edges, nodes


def frame_tables(edges: Any, nodes: Any, features: Any) -> tuple[Table, Table, Features | None]:
    if isinstance(features, list | tuple) and features and isinstance(features[0], str):
        columns = frame_table("nodes", nodes, features).columns.values()
        features = np.stack([to_numpy(column) for column in columns], axis=1)
    return (
        frame_table("edges", edges, EDGE_COLUMNS),
        frame_table("nodes", nodes, NODE_COLUMNS, OPTIONAL_NODE_COLUMNS),
        as_features(features),
    )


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
    return Table.from_columns(source, {name: frame[header[at]] for name, at in positions.items()})


def pyg_arrays(data: Any, labels: Any, features: Any) -> tuple[Any, Any, Any, Any, Any]:
    if missing := [name for name in ("src", "dst", "t") if getattr(data, name, None) is None]:
        raise InputError(f"data: there is no {' or '.join(missing)}, as a TemporalData has.")
    if labels is None:
        labels = getattr(data, "y", None)
        if labels is None or len(labels) == len(data.src):
            raise InputError(
                "data: pass labels=, with one label per node. A y with one entry per event does "
                "not say which end it labels."
            )
    features = getattr(data, "x", None) if features is None else features
    return data.src, data.dst, data.t, labels, features


def _on_host(values: Any) -> Any:
    """Tensors of PyTorch and JAX as NumPy arrays, without importing either."""
    if hasattr(values, "detach"):
        return values.detach().cpu().numpy()
    is_device_array = hasattr(values, "__dlpack__") and not isinstance(values, pa.Array)
    return np.asanyarray(values) if is_device_array else values


def as_features(values: Any) -> Features | None:
    return None if values is None else Features.checked("features", _on_host(values))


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
