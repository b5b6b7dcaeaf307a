"""What each expert says about a node, as columns of evidence for each class."""

from typing import NamedTuple

import numpy as np

from otgnet_jax.graph.history import History
from otgnet_jax.learners.plus import content, counts
from otgnet_jax.methods.learner import Memory

# Each expert's columns, by the weights that they have before any node is seen.
DEFAULT_WEIGHTS = {
    "sizes": (0.5,),
    "kernel": (0.5, 0.3),
    "discriminant": (0.3,),
    "labels": (0.3, 0.5, 0.3, 0.0),
    "timing": (0.1, 0.2, 0.1),
}
KERNEL_SCALE = 5  # brings the regression's outputs to the size of logits
KERNEL_FLOOR = 0.02  # under their logarithm; smaller outputs are noise


class Evidence(NamedTuple):
    columns: np.ndarray  # [nodes, classes, columns]
    distance: np.ndarray  # [nodes] of the node's features from the nearest class's mean


def consult(
    experts: tuple[str, ...],
    memory: Memory,
    history: History,
    nodes: np.ndarray,
    factor: np.ndarray | None = None,
) -> Evidence:
    """With `content.learn`'s factor the nodes are training nodes, each judged as if unseen."""
    features, met = history.features[nodes], history.label_counts[nodes]
    if factor is None:
        labels, gaps = None, memory["gaps"]["all"][nodes]
        own = content.read(memory["content"], features)
    else:
        labels, gaps = history.label[nodes], memory["gaps"]["training"][nodes]
        own = content.left_out(memory["content"], factor, features, labels)
    nearest = own.distance.min(axis=1)
    columns = {
        "sizes": [np.broadcast_to(np.log(content.class_sizes(memory["content"]) + 0.5), met.shape)],
        "kernel": [KERNEL_SCALE * own.kernel, np.log(np.maximum(own.kernel, 0) + KERNEL_FLOOR)],
        "discriminant": [(nearest[:, None] - own.distance) / 2],
        "labels": [*counts.evidence(memory["tables"]["labels"], met, labels), np.log1p(met)],
        "timing": counts.evidence(memory["tables"]["gaps"], gaps, labels),
    }
    chosen = [column for name in experts for column in columns[name]]
    return Evidence(np.stack(chosen, axis=-1, dtype=np.float32), nearest)
