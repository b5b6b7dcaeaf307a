"""Messages between nodes without a training label, over each node's latest neighbours.

This is OTGNet's gate made soft: what a neighbour sends depends on both ends' classes.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from otgnet_jax.data.graph import NO_LABEL
from otgnet_jax.graph.history import History
from otgnet_jax.graph.neighbours import NOBODY
from otgnet_jax.learners.plus import counts


class Messages:
    """Among `nodes`, which hold every node without a training label."""

    def __init__(self, history: History, nodes: np.ndarray, label_table: np.ndarray) -> None:
        hidden = history.label[nodes] == NO_LABEL
        row_of = np.full(len(history.label) + 1, -1)  # the last entry answers for NOBODY
        row_of[nodes[hidden]] = np.flatnonzero(hidden)
        senders = row_of[history.latest.nodes[nodes]]
        row, slot = np.nonzero((senders >= 0) & (senders != np.arange(len(nodes))[:, None]))
        sender, back = senders[row, slot], hidden[row]
        ends = np.append(row, sender[back]), np.append(sender, row[back])
        self.links = csr_array((np.ones(len(ends[0]), np.float32), ends), (len(nodes),) * 2)
        heard = np.diff(self.links.indptr)
        # Each neighbour says less when there are many, labelled ones included.
        damping = np.maximum(heard + history.label_counts.sum(axis=1)[nodes], 1) ** -0.5
        self.links.data[:] = np.repeat(damping, heard)
        self.ratios = np.exp(counts.log_ratios(label_table))
        self.second = second_neighbours(history, nodes)

    def heard(self, logits: np.ndarray) -> np.ndarray:
        """Each class's log-likelihood ratio for the neighbours' believed classes."""
        return self.links @ np.log(softmax(logits, axis=1) @ self.ratios.T)


def second_neighbours(history: History, nodes: np.ndarray) -> np.ndarray:
    """How much commoner each class is around a node's latest neighbours than everywhere, as a log.

    Nodes that share a neighbour tend to share a class, even where neighbours themselves do not.
    """
    met = history.label_counts
    row, slot = np.nonzero(history.latest.nodes[nodes] != NOBODY)
    near, place = np.unique(history.latest.nodes[nodes[row], slot], return_inverse=True)
    around = met[near].astype(np.float32)
    weights = 1 / (around.sum(axis=1) + 1)
    shares = csr_array((weights[place], (row, place)), (len(nodes), len(near))) @ around
    totals = met.sum(axis=0) + 1
    background = (totals / totals.sum()).astype(np.float32)
    return np.log((shares / background + 1) / (shares.sum(axis=1, keepdims=True) + 1))
