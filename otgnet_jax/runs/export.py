"""The protocol as plain files, for a method in another framework."""

from pathlib import Path

import numpy as np

from otgnet_jax.data.folder import by_class, coded
from otgnet_jax.data.graph import NO_LABEL, SPLIT_NAMES, TEST, VAL, TemporalGraph
from otgnet_jax.data.writing import write_table
from otgnet_jax.graph.protocol import Schedule
from otgnet_jax.tables.columns import text_array
from otgnet_jax.tables.files import staged
from otgnet_jax.tables.times import Times, time_column


def export(graph: TemporalGraph, schedule: Schedule, folder: Path) -> None:
    """Writes a new folder with no test label. Tasks count from 1.

    The column is `period` where it tells when a row comes into view, since in a data folder a
    node's `task` is that of its class.
    """
    ids, names = text_array(graph.node_ids), list(graph.class_names)
    held_out = np.isin(schedule.split, (VAL, TEST))
    tables = {
        "edges.csv": {
            "src": coded(graph.src, ids),
            "dst": coded(graph.dst, ids),
            "time": time_column(Times(graph.time, graph.dated)),
            "period": schedule.event_period + 1,
            "training": (~held_out[graph.src] & ~held_out[graph.dst]).astype(np.int8),
        },
        "nodes.csv": {
            "node": ids,
            "label": by_class(np.where(schedule.split == TEST, NO_LABEL, graph.labels), names),
            "split": coded(schedule.split, text_array(SPLIT_NAMES)),
            "period": schedule.node_period + 1,
        },
        "classes.csv": {
            "label": by_class(schedule.class_order, names),
            "task": schedule.class_task[schedule.class_order] + 1,
        },
    }
    with staged(folder) as draft:
        for name, columns in tables.items():
            write_table(draft / name, columns)
        if graph.features.shape[1]:
            np.save(draft / "features.npy", graph.features)
        if graph.edge_features is not None:
            np.save(draft / "edge_features.npy", graph.edge_features)
