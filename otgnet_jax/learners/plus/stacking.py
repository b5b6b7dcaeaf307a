"""Weights for the experts: a softmax regression in which all classes share each weight.

No weight belongs to a class, so the newest classes cannot be favoured.
"""

import numpy as np
from scipy.special import log_softmax

STEPS = 50
TOLERANCE = 1e-6  # on the fall in loss that a Newton step promises
PULL = 4.0  # towards the defaults, as a Gaussian prior's precision; it matters with few nodes


def fit_weights(
    evidence: np.ndarray, labels: np.ndarray, defaults: np.ndarray, importance: np.ndarray
) -> np.ndarray:
    """`evidence` is [nodes, classes, experts]. Newton's method on a convex loss."""
    margins = (evidence - evidence[np.arange(len(labels)), labels][:, None]).astype(float)

    def evaluate(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_p = log_softmax(margins @ weights, axis=1)
        loss = -importance @ log_p[np.arange(len(labels)), labels]
        return loss + PULL / 2 * np.square(weights - defaults).sum(), np.exp(log_p)

    weights, flat = defaults, margins.reshape(-1, len(defaults))
    loss, p = evaluate(weights)
    for _ in range(STEPS):
        mean = (p[:, None] @ margins)[:, 0]
        gradient = importance @ mean + PULL * (weights - defaults)
        hessian = (flat.T * (importance[:, None] * p).ravel()) @ flat - (mean.T * importance) @ mean
        step = np.linalg.solve(hessian + PULL * np.eye(len(weights)), gradient)
        while gradient @ step > TOLERANCE and (trial := evaluate(weights - step))[0] > loss:
            step /= 2
        if not gradient @ step > TOLERANCE:
            break
        weights, (loss, p) = weights - step, trial
    return weights.astype(np.float32)
