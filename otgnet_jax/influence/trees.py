"""What Optax's tree utilities lack: rows of pytrees, and whether one is being traced."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import PyTree


def take(a: PyTree, rows: Any) -> PyTree:
    return jax.tree.map(lambda x: x[rows], a)


def concatenate(parts: list[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *parts)


def is_traced(a: PyTree) -> bool:
    return any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(a))
