"""The replay buffer: a table with one row per stored triad or single node."""

from typing import Any

import numpy as np

from otgnet_jax.graph.neighbours import NOBODY
from otgnet_jax.graph.padding import ranks_within

Buffer = dict[str, np.ndarray]
CLOSED, OPEN, SINGLE = range(3)
KIND_NAMES = ("closed", "open", "single")


def entries(nodes: np.ndarray, label: Any, kind: Any, score: Any = 0, gain: Any = 0) -> Buffer:
    """`nodes` is [rows, 3] for triads (s, p, q) or [rows] for single nodes."""
    rows = len(nodes)
    if nodes.ndim == 1:
        nodes = np.stack([nodes, *np.full((2, rows), NOBODY)], axis=1)
    return {
        "nodes": nodes.astype(np.int32),
        "label": np.full(rows, label, np.int32),
        "kind": np.full(rows, kind, np.int8),
        "score": np.full(rows, score, np.float32),
        "gain": np.full(rows, gain, np.float32),
    }


def empty() -> Buffer:
    return entries(np.zeros(0), 0, SINGLE)


def take(buffer: Buffer, rows: np.ndarray | slice) -> Buffer:
    return {name: column[rows] for name, column in buffer.items()}


def join(*buffers: Buffer) -> Buffer:
    return {name: np.concatenate([part[name] for part in buffers]) for name in buffers[0]}


def without_contradicted(buffer: Buffer, label: np.ndarray) -> Buffer:
    """Drops every row that holds a node whose label has since been corrected."""
    nodes = buffer["nodes"]
    return take(buffer, ((label[nodes] == buffer["label"][:, None]) | (nodes == NOBODY)).all(1))


def free_slots(buffer: Buffer, budget: int, classes: int) -> np.ndarray:
    """Per class, how many more nodes fit. A node in several triads counts once."""
    nodes, first = np.unique(buffer["nodes"], return_index=True)
    used = np.bincount(buffer["label"][first[nodes != NOBODY] // 3], minlength=classes)
    return np.maximum(budget - used, 0)


def best_per_group(group: np.ndarray, score: np.ndarray, quota: np.ndarray | int) -> np.ndarray:
    """The rows of highest score in each group, sorted by group and then best first."""
    order = np.lexsort((-score, group))
    group = group[order]
    rank = ranks_within(group)
    return order[rank < (quota[group] if isinstance(quota, np.ndarray) else quota)]


def spread_per_group(group: np.ndarray, score: np.ndarray, quota: np.ndarray) -> np.ndarray:
    """Rows at evenly spaced ranks of score in each group, in the order of `best_per_group`."""
    order = best_per_group(group, score, len(group))
    sizes = np.bincount(group, minlength=len(quota))
    counts = np.minimum(quota, sizes)
    owner = np.repeat(np.arange(len(counts)), counts)
    place = ranks_within(owner) + 0.5
    return order[
        (sizes.cumsum() - sizes)[owner] + (place * sizes[owner] / counts[owner]).astype(int)
    ]
