"""What everyday models and data loaders hold."""

import collections
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import nnx
from scipy import sparse

from otgnet_jax import influence
from tests.influence import problems
from tests.influence.problems import DAMPING, DATA, PARAMS, VECTOR, assert_close, loss

X, START = DATA["x"], PARAMS["hidden"]


def reconstruction(encode, decode, x):
    return ((jnp.tanh(x @ encode) @ decode.T - x) ** 2).sum(axis=1)


class Tied(nnx.Module):
    def __init__(self):
        self.encode = self.decode = nnx.Param(jnp.asarray(START))
        self.gain = nnx.Variable(jnp.ones(()))  # not a parameter


def tied_loss(model, x):
    return model.gain[...] * reconstruction(model.encode[...], model.decode[...], x)


def test_a_variable_under_two_names_is_one_parameter():
    def one(w, x):
        return reconstruction(w, w, x)

    def total(model):
        return tied_loss(model, X).sum()

    product = influence.hvp(tied_loss, Tied(), X, Tied(), check=False)
    assert product.gain.get_raw_value() is None
    expected = jax.jit(lambda w: jax.jvp(jax.grad(lambda w: one(w, X).mean()), (w,), (w,)))(START)
    assert_close(product.encode[...], expected[1])
    each = jax.jit(jax.jacobian(one))(START, X)
    state = nnx.jit(nnx.grad(total))(Tied())
    for gradient in (state, nnx.to_pure_dict(state), jax.jit(jax.grad(total))(Tied())):
        found = influence.scores_along(tied_loss, Tied(), X, gradient, check=False)
        assert_close(found, np.einsum("nij,ij->n", each, each.sum(axis=0)))


@pytest.mark.parametrize("curvature", ["hessian", "gauss_newton"])
def test_functions_with_only_a_reverse_rule(curvature):
    squash = jax.custom_vjp(jnp.tanh)
    squash.defvjp(lambda x: (squash(x), squash(x)), lambda y, g: (g * (1 - y**2),))
    ruled = dataclasses.replace(loss, outputs=lambda p, b: squash(b["x"] @ p["hidden"]) @ p["out"])
    found = influence.hvp(ruled, PARAMS, DATA, VECTOR, curvature=curvature, check=False)
    jacobian = problems.jacobian(problems.outputs)
    matrix = problems.hessian() if curvature == "hessian" else jacobian.T @ jacobian / 10
    assert_close(found, matrix @ problems.flat(VECTOR))
    slopes = influence.scores_along(ruled, PARAMS, DATA, VECTOR, check=False)
    assert_close(slopes, problems.jacobian(loss) @ problems.flat(VECTOR))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (1_700_000_000_000 + np.arange(10), "int64 values that int32"),
        (np.arange(10, dtype=np.uint64) + 2**32, "uint64"),
        (1.7e9 + np.arange(10.0), "float64 values that float32"),
        (np.full(10, 1e300), "float64"),
        (np.array(list("abcdefghij")), "array of numbers"),
        (np.arange(10).astype("datetime64[s]"), "array of numbers"),
        (sparse.eye_array(10), "dense array"),
        (np.ma.masked_less(np.arange(10.0), 1), "masked"),
    ],
)
def test_values_that_jax_would_change_are_refused_wherever_they_come(value, message):
    extra = DATA | {"extra": value}
    for change in (
        {"data": extra},
        {"data": influence.Batches([extra])},
        {"context": {"extra": value}},
        {"params": PARAMS | {"extra": value}},
    ):
        with pytest.raises(ValueError, match=f"/extra .*{message}"):
            influence.hvp(**{"loss": loss, "params": PARAMS, "data": DATA} | change, vector=VECTOR)
    with pytest.raises(ValueError, match=message):
        influence.shard(extra)


def test_a_model_that_insists_on_16_bits():
    def scanned(w, x):
        return jax.lax.scan(lambda x, w: (jnp.tanh(x @ w), None), x, w)[0].sum(axis=1)

    x, w = jnp.asarray(X[:, :2], jnp.bfloat16), jnp.full((2, 2, 2), 0.5, jnp.bfloat16)
    expected = jax.jit(lambda w: jax.jvp(lambda w: scanned(w, x), (w,), (w,))[1])(w)
    assert_close(influence.scores_along(scanned, w, x, w), np.float32(expected), tol=0.02)


def test_mappings_frames_and_settings_among_the_parameters():
    data = collections.UserDict(x=pd.DataFrame(X), y=pd.Series(DATA["y"]))
    params = PARAMS | {"activation": jnp.tanh, "name": "small", "depth": 2}
    for train in (data, influence.Batches([data])):
        found = influence.scores_along(loss, params, train, VECTOR, check=False)
        assert_close(found, problems.jacobian(loss) @ problems.flat(VECTOR))


def test_a_path_test_does_not_select_running_statistics_or_complex_numbers():
    variables = {"params": PARAMS, "batch_stats": {"out": np.ones(4)}, "cache": {"out": 1.0}}
    options = {"select": lambda path: "out" in path, "damping": DAMPING, "check": False}
    found = influence.hvp(lambda v, b: loss(v["params"], b), variables, DATA, variables, **options)
    assert len(jax.tree.leaves(found)) == 1
    with pytest.raises(ValueError, match="'out' is complex"):
        influence.hvp(loss, PARAMS | {"out": 1j * PARAMS["out"]}, DATA, VECTOR)
