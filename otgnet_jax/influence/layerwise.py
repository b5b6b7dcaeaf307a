"""Scores from the layers' factors of each example's gradient, which is seldom formed whole."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from otgnet_jax.influence.blocks import Gradient
from otgnet_jax.influence.chunks import Chunk, map_batches, on_devices
from otgnet_jax.influence.compiling import compiled
from otgnet_jax.influence.factors import Factors
from otgnet_jax.influence.gradients import Recording
from otgnet_jax.influence.objective import Objective
from otgnet_jax.influence.parameters import Vector
from otgnet_jax.influence.terms import Outer, Term, values_of
from otgnet_jax.influence.views import same_order, unviewed, viewed


@compiled()
def directions(model: Objective, batch: PyTree, factors: Factors, damping: Array) -> Vector:
    """(curvature + damping·I)⁻¹ ∇loss for each row, stacked."""
    gradients = Recording(model, batch).by_block(factors.blocks)

    def solve(rotated: list[Gradient]) -> Vector:
        matrices = [x.formed(block.shape) for x, block in zip(rotated, factors.blocks, strict=True)]
        return factors.solve_rotated(matrices, model.free, damping)

    with jax.default_matmul_precision("highest"):
        rotated = jax.vmap(lambda row: list(map(Gradient.in_bases, gradients(row), factors.bases)))
        return jax.lax.map(solve, rotated(batch))


@on_devices()
def slopes(chunk: Chunk, model: Objective, stack: Vector) -> Float[Array, "directions rows"]:
    """direction · ∇loss_i for every row and many directions, with one backward pass a row."""
    recording = Recording(model, chunk.data)
    owners = [index for index, own in enumerate(recording.terms) for _ in own]
    terms = [
        _upright(term, x.size)
        for x, own in zip(model.free, recording.terms, strict=True)
        for term in own
    ]

    def of_batch(batch: PyTree) -> Array:
        arrays = jax.vmap(functools.partial(recording.run, list(map(values_of, terms))))(batch)
        start = jnp.zeros((len(jax.tree.leaves(batch)[0]), len(stack[0])), stack[0].dtype)
        return sum(map(_dots, terms, arrays, (stack[index] for index in owners)), start)

    with jax.default_matmul_precision("highest"):
        return map_batches(chunk, chunk.plan, of_batch).T


def _upright(term: Term, size: int) -> Term:
    """The product turned so that it lies as the parameter does, if either way does."""
    if isinstance(term, Outer) and not term.lookup and same_order(term.swapped().view, (), size):
        return term.swapped()
    return term


def _dots(term: Term, arrays: PyTree, stack: Array) -> Float[Array, "rows directions"]:
    if isinstance(term, Outer):
        gradients = Gradient(*(x.astype(stack.dtype) if x.ndim == 4 else x for x in arrays))
        if term.is_thin:
            # One direction at a time, so that nothing large is held or transposed.
            dots = jax.vmap(Gradient.thin_dot, (0, None))
            return jax.lax.map(lambda x: dots(gradients, viewed(x, term.view, term.shape)), stack).T
        arrays = jax.vmap(lambda x: x.formed(term.shape))(gradients)
    flat = jax.vmap(lambda x: unviewed(x, term.view, (-1,)))(arrays)
    return jnp.inner(flat, stack.reshape(len(stack), -1))


@on_devices()
def self_scores(chunk: Chunk, model: Objective, factors: Factors, damping: Array) -> Array:
    """∇loss_iᵀ (curvature + damping·I)⁻¹ ∇loss_i for every row."""
    gradients = Recording(model, chunk.data).by_block(factors.blocks)
    weights = [1 / (values + damping) for values in factors.eigenvalues]

    def of_row(row: PyTree) -> Array:
        rotated = map(Gradient.in_bases, gradients(row), factors.bases)
        return functools.reduce(jnp.add, map(Gradient.weighted_square, rotated, weights))

    with jax.default_matmul_precision("highest"):
        return map_batches(chunk, chunk.plan, jax.vmap(of_row))
