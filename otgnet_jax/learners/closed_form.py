"""Ridge regression on one-hot labels from running sums, so that no row is needed twice."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import cho_solve, cholesky

from otgnet_jax.methods.learner import grow_like

# "gram" is ZᵀZ and "cross" is ZᵀY, both float64.
Moments = dict[str, np.ndarray]
BLOCK = 4096  # rows expanded at once
ROUNDING = 1e-6  # of the trace: more than float32 products can take from an eigenvalue


def blocks(count: int) -> Iterator[slice]:
    """At least one, so that no rows still give an array of the right width."""
    return (slice(start, start + BLOCK) for start in range(0, max(count, 1), BLOCK))


def narrowed(features: np.ndarray, limit: int) -> np.ndarray:
    """Standardised rows scaled to about unit length; column j is added to column j mod `limit`."""
    width = features.shape[1]
    result = features[:, :limit].copy()
    for start in range(limit, width, limit):
        result[:, : width - start] += features[:, start : start + limit]
    result /= max(width, 1) ** 0.5
    return result


def random_features(rows: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """ReLU of standard normal projections, scaled to keep a row's expected length."""
    hidden = rows @ directions
    hidden *= (2 / max(directions.shape[1], 1)) ** 0.5
    return np.maximum(hidden, 0, out=hidden)


def grown(moments: Moments | None, width: int, classes: int) -> Moments:
    """A copy with room for more columns and classes, which were zero in all earlier rows."""
    blank = {"gram": np.zeros((width, width)), "cross": np.zeros((width, classes))}
    return grow_like(blank, moments) if moments else blank


def add_rows(
    moments: Moments,
    expand: Callable[[np.ndarray], np.ndarray],
    nodes: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray | None = None,
    update: np.ufunc = np.add,
) -> None:
    """Adds the nodes' rows in place. With `update=np.subtract` it takes them out again."""
    gram, cross = moments["gram"], moments["cross"]
    for block in blocks(len(nodes)) if len(nodes) else ():
        rows, targets = expand(nodes[block]), one_hot(labels[block], cross.shape[1])
        if weights is not None:
            root = np.sqrt(weights[block, None], dtype=np.float32)
            rows, targets = rows * root, targets * root
        update(gram, rows.T @ rows, out=gram)
        update(cross, rows.T @ targets, out=cross)


def factorise(gram: np.ndarray, penalty: float) -> np.ndarray:
    """The lower Cholesky factor of gram + penalty · I."""
    matrix = gram.copy().T  # LAPACK's order
    matrix[np.diag_indices_from(matrix)] += max(penalty, ROUNDING * np.trace(gram))
    return cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)


def solve(factor: np.ndarray, cross: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(cho_solve((factor, True), cross, check_finite=False), np.float32)


def one_hot(labels: np.ndarray, classes: int) -> np.ndarray:
    """A node without a label gets a row of zeros."""
    return (labels[:, None] == np.arange(classes)).astype(np.float32)
