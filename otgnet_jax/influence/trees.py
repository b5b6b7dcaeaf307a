"""Pytrees as vectors."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PyTree


def vdot(a: PyTree, b: PyTree) -> Array:
    pairs = zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True)
    return jnp.asarray(sum(jnp.vdot(x, y, precision="highest") for x, y in pairs))


def norm(a: PyTree) -> Array:
    return jnp.sqrt(vdot(a, a))


def scaled(factor: ArrayLike, a: PyTree) -> PyTree:
    return jax.tree.map(lambda x: (factor * x).astype(x.dtype), a)


def add(a: PyTree, b: PyTree, factor: ArrayLike = 1.0) -> PyTree:
    """a + factor · b."""
    return jax.tree.map(lambda x, y: (x + factor * y).astype(x.dtype), a, b)


def where(condition: ArrayLike, a: PyTree, b: PyTree) -> PyTree:
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), a, b)


def zeros_like(a: PyTree) -> PyTree:
    return jax.tree.map(jnp.zeros_like, a)


def take(a: PyTree, rows: Any) -> PyTree:
    return jax.tree.map(lambda x: x[rows], a)


def concatenate(parts: list[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *parts)


def size(a: PyTree) -> int:
    return sum(x.size for x in jax.tree.leaves(a))


def dtype(a: PyTree) -> jnp.dtype:
    return jnp.result_type(*jax.tree.leaves(a))


def is_traced(a: PyTree) -> bool:
    return any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(a))
