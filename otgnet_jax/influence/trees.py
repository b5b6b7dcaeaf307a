"""What Optax's tree utilities lack: rows of pytrees, and whether one is being traced."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree


def take(a: PyTree, rows: Any) -> PyTree:
    return jax.tree.map(lambda x: x[rows], a)


def concatenate(parts: list[PyTree], axis: int = 0) -> PyTree:
    """On the host, unless traced: that compiles nothing."""
    library = jnp if is_traced(parts) else np
    return jax.tree.map(lambda *leaves: library.concatenate(leaves, axis), *parts)


def shapes(a: PyTree, rows: int) -> PyTree:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct((rows, *x.shape[1:]), x.dtype), a)


def balanced(rows: int, limit: int) -> tuple[int, int]:
    """The fewest groups of at most `limit` rows, and the least size with which they hold all."""
    count = -(-rows // max(limit, 1))
    return count, -(-rows // count)


def in_groups(a: PyTree, limit: int) -> PyTree:
    """The rows as [groups, size, ...], padded with zeros."""

    def grouped(x: Any) -> Any:
        count, size = balanced(len(x), limit)
        padding = [(0, count * size - len(x))] + [(0, 0)] * (x.ndim - 1)
        return jnp.pad(x, padding).reshape(count, size, *x.shape[1:])

    return jax.tree.map(grouped, a)


def is_traced(a: PyTree) -> bool:
    return any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(a))
