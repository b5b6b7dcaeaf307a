"""Weights for the columns of evidence: a softmax regression in which classes share each weight.

No weight belongs to a class, so the newest classes cannot be favoured.
"""

import numpy as np
from scipy.optimize import minimize

PULL = 1.0  # towards the defaults, as a Gaussian prior's precision; it matters with few labels


def fit_weights(
    evidence: np.ndarray, labels: np.ndarray, defaults: np.ndarray, start: np.ndarray | None = None
) -> np.ndarray:
    """`evidence` is [columns, classes, nodes].

    No weight is negative: an expert that is wrong more often than chance is so by accident.
    """
    margins = evidence - evidence[:, labels, np.arange(len(labels))][:, None]
    flat = margins.reshape(len(defaults), -1)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = (weights.astype(np.float32) @ flat).reshape(margins.shape[1:])
        top = logits.max(axis=0)
        odds = np.exp(logits - top)
        total, away = odds.sum(axis=0), weights - defaults
        value = (top + np.log(total)).sum(dtype=float) + PULL / 2 * away @ away
        return value, flat @ (odds / total).ravel() + PULL * away

    found = minimize(
        loss,
        defaults if start is None else start,
        jac=True,
        bounds=[(0, None)] * len(defaults),
        options={"ftol": 1e-5},
    )
    return found.x.astype(np.float32)
