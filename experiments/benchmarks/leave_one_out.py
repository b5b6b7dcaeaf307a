"""How well influence scores predict real leave-one-out refits.

    python -m experiments.benchmarks.leave_one_out

The refits use scikit-learn or SciPy in float64. The scores use the library's defaults.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree
from scipy import optimize, stats
from sklearn import datasets, linear_model, preprocessing

from otgnet_jax import influence

Data = tuple[np.ndarray, np.ndarray]
PENALTY = 0.05


class Agreement(NamedTuple):
    """Between each example's score over n and the rise in test loss once it is left out."""

    pearson: float
    spearman: float
    slope: float  # of the rise against its prediction
    damping: float


def ridge() -> Agreement:
    def errors(weights: Array, batch: Data) -> Array:
        return 0.5 * (batch[0] @ weights - batch[1]) ** 2

    def fit(x: np.ndarray, y: np.ndarray, _: PyTree) -> np.ndarray:
        return np.linalg.solve(x.T @ x / len(x) + PENALTY * np.eye(x.shape[1]), x.T @ y / len(x))

    x, y = datasets.load_diabetes(return_X_y=True)
    return _compare(errors, fit, *_split((x, preprocessing.scale(y)), 350))


def logistic_digits() -> Agreement:
    """Odd against even."""
    x, digit = datasets.load_digits(return_X_y=True)
    return _logistic(*_split((x, digit % 2), 1200))


def logistic_cancer() -> Agreement:
    return _logistic(*_split(datasets.load_breast_cancer(return_X_y=True), 400))


def logistic_synthetic() -> Agreement:
    return _logistic(*_split(datasets.make_classification(600, 10, random_state=0), 300))


def _logistic(train: Data, test: Data) -> Agreement:
    def errors(weights: Array, batch: Data) -> Array:
        return _log_loss(batch[0] @ weights, batch[1])

    def fit(x: np.ndarray, y: np.ndarray, _: PyTree) -> np.ndarray:
        model = linear_model.LogisticRegression(
            C=1 / (PENALTY * len(x)), fit_intercept=False, solver="newton-cholesky", tol=1e-10
        )
        return model.fit(x, y).coef_[0]

    return _compare(errors, fit, train, test)


def mlp() -> Agreement:
    """A 31-8-1 tanh network. Each refit starts from the full fit."""

    def errors(params: PyTree, batch: Data) -> Array:
        return _log_loss(jnp.tanh(batch[0] @ params[0]) @ params[1], batch[1])

    rng = np.random.default_rng(0)
    first = 0.3 * rng.standard_normal((31, 8)), 0.3 * rng.standard_normal(8)
    with jax.enable_x64():
        unravel = ravel_pytree(first)[1]
    loss = _penalised(errors, PENALTY / 10)
    objective = jax.jit(jax.value_and_grad(lambda flat, data: loss(unravel(flat), data).mean()))

    def fit(x: np.ndarray, y: np.ndarray, start: PyTree) -> PyTree:
        with jax.enable_x64():
            found = optimize.minimize(
                lambda flat: jax.device_get(objective(flat, (x, y))),
                ravel_pytree(start or first)[0],
                jac=True,
                method="L-BFGS-B",
                options={"ftol": 0, "gtol": 1e-8},
            )
            return jax.device_get(unravel(found.x))

    data = _split(datasets.load_breast_cancer(return_X_y=True), 400)
    return _compare(errors, fit, *data, penalty=PENALTY / 10)


def _log_loss(logits: Array | np.ndarray, labels: np.ndarray) -> Array:
    return jax.nn.softplus(logits) - labels * logits


def _penalised(errors: Callable, penalty: float) -> Callable:
    def loss(params: PyTree, batch: Data) -> Array:
        return errors(params, batch) + 0.5 * penalty * jnp.sum(ravel_pytree(params)[0] ** 2)

    return loss


def _split(data: Data, count: int) -> tuple[Data, Data]:
    x, y = preprocessing.add_dummy_feature(preprocessing.scale(data[0])), data[1]
    train, test = np.split(np.random.default_rng(0).permutation(len(x)), [count])
    return (x[train], y[train]), (x[test], y[test])


def _compare(
    errors: Callable, fit: Callable, train: Data, test: Data, penalty: float = PENALTY
) -> Agreement:
    (x, y), params = train, fit(*train, None)
    scores = influence.scores(_penalised(errors, penalty), params, train, test, target_loss=errors)
    predicted = np.asarray(scores.values) / len(x)
    refits = [fit(np.delete(x, i, axis=0), np.delete(y, i), params) for i in range(len(x))]
    with jax.enable_x64():
        test_loss = jax.jit(lambda params: errors(params, test).mean())
        rises = np.array([test_loss(refit) for refit in refits]) - float(test_loss(params))
    line = stats.linregress(predicted, rises)
    spearman = stats.spearmanr(predicted, rises).statistic
    return Agreement(line.rvalue, spearman, line.slope, float(scores.damping))


if __name__ == "__main__":
    for study in (ridge, logistic_synthetic, logistic_digits, logistic_cancer, mlp):
        figures = "  ".join(f"{name} {value:.4f}" for name, value in study()._asdict().items())
        print(f"{study.__name__:20}{figures}")
