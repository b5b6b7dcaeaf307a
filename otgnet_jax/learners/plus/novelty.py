"""The `unknown` score: how unlike the nodes of learned classes a node is, in three ways."""

import numpy as np
from scipy.special import expit, softmax

# Known nodes have uniform tail shares; those of a new class are taken to follow Beta(SKEW, 1).
SKEW = 0.4


def signs(logits: np.ndarray, distance: np.ndarray, label_counts: np.ndarray) -> np.ndarray:
    """[3, nodes]: doubt, strange features, and few events with the predicted class."""
    support = label_counts[np.arange(len(logits)), logits.argmax(axis=1)]
    # Doubt below the floor says nothing, and would rank nodes by rounding.
    doubt = np.maximum(1 - softmax(logits, axis=1).max(axis=1), 1e-3)
    return np.stack([doubt, distance, -support], dtype=np.float32)


def unknown(known: np.ndarray, found: np.ndarray) -> np.ndarray:
    """The chance of a new class, from even odds. `known` holds the signs of known nodes."""
    below = [np.searchsorted(np.sort(row), sign) for row, sign in zip(known, found, strict=True)]
    tail = 1 - np.array(below) / (known.shape[1] + 1)
    return expit((np.log(SKEW) + (SKEW - 1) * np.log(tail)).sum(axis=0))
