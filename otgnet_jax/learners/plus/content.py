"""Two classifiers on a node's own features, both solved from the same running sums.

Own features never change, so each equals a fit on all training nodes so far.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from otgnet_jax.data.graph import NO_LABEL
from otgnet_jax.graph.history import Task
from otgnet_jax.graph.padding import pad_rows
from otgnet_jax.learners import closed_form
from otgnet_jax.methods.learner import Memory

FEATURE_LIMIT = 2048
RANDOM_PER_FEATURE = 24
PENALTY = 0.5
SHRINKAGE = 0.1  # of the pooled covariance towards a sphere, however many nodes there are


class Content(NamedTuple):
    """[nodes, classes] each."""

    kernel: np.ndarray  # ridge regression of one-hot labels on random features
    distance: np.ndarray  # squared Mahalanobis distance to the class's mean


def start(width: int, random_features: int, rng: np.random.Generator) -> Memory:
    shape = 1 + min(width, FEATURE_LIMIT), min(RANDOM_PER_FEATURE * width, random_features)
    return {"directions": rng.standard_normal(shape, np.float32), "label": np.zeros(0, np.int32)}


def learn(memory: Memory, task: Task) -> tuple[Memory, np.ndarray]:
    """Adds the fresh nodes and solves. Also gives the factor that `left_out` needs."""
    history, directions = task.history, memory["directions"]
    moments = closed_form.grown(
        memory.get("moments"), sum(directions.shape), len(history.class_task)
    )

    def rows(nodes: np.ndarray) -> np.ndarray:
        return expand(directions, history.features[nodes])

    before = pad_rows(memory["label"], len(history.label), NO_LABEL)
    corrected = np.flatnonzero((before != NO_LABEL) & (before != history.label))
    closed_form.add_rows(moments, rows, corrected, before[corrected], update=np.subtract)
    closed_form.add_rows(moments, rows, task.fresh, history.label[task.fresh])
    factor = closed_form.factorise(moments["gram"], PENALTY)
    solved = {"weights": closed_form.solve(factor, moments["cross"])}
    solved |= _discriminant(moments, len(directions))
    return memory | solved | {"moments": moments, "label": history.label}, factor.astype(np.float32)


def class_sizes(memory: Memory) -> np.ndarray:
    return memory["moments"]["cross"][0]


def expand(directions: np.ndarray, features: np.ndarray) -> np.ndarray:
    """1 ‖ x ‖ random features of the direction of (1, x), which keeps x's length too."""
    x = closed_form.narrowed(features, FEATURE_LIMIT)
    linear = np.hstack([np.ones((len(x), 1), np.float32), x])
    unit = linear.copy()
    unit[:, 0] = len(directions) ** -0.5  # as large as any one feature
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    return np.hstack([linear, closed_form.random_features(unit, directions)])


def read(memory: Memory, features: np.ndarray) -> Content:
    rows = expand(memory["directions"], features)
    return Content(rows @ memory["weights"], _distances(_whiten(memory, rows), memory["means"]))


def left_out(
    memory: Memory, factor: np.ndarray, features: np.ndarray, labels: np.ndarray
) -> Content:
    """What `read` would give each training node, had that node not been learned.

    Both are rank-one downdates. A node's class needs a second member.
    """
    rows, means = expand(memory["directions"], features), memory["means"]
    targets = closed_form.one_hot(labels, len(means))
    leverage = np.square(solve_triangular(factor, rows.T, lower=True, check_finite=False)).sum(0)
    kernel = (rows @ memory["weights"] - leverage[:, None] * targets) / (1 - leverage[:, None])

    sizes = class_sizes(memory)
    stretch = (sizes[labels] / (sizes[labels] - 1))[:, None]  # the mean moves away from the node
    share = stretch / _degrees_of_freedom(sizes, means.shape[1])
    white = _whiten(memory, rows)
    residual = white - means[labels]
    along = (residual * white).sum(1, keepdims=True) - residual @ means.T
    spread = np.square(residual).sum(1, keepdims=True)
    distance = _distances(white, means) + share * along**2 / np.maximum(1 - share * spread, 1e-6)
    return Content(kernel, np.where(targets, stretch**2 * distance, distance))


def _discriminant(moments: closed_form.Moments, linear: int) -> Memory:
    """The map that whitens the pooled covariance, and the class means under it."""
    sizes, sums, width = moments["cross"][0], moments["cross"][1:linear].T, linear - 1
    means = sums / np.maximum(sizes, 1)[:, None]
    scatter = moments["gram"][1:linear, 1:linear] - sums.T @ means
    # One imagined node of unit length keeps the variance above zero.
    variance = (np.trace(scatter) + 1) / (sizes.sum() - np.count_nonzero(sizes) + 1)
    freedom = _degrees_of_freedom(sizes, width)
    factor = closed_form.factorise(scatter, (freedom - sizes.sum()) * variance / max(width, 1))
    whitener = np.sqrt(freedom) * np.linalg.inv(factor).T
    return {
        "whitener": np.ascontiguousarray(whitener, np.float32),
        "means": (means @ whitener).astype(np.float32),
    }


def _degrees_of_freedom(sizes: np.ndarray, width: int) -> float:
    """The nodes, and the imagined spherical ones that shrink their covariance."""
    return (1 + SHRINKAGE) * sizes.sum() + width + 1


def _whiten(memory: Memory, rows: np.ndarray) -> np.ndarray:
    return rows[:, 1 : len(memory["directions"])] @ memory["whitener"]


def _distances(rows: np.ndarray, means: np.ndarray) -> np.ndarray:
    return np.square(rows).sum(1, keepdims=True) - 2 * rows @ means.T + np.square(means).sum(1)
