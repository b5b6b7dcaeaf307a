"""Ridge regression of labels on sparse tokens and on dense features."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import cho_solve, solve_triangular
from scipy.sparse.linalg import LinearOperator, cg

from otgnet_jax.learners import closed_form
from otgnet_jax.learners.plus.labels import Labels
from otgnet_jax.learners.plus.sources import Tokens

TOLERANCE = 0.01  # of the residual; a tighter one changes no accuracy
LANDMARKS = 2048
SHARPNESS = 0.5  # the kernel is exp(SHARPNESS · (cosine − 1))
KERNEL_PENALTY = 0.03
JITTER = 1e-3


def solve_dual(rows: Tokens, targets: np.ndarray, penalty: float) -> np.ndarray:
    """(X Xᵀ + penalty)⁻¹ targets by conjugate gradients, in time linear in the rows."""
    rows = rows.trimmed()

    def multiply(flat: np.ndarray) -> np.ndarray:
        return rows.kernel(flat.reshape(targets.shape)).ravel() + penalty * flat

    system = LinearOperator((targets.size,) * 2, multiply, dtype=np.float32)
    return cg(system, targets.ravel(), rtol=TOLERANCE)[0].reshape(targets.shape)


class KernelRidge:
    """Nyström's method: exact up to LANDMARKS labelled nodes, and linear in time beyond."""

    def __init__(self, features: np.ndarray, known: Labels) -> None:
        labelled = known.nodes
        chosen = labelled[np.argsort(known.ranks(), kind="stable")[:LANDMARKS]]  # alike per class
        self._features, self._labelled, self._landmarks = features, labelled, features[chosen]
        self._root = closed_form.factorise(self._similarity(chosen), JITTER)
        self._rows = np.empty((len(labelled), len(self._landmarks)), np.float32)
        for part in closed_form.blocks(len(labelled)):
            self._rows[part] = self._whitened(labelled[part])
        self._gram = self._rows.T @ self._rows

    def predict(self, fits: Sequence[Labels], nodes: int) -> np.ndarray:
        """[fits, nodes, classes]. Each fit reads some of the labelled nodes."""
        weights = solve_triangular(self._root.T, np.hstack([self._weights(fit) for fit in fits]))
        outputs = np.empty((nodes, len(fits), fits[0].classes), np.float32)
        for part in closed_form.blocks(nodes):
            outputs[part] = (self._similarity(part) @ weights).reshape(outputs[part].shape)
        return outputs.swapaxes(0, 1)

    def reliance(self, node: np.ndarray) -> np.ndarray:
        """The weight of each labelled node's target in one node's output."""
        factor = closed_form.factorise(self._gram, KERNEL_PENALTY)
        return self._rows @ cho_solve((factor, True), self._whitened(node)[0])

    def _weights(self, fit: Labels) -> np.ndarray:
        shown = np.isin(self._labelled, fit.nodes)
        hidden, targets = self._rows[~shown], np.zeros((len(shown), fit.classes), np.float32)
        targets[shown] = fit.targets()
        factor = closed_form.factorise(self._gram - hidden.T @ hidden, KERNEL_PENALTY)
        return closed_form.solve(factor, self._rows.T @ targets)

    def _similarity(self, nodes: np.ndarray | slice) -> np.ndarray:
        return np.exp(SHARPNESS * (self._features[nodes] @ self._landmarks.T - 1))

    def _whitened(self, nodes: np.ndarray) -> np.ndarray:
        return solve_triangular(self._root, self._similarity(nodes).T, lower=True).T
