"""The range of a symmetric operator's eigenvalues, from which scale and damping follow."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PyTree
from optax import tree

Matvec = Callable[[PyTree], PyTree]

MAX_DENSE_SIZE = 10_000
DENSE_COLUMNS = 32  # built at once
_NEGATIVE_MARGIN = 1.1  # Lanczos approaches the lowest eigenvalue from above


class Spectrum(NamedTuple):
    """Estimated ends and mean of the spectrum and, for the exact solver, its decomposition."""

    low: Float[Array, ""]
    high: Float[Array, ""]
    eigenvalues: Float[Array, " size"] | None = None
    eigenvectors: Float[Array, "size size"] | None = None
    mean: Float[Array, ""] | None = None


def estimate_spectrum(matvec: Matvec, like: PyTree, steps: int = 16) -> Spectrum:
    """Estimate both ends with `steps` Lanczos products, each end widened by its error.

    `like` gives the structure of the vectors. The start is fixed, so the estimate is repeatable.
    """
    flat, unravel = ravel_pytree(like)
    steps = min(steps, flat.size)
    start = unravel(jax.random.uniform(jax.random.key(0), flat.shape, flat.dtype, -1, 1))
    rounding = 10 * jnp.finfo(flat.dtype).eps

    def step(carry: tuple, _: None) -> tuple[tuple, tuple]:
        previous, current, beta, alive = carry
        product = matvec(current)
        alpha = tree.vdot(product, current)
        product = tree.add_scale(tree.add_scale(product, -alpha, current), -beta, previous)
        length = tree.norm(product)
        # Nothing but rounding is left once the start's invariant subspace is spanned.
        goes_on = alive & (length > rounding * (jnp.abs(alpha) + beta))
        beta = jnp.where(goes_on, length, 0)
        following = tree.scale(jnp.where(goes_on, 1 / length, 0), product)
        return (current, following, beta, goes_on), (alpha, beta, alive)

    start = tree.scale(1 / tree.norm(start), start)
    carry = (tree.zeros_like(start), start, jnp.zeros((), flat.dtype), jnp.array(True))
    with jax.default_matmul_precision("highest"):
        _, (alphas, betas, alive) = jax.lax.scan(step, carry, length=steps)
    alphas = jnp.where(alive, alphas, alphas[0])
    ritz, vectors = jnp.linalg.eigh(
        jnp.diag(alphas) + jnp.diag(betas[:-1], 1) + jnp.diag(betas[:-1], -1)
    )
    errors = jnp.abs(betas[-1] * vectors[-1])
    low = ritz[0] - errors[0]
    # Only a negative Ritz value shows negative curvature; a wide error bar does not.
    indefinite = ritz[0] < -rounding * jnp.abs(ritz[-1])
    low = jnp.where(indefinite, _NEGATIVE_MARGIN * low, jnp.maximum(low, 0))
    return Spectrum(low, ritz[-1] + errors[-1], mean=alphas[0])


def decompose(matvec: Matvec, like: PyTree) -> Spectrum:
    """Build the dense matrix column by column and diagonalise it."""
    flat, unravel = ravel_pytree(like)
    if flat.size > MAX_DENSE_SIZE:
        raise ValueError(
            f"solver='exact' takes at most {MAX_DENSE_SIZE:,} parameters, not {flat.size:,}. "
            "Use solver='cg', or choose fewer parameters with select=."
        )

    def column(index: Array) -> Array:
        unit = jax.nn.one_hot(index, flat.size, dtype=flat.dtype)
        return ravel_pytree(matvec(unravel(unit)))[0]

    with jax.default_matmul_precision("highest"):
        matrix = jax.lax.map(
            column, jnp.arange(flat.size), batch_size=min(DENSE_COLUMNS, flat.size)
        )
        values, vectors = jnp.linalg.eigh(matrix)
    return Spectrum(
        jnp.minimum(values[0], _NEGATIVE_MARGIN * values[0]),
        values[-1],
        values,
        vectors,
        values.mean(),
    )
