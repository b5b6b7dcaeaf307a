"""Herding: exemplars whose running mean stays closest to the mean of their class."""

import numpy as np


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """Each row at length one; a row of zeros stays as it is."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def herd(embeddings: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` distinct rows, in the order chosen."""
    points = unit_rows(embeddings.astype(np.float64))
    mean, cost = points.mean(axis=0), (points**2).sum(axis=1) / 2
    lacking = np.zeros_like(mean)  # step · mean − the sum of the rows chosen so far
    picks = np.zeros(min(count, len(points)), np.int64)
    for step in range(len(picks)):
        lacking += mean
        picks[step] = pick = np.argmin(cost - points @ lacking)
        lacking -= points[pick]
        cost[pick] = np.inf
    return picks


def herd_classes(embeddings: np.ndarray, label: np.ndarray, quota: np.ndarray) -> np.ndarray:
    """The rows that herding picks within each class, at most `quota[class]` of them."""
    groups = [np.flatnonzero(label == index) for index in np.unique(label)]
    picks = [rows[herd(embeddings[rows], quota[label[rows[0]]])] for rows in groups]
    return np.concatenate([np.zeros(0, np.int64), *picks])
