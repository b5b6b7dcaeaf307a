"""The layers on plain arrays, as a researcher would import them."""

import jax
import numpy as np
import pytest
from scipy.special import softmax

from otgnet_jax.models import Bottleneck, NeighbourAttention, TimeCode, speed

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
QUERY, NEIGHBOURS, AGES = (RNG.random(shape, "f4") for shape in [(4, 5), (4, 3, 7), (4, 3)])
MASK = np.arange(3) < np.arange(4)[:, None]
LAYERS = {
    "time code": (TimeCode(4), (AGES,), (4, 3, 4)),
    "attention": (
        NeighbourAttention(width=6, time_width=2),
        (QUERY, NEIGHBOURS, AGES, MASK),
        (4, 6),
    ),
    "bottleneck": (Bottleneck(width=6, classes=2), (QUERY,), (4, 6)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_works_under_jit_vmap_and_grad(name):
    layer, inputs, shape = LAYERS[name]
    variables = jax.jit(layer.init)(KEY, *inputs)

    def loss(variables):
        if name == "bottleneck":
            return layer.apply(variables, QUERY, np.array([0, 1, 1, -1]), method="terms")["loss"]
        return (layer.apply(variables, *inputs) ** 2).sum()

    twice = jax.jit(jax.vmap(lambda *x: layer.apply(variables, *x)))(
        *(np.stack([x, x]) for x in inputs)
    )
    assert twice.shape == (2, *shape)
    for slope in jax.tree.leaves(jax.jit(jax.grad(loss))(variables)):
        assert np.isfinite(slope).all() and np.any(slope)


def test_attention_equals_its_equation():
    layer, inputs, _ = LAYERS["attention"]
    variables = jax.device_get(jax.jit(layer.init)(KEY, *inputs))
    p, found = variables["params"], jax.jit(layer.apply)(variables, *inputs)
    code = np.cos(AGES[..., None] * np.exp(p["time_code"]["log_frequency"]))
    keys = np.concatenate([NEIGHBOURS, code], -1) @ np.r_[p["key"], p["time_key"]]
    assert not found[0].any()
    for row in range(1, 4):
        scores = np.array(
            [p["vector"].ravel() @ np.r_[QUERY[row] @ p["query"], k] for k in keys[row, :row]]
        )
        expected = softmax(np.maximum(scores, 0.2 * scores)) @ keys[row, :row]
        np.testing.assert_allclose(found[row], expected, atol=1e-3)


@pytest.mark.parametrize("wrong", range(4))
def test_attention_refuses_shapes_that_would_broadcast(wrong):
    layer, inputs, _ = LAYERS["attention"]
    with pytest.raises(AssertionError, match="Chex"):
        jax.eval_shape(layer.init, KEY, *(x[:1] if i == wrong else x for i, x in enumerate(inputs)))


def test_the_fast_cosine_and_its_derivatives_are_as_exact_as_their_argument():
    x = np.float32(np.r_[np.linspace(-8, 8, 999), np.geomspace(8, 1e5, 999)])
    slope = jax.grad(speed.cos)
    for ours, exact in ((speed.cos, np.cos), (slope, np.sin), (jax.grad(slope), np.cos)):
        found = jax.vmap(ours)(x) * (1 if ours is speed.cos else -1)
        assert (abs(found - exact(np.float64(x))) < 1e-6 + 3e-7 * abs(x)).all()
