"""Random draws for the inner loop.

They hash a key with each element's position. That fuses into the arithmetic around it, where
`jax.random` would cost a fifth of a training step on a CPU, and padding rows changes no draw.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray


def uniform(key: PRNGKeyArray, salt: int, shape: tuple[int, ...]) -> Float[Array, "..."]:
    """Draws in [0, 1). Uses of one key must differ in `salt`."""
    words = jax.random.key_data(key)
    bits = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape) + words[0]
    bits = _mix(bits) ^ (words[1] + jnp.uint32(salt * 0x9E3779B9 % 2**32))
    return (_mix(bits) >> 8).astype(jnp.int32).astype(jnp.float32) * 2.0**-24


def dropout(key: PRNGKeyArray | None, salt: int, x: Array, rate: float) -> Array:
    """Without a key, as in scoring, this is the identity."""
    if key is None or rate == 0:
        return x
    return jnp.where(uniform(key, salt, x.shape) >= rate, x / (1 - rate), 0)


def jitter(key: PRNGKeyArray | None, salt: int, x: Array, deviation: float) -> Array:
    """Adds centred uniform noise. Without a key this is the identity."""
    if key is None or deviation == 0:
        return x
    return x + (uniform(key, salt, x.shape) - 0.5) * (deviation * math.sqrt(12))


def _mix(bits: Array) -> Array:
    """MurmurHash3's finaliser."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
