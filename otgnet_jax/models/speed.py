"""Faster forms of a gather, a cosine and random draws. No equation lives here."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from otgnet_jax.graph.queries import Values

_ODD = 0x9E3779B9  # 2³² over the golden ratio
_MOST_ONE_HOT = 2**27  # entries of a one-hot matrix; past this, a sort is the cheaper


def rows(table: Values, index: Values) -> Array:
    """`table[index]` without bounds checks: the host has made every index valid."""
    small = table.dtype.kind == "f" and len(table) * index.size <= _MOST_ONE_HOT
    return (_rows if small else _take)(jnp.asarray(table), jnp.asarray(index))


def _take(table: Values, index: Values) -> Array:
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


@jax.custom_jvp
def _rows(table: Values, index: Values) -> Array:
    return _take(table, index)


@_rows.defjvp
def _(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """A gather's gradient is a scatter, which an accelerator repeats exactly only by sorting.

    There it is a product with a one-hot matrix instead.
    """
    table, index = primals

    def product(change: Array, index: Array) -> Array:
        return jnp.tensordot(jax.nn.one_hot(index, len(change), dtype=change.dtype), change, 1)

    change = jax.lax.platform_dependent(tangents[0], index, cpu=_take, default=product)
    return _rows(table, index), change


@jax.custom_jvp
def cos(x: Array) -> Array:
    """A polynomial, exact to float32's rounding of x. On a CPU, `jnp.cos` is not vectorised."""
    turns = x / math.tau
    angle = math.tau * (0.25 - jnp.abs(turns - jnp.round(turns)))  # its sine is the answer
    total: Array | float = 0.0
    for power in range(11, 0, -2):
        total = 1 / math.factorial(power) - angle**2 * total
    return angle * total


cos.defjvps(lambda change, _, x: change * cos(x + math.pi / 2))


def uniform(key: PRNGKeyArray, salt: int, shape: tuple[int, ...]) -> Float[Array, "..."]:
    """Draws in [0, 1), hashed from each one's position. Uses of one key must differ in `salt`.

    The hash fuses into the arithmetic around it, and padding rows changes no draw.
    """
    words = jax.random.key_data(key)
    starts = _mix(jnp.arange(shape[0], dtype=jnp.uint32) + words[0])
    starts ^= words[1] + np.uint32(salt * _ODD % 2**32)
    columns = jnp.arange(math.prod(shape[1:]), dtype=jnp.uint32) * np.uint32(_ODD)
    bits = _mix(starts[:, None] + columns).reshape(shape)
    return (bits >> 8).astype(jnp.int32).astype(jnp.float32) * 2.0**-24


def step_key(key: PRNGKeyArray, step: Array) -> PRNGKeyArray:
    """In place of `jax.random.fold_in`, which costs as much as a small layer."""
    words = jax.random.key_data(key) + step.astype(jnp.uint32) * np.uint32(_ODD)
    return jax.random.wrap_key_data(_mix(words), impl=jax.random.key_impl(key))


def _mix(bits: Array) -> Array:
    """MurmurHash3's finaliser."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
