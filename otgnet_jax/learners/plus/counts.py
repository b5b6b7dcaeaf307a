"""Evidence from counts: the labels that a node has met, and the gaps between its events.

A class's table counts events, so it stays current for old classes while new events reach them.
"""

import numpy as np
from scipy.sparse import csr_array

from otgnet_jax.data.graph import NO_LABEL
from otgnet_jax.graph.neighbours import Events
from otgnet_jax.graph.padding import pad_rows

GAP_EDGES = 2.0 ** np.arange(-12, 7)  # in time units; the first bin also holds ties
GAP_BINS = len(GAP_EDGES) + 1
PSEUDO_COUNT = 0.5  # per cell, spread like the counts of all classes together


def add_gaps(gaps: np.ndarray, events: Events, nodes: int, time_unit: np.ndarray) -> np.ndarray:
    """Each node's histogram of the time between its consecutive events.

    A gap from one period to the next is left out: it would tell that the node is an old one.
    """
    ends = events.ends()
    ends = ends.take(np.argsort(ends.src, kind="stable"))
    same = ends.src[1:] == ends.src[:-1]
    bins = np.searchsorted(GAP_EDGES, np.diff(ends.time)[same] / time_unit)
    gaps = pad_rows(gaps, nodes)
    np.add.at(gaps, (ends.src[1:][same], bins), np.int32(1))
    return gaps


def class_table(counts: np.ndarray, label: np.ndarray, classes: int) -> np.ndarray:
    """[classes, columns]: how many events of each class's training nodes fell in each column."""
    known = np.flatnonzero(label != NO_LABEL)
    ones = np.ones(len(known), counts.dtype)
    return (csr_array((ones, (label[known], known)), (classes, len(label))) @ counts).astype(float)


def log_ratios(table: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """log P(column | class) / P(column), for the table's own rows or for others like them."""
    background = (table.sum(axis=0) + 1) / (table.sum() + table.shape[1])
    smoothed = (table if rows is None else rows) + PSEUDO_COUNT * table.shape[1] * background
    return np.log(smoothed / smoothed.sum(axis=1, keepdims=True) / background).astype(np.float32)


def evidence(table: np.ndarray, counts: np.ndarray, labels: np.ndarray | None) -> list[np.ndarray]:
    """Each class's log-likelihood ratio for some nodes' counts, damped in three ways.

    A node's events are far from independent, and how far differs from graph to graph. With
    `labels` the nodes are training nodes, and each is taken out of its own class's row.
    """
    plain = counts.astype(np.float32)
    roots = np.sqrt(plain)
    forms = [
        roots,
        roots / np.maximum(roots.sum(axis=1, keepdims=True), 1),
        plain / np.sqrt(np.maximum(plain.sum(axis=1, keepdims=True), 1)),
    ]
    ratios = log_ratios(table)
    columns = [form @ ratios.T for form in forms]
    if labels is not None:
        without = log_ratios(table, table[labels] - counts)
        for column, form in zip(columns, forms, strict=True):
            column[np.arange(len(labels)), labels] = (form * without).sum(axis=1)
    return columns
