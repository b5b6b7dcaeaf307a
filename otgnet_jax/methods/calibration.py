"""Corrections of a head's logits, fitted on nodes that it was not trained on."""

from typing import Any

import numpy as np
import scipy

from otgnet_jax.engine.snapshot import Snapshot
from otgnet_jax.graph.history import History
from otgnet_jax.methods.learner import Memory

LEAST_SCALE = 0.01  # a positive scale keeps the order of a task's own classes
PULL = 1.0  # against the summed loss of the validation nodes, so few of them correct little
MOST_CELLS = 500_000  # validation nodes × classes


def no_correction(classes: int) -> Memory:
    """Per class, `stretch` is the scale less one, so that zeros correct nothing."""
    return {"stretch": np.zeros(classes, np.float32), "shift": np.zeros(classes, np.float32)}


def corrected(logits: Any, memory: Memory) -> Any:
    return (1 + memory["stretch"]) * logits + memory["shift"]


def calibrate(model: Snapshot, rng: np.random.Generator) -> Memory:
    """A scale for each task, a shift for each task and class, and the weights of `votes`.

    They are fitted on validation nodes: the stored ones are known by heart, and show no bias.
    """
    history, class_task = model.history, model.history.class_task
    nodes = rng.permutation(np.flatnonzero(history.val_label >= 0))[: MOST_CELLS // len(class_task)]
    if not len(nodes):
        return {}
    logits = model.read(nodes, training=False).logits[:, : len(class_task)]
    tasks = scipy.sparse.csr_array(np.unique(class_task)[:, None] == class_task)
    shifted = scipy.sparse.vstack([tasks, scipy.sparse.eye_array(len(class_task))], "csr")
    label = history.val_label[nodes]
    # In a benchmark every task counts alike, as in AP; in one's own data, every node does.
    group = class_task[label] * history.facts.names_tasks
    weight = 1 / np.bincount(group)[group]
    fitted = logits, label, weight / weight.mean(), votes(history, nodes)
    return fit_correction(*fitted, tasks, shifted, PULL)


def calibrated(logits: np.ndarray, fitted: Memory, history: History, nodes: np.ndarray) -> Any:
    return corrected(logits, fitted) + votes(history, nodes) @ fitted["votes"]


def votes(history: History, nodes: np.ndarray) -> np.ndarray:
    """[nodes, classes, 2]: the share and the log count of each label that a node has met."""
    counts = history.label_counts[nodes].astype(np.float32)
    return np.stack([counts / (counts.sum(1, keepdims=True) + 1), np.log1p(counts)], axis=-1)


def fit_correction(
    logits: np.ndarray,
    label: np.ndarray,
    weight: np.ndarray,
    evidence: np.ndarray,
    stretched: Any,
    shifted: Any,
    pull: float,
) -> Memory:
    """Minimises the weighted cross-entropy of (1 + stretch) · logits + shift + evidence · votes.

    Each row of the masks `stretched` and `shifted` is a group of classes that share one number.
    `pull` draws all numbers towards zero: nodes that are told apart have no optimum without it.
    """
    logits, truth = logits.astype(np.float64), label[:, None] == np.arange(logits.shape[1])
    sizes = stretched.shape[0], shifted.shape[0], evidence.shape[-1]

    def unpacked(change: np.ndarray) -> Memory:
        stretch, shift, weights = np.split(change, np.cumsum(sizes[:2]))
        return {"stretch": stretch @ stretched, "shift": shift @ shifted, "votes": weights}

    def objective(change: np.ndarray) -> tuple[float, np.ndarray]:
        own = unpacked(change)
        log_chance = scipy.special.log_softmax(corrected(logits, own) + evidence @ own["votes"], 1)
        error = weight[:, None] * (np.exp(log_chance) - truth)
        slopes = stretched @ (error * logits).sum(0), shifted @ error.sum(0)
        slope = np.concatenate([*slopes, np.tensordot(error, evidence)])
        return pull * change @ change - weight @ log_chance[truth], slope + 2 * pull * change

    bounds = [(LEAST_SCALE - 1, None)] * sizes[0] + [(None, None)] * sum(sizes[1:])
    found = scipy.optimize.minimize(objective, np.zeros(len(bounds)), jac=True, bounds=bounds)
    return {name: value.astype(np.float32) for name, value in unpacked(found.x).items()}
