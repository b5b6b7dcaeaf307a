"""A small tanh network, and slow, obvious answers about it from dense matrices."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from otgnet_jax import influence

ROWS = 10
DAMPING = 3.0
_rng = np.random.default_rng(0)


def _normal(*shape):
    return _rng.standard_normal(shape, np.float32)


PARAMS = {"hidden": _normal(3, 4), "out": _normal(4)}
VECTOR = {"hidden": _normal(3, 4), "out": _normal(4)}
DATA = {"x": _normal(ROWS, 3), "y": _normal(ROWS)}
TARGET = {"x": _normal(ROWS, 3), "y": _normal(ROWS)}


def outputs(params, batch):
    return jnp.tanh(batch["x"] @ params["hidden"]) @ params["out"]


loss = influence.ModelLoss(outputs, lambda predicted, batch: 0.5 * (predicted - batch["y"]) ** 2)


def flat(tree):
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(tree)]).astype(np.float64)


def rows(data, index):
    return jax.tree.map(lambda x: x[index], data)


@functools.partial(jax.jit, static_argnums=0)
def _jacobian(function, data):
    theta, unravel = ravel_pytree(PARAMS)
    return jax.jacobian(lambda theta: function(unravel(theta), data))(theta)


def jacobian(function, data=DATA):
    return np.asarray(_jacobian(function, data), np.float64)


@functools.cache
def example_hessians():
    theta, unravel = ravel_pytree(PARAMS)
    hessians = jax.jit(jax.hessian(lambda theta: loss(unravel(theta), DATA)))(theta)
    return np.asarray(hessians, np.float64)


def hessian(damping=0.0):
    return example_hessians().mean(axis=0) + damping * np.eye(16)


def score_matrix(target=TARGET, damping=DAMPING):
    """[targets, training examples]"""
    return jacobian(loss, target) @ np.linalg.solve(hessian(damping), jacobian(loss).T)


def assert_close(found, expected, tol=1e-4):
    found, expected = flat(found), flat(expected)
    assert np.linalg.norm(found - expected) <= tol * np.linalg.norm(expected)
