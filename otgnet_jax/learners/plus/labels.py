"""The labels that one fit may read, and the folds that hide some of them."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from otgnet_jax.tables.columns import invert

FOLDS = 5


class Labels(NamedTuple):
    nodes: np.ndarray  # sorted
    label: np.ndarray  # one per entry of `nodes`
    classes: int

    def take(self, rows: np.ndarray) -> "Labels":
        return Labels(self.nodes[rows], self.label[rows], self.classes)

    def sizes(self) -> np.ndarray:
        return np.bincount(self.label, minlength=self.classes)

    def shares(self) -> np.ndarray:
        return (self.sizes() / max(len(self.nodes), 1)).astype(np.float32)

    def one_hot(self, nodes: int) -> sparse.csr_array:
        """[nodes, classes], with an empty row for each node without a label."""
        ones = np.ones(len(self.nodes), np.float32)
        return sparse.csr_array((ones, (self.nodes, self.label)), (nodes, self.classes))

    def targets(self) -> np.ndarray:
        """One-hot rows less the classes' shares, so that no evidence gives a regression zeros."""
        return (self.label[:, None] == np.arange(self.classes)) - self.shares()

    def ranks(self) -> np.ndarray:
        """Each node's place among the nodes of its class."""
        order = np.argsort(self.label, kind="stable")
        return invert(order) - (self.sizes().cumsum() - self.sizes())[self.label]

    def folds(self) -> np.ndarray:
        """Each class deals its nodes out from the first fold on.

        Equally small classes thus shrink together, and a hidden node's own class is not the only
        one that lacks an example.
        """
        return self.ranks() % FOLDS
