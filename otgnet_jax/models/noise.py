"""Random draws for the inner loop.

They hash a key with each element's position. That fuses into the arithmetic around it, where
`jax.random` would cost a fifth of a training step on a CPU, and padding rows changes no draw.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

_ODD = 0x9E3779B9  # 2³² over the golden ratio


def uniform(
    key: PRNGKeyArray, salt: int, shape: tuple[int, ...], rows: Array | None = None
) -> Float[Array, "..."]:
    """Draws in [0, 1). Uses of one key must differ in `salt`.

    `rows` numbers the rows, so that a row gets the same draws wherever it is read.
    """
    words = jax.random.key_data(key)
    rows = jnp.arange(shape[0]) if rows is None else rows
    starts = _mix(rows.astype(jnp.uint32) + words[0]) ^ (words[1] + np.uint32(salt * _ODD % 2**32))
    columns = jnp.arange(math.prod(shape[1:]), dtype=jnp.uint32) * np.uint32(_ODD)
    bits = _mix(starts[:, None] + columns).reshape(shape)
    return (bits >> 8).astype(jnp.int32).astype(jnp.float32) * 2.0**-24


def dropout(key: PRNGKeyArray | None, salt: int, x: Array, rate: float) -> Array:
    """Without a key, as in scoring, this is the identity."""
    if key is None or rate == 0:
        return x
    return jnp.where(uniform(key, salt, x.shape) >= rate, x / (1 - rate), 0)


def jitter(
    key: PRNGKeyArray | None, salt: int, x: Array, deviation: float, rows: Array | None = None
) -> Array:
    """Adds centred uniform noise. Without a key this is the identity."""
    if key is None or deviation == 0:
        return x
    return x + (uniform(key, salt, x.shape, rows) - 0.5) * (deviation * math.sqrt(12))


def _mix(bits: Array) -> Array:
    """MurmurHash3's finaliser."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
