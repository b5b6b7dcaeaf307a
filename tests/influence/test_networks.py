"""CNNs with dropout and BatchNorm, in both of Flax's interfaces."""

import functools
import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from otgnet_jax import influence
from tests.influence import problems
from tests.influence.problems import DATA, PARAMS, VECTOR, assert_close

_rng = np.random.default_rng(0)
IMAGES = _rng.standard_normal((6, 4, 4, 1), np.float32), _rng.standard_normal(6, np.float32)


class LinenCnn(nn.Module):
    dropout: bool = False
    batch_statistics: bool = False

    @nn.compact
    def __call__(self, x):
        x = nn.BatchNorm(use_running_average=not self.batch_statistics)(nn.Conv(2, (3, 3))(x))
        x = nn.Dropout(0.5, deterministic=not self.dropout)(jnp.tanh(x))
        return nn.Dense(1)(x.reshape(len(x), -1))[:, 0]


class NnxCnn(nnx.Module):
    def __init__(self, rngs):
        ones = nnx.initializers.ones
        self.conv = nnx.Conv(1, 2, (3, 3), kernel_init=ones, rngs=rngs)
        self.norm = nnx.BatchNorm(2, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x):
        return self.dropout(jnp.tanh(self.norm(self.conv(x)))).mean(axis=(1, 2, 3))


@functools.cache
def linen_variables():
    shapes = jax.eval_shape(LinenCnn().init, jax.random.key(0), IMAGES[0])
    return jax.tree.map(lambda x: _rng.uniform(0.1, 0.5, x.shape).astype(x.dtype), shapes)


def linen_loss(**mode):
    def loss(variables, batch):
        rngs = {"dropout": jax.random.key(0)}
        predicted, _ = LinenCnn(**mode).apply(variables, batch[0], rngs=rngs, mutable=True)
        return (predicted - batch[1]) ** 2

    return loss


def nnx_loss(model, batch):
    return (nnx.clone(model)(batch[0]) - batch[1]) ** 2


@pytest.mark.parametrize(
    ("mode", "message"),
    [
        ({"dropout": True}, "random.*deterministic=True"),
        ({"batch_statistics": True}, "couples.*use_running_average=True"),
        ({"dropout": True, "batch_statistics": True}, "deterministic=True.*BatchNorm"),
    ],
)
def test_training_mode_is_refused_with_the_fix(mode, message):
    with pytest.raises(ValueError, match=message):
        influence.scores(linen_loss(**mode), linen_variables(), IMAGES, IMAGES)


def test_evaluation_mode_is_right_and_running_statistics_are_not_parameters():
    loss, variables = linen_loss(), linen_variables()
    values = influence.scores_along(loss, variables, IMAGES, variables, batch_size=4)

    def of_scale(scale):
        params = jax.tree.map(lambda x: scale * x, variables["params"])
        return loss(variables | {"params": params}, IMAGES)

    assert_close(values, jax.jit(jax.jacrev(of_scale))(1.0))


def test_an_nnx_module_is_a_pytree_of_parameters():
    model = NnxCnn(nnx.Rngs(0))
    with pytest.raises(ValueError, match=r"model\.eval\(\)"):
        influence.hvp(nnx_loss, model, IMAGES, model)
    model.eval()
    values = influence.scores_along(nnx_loss, model, IMAGES, model)
    graph, params, rest = nnx.split(model, nnx.Param, ...)

    def of_scale(scale):
        return nnx_loss(nnx.merge(graph, jax.tree.map(lambda x: scale * x, params), rest), IMAGES)

    assert_close(values, jax.jit(jax.jacrev(of_scale))(1.0))


def divided_by_batch_size(params, batch):
    return problems.loss(params, batch) / len(batch["y"])


def drawing_anew(params, batch, calls=itertools.count(1)):  # noqa: B008
    return problems.loss(params, batch) * next(calls)


@pytest.mark.parametrize(
    ("loss", "message"), [(divided_by_batch_size, "couples"), (drawing_anew, "random")]
)
def test_other_unfit_losses_are_refused(loss, message):
    with pytest.raises(ValueError, match=message):
        influence.hvp(loss, PARAMS, DATA, VECTOR)


def test_under_jit_an_unfit_loss_fails_the_solve():
    def solve(params):
        arguments = divided_by_batch_size, params, DATA, VECTOR
        return influence.inverse_hvp(*arguments, damping=1.0, throw=False)

    assert not jax.jit(solve)(PARAMS).converged
