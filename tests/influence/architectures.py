"""Small networks of many kinds, each as (loss, params, data, parameters that are in no layer)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

ROWS = 6
_rng = np.random.default_rng(0)
LABELS = _rng.integers(3, size=ROWS)
TOKENS = _rng.integers(1, 7, size=(ROWS, 5)) * (np.arange(5) < _rng.integers(2, 6, (ROWS, 1)))
entropy = optax.softmax_cross_entropy_with_integer_labels


def normal(*shape):
    return 0.5 * _rng.standard_normal(shape, np.float32)


def _classifier(network, x):
    shapes = jax.eval_shape(network.init, jax.random.key(0), x)
    params = jax.tree.map(lambda x: normal(*x.shape), shapes)
    return (
        lambda params, batch: entropy(network.apply(params, batch[0]), batch[1]),
        params,
        (x, LABELS),
    )


def convolutions():
    class Network(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.Conv(4, (2, 3), strides=(2, 1), kernel_dilation=(1, 2))(x)
            x = nn.Conv(4, (2, 2), feature_group_count=2, padding="VALID")(jnp.tanh(x))
            x = nn.max_pool(nn.ConvTranspose(2, (2, 2), strides=(2, 2))(jnp.tanh(x)), (2, 2))
            return nn.Dense(3)(nn.GroupNorm(1, use_bias=False)(x).mean(axis=(1, 2)))

    return *_classifier(Network(), normal(ROWS, 6, 5, 2)), ["params/GroupNorm_0/scale"]


def scanned_layers():
    class Turn(nn.Module):
        @nn.compact
        def __call__(self, x, _):
            return x + jnp.tanh(nn.Dense(3)(x)), None

    class Network(nn.Module):
        @nn.compact
        def __call__(self, x):
            stack = nn.scan(nn.remat(Turn), {"params": 0}, split_rngs={"params": True}, length=2)
            x = nn.RNN(nn.OptimizedLSTMCell(3))(stack()(x, None)[0])
            return nn.Dense(3)(x[:, -1])

    return *_classifier(Network(), normal(ROWS, 4, 3)), []


def tied_transformer():
    class Network(nnx.Module):
        def __init__(self, rngs):
            self.embed = nnx.Embed(7, 4, rngs=rngs)
            self.attention = nnx.MultiHeadAttention(2, 4, decode=False, rngs=rngs)
            self.norm = nnx.RMSNorm(4, rngs=rngs)
            self.head = self.embed

        def __call__(self, tokens):
            x = self.embed(tokens)
            x += self.attention(x, mask=nnx.make_causal_mask(tokens))
            return self.head.attend(self.norm(x))

    def loss(network, tokens):
        return (entropy(network(tokens[:, :-1]), tokens[:, 1:]) * (tokens[:, 1:] > 0)).sum(axis=1)

    graph, state = nnx.split(nnx.eval_shape(lambda: Network(nnx.Rngs(0))))
    network = nnx.merge(graph, jax.tree.map(lambda x: jnp.asarray(normal(*x.shape)), state))
    return loss, network, TOKENS, ["norm/scale/value"]


def plain_functions():
    """A bag of words, experts, a scaled and shared layer, a custom rule and a penalty."""
    affine = jax.custom_vjp(lambda x, w: x @ w.T)
    affine.defvjp(lambda x, w: (x @ w.T, (x, w)), lambda kept, g: (g @ kept[1], g.T @ kept[0]))

    def loss(p, batch):
        x = p["words"][batch[0]].mean(axis=1)
        x = jnp.tanh(jnp.einsum("bi,eio->beo", x, p["experts"])).sum(axis=1)
        x = jnp.tanh(jnp.tanh(x @ (0.5 * p["shared"])) @ p["shared"].T)
        logits = affine(x * p["gain"], p["out"]) + p["bias"]
        return entropy(logits, batch[1]) + 0.05 * optax.tree.norm(p, squared=True)

    shapes = {"words": (7, 4), "experts": (2, 4, 5), "shared": (5, 2), "out": (3, 5)}
    params = {
        name: normal(*shape) for name, shape in (shapes | {"gain": (5,), "bias": (3,)}).items()
    }
    return loss, params, (TOKENS, LABELS), ["gain"]


ALL = [convolutions, scanned_layers, tied_transformer, plain_functions]
