"""A scale and a shift of each task's logits, against a head's bias towards the newest classes."""

from typing import Any

import numpy as np
import scipy

from otgnet_jax.methods.learner import Memory

LEAST_SCALE = 0.01  # a positive scale keeps the order of a task's own classes


def no_correction(classes: int) -> Memory:
    """Per class, `stretch` is the scale less one, so that zeros correct nothing."""
    return {"stretch": np.zeros(classes, np.float32), "shift": np.zeros(classes, np.float32)}


def corrected(logits: Any, memory: Memory) -> Any:
    return (1 + memory.get("stretch", 0)) * logits + memory.get("shift", 0)


def fit_correction(
    logits: np.ndarray, label: np.ndarray, groups: np.ndarray, weight: np.ndarray, pull: float
) -> np.ndarray:
    """The stretch and the shift of each group of classes that minimise the cross-entropy.

    `groups` is a [groups, classes] mask. `pull` draws both towards zero: nodes that are already
    told apart have no optimum without it.
    """
    logits, truth = logits.astype(np.float64), label[:, None] == np.arange(logits.shape[1])

    def objective(change: np.ndarray) -> tuple[float, np.ndarray]:
        stretch, shift = change.reshape(2, -1) @ groups
        log_chance = scipy.special.log_softmax((1 + stretch) * logits + shift, axis=1)
        error = weight[:, None] * (np.exp(log_chance) - truth)
        slope = np.stack([(error * logits).sum(0), error.sum(0)]) @ groups.T
        return pull * change @ change - weight @ log_chance[
            truth
        ], slope.ravel() + 2 * pull * change

    bounds = [(LEAST_SCALE - 1, None)] * len(groups) + [(None, None)] * len(groups)
    found = scipy.optimize.minimize(objective, np.zeros(len(bounds)), jac=True, bounds=bounds)
    return found.x.reshape(2, -1)
