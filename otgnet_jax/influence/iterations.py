"""One step of each solver for A x = b, where A is the damped operator and ‖b‖ is 1 or 0."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree
from optax import tree

from otgnet_jax.influence.spectrum import Matvec, Spectrum


class Iterate(NamedTuple):
    x: PyTree
    r: PyTree  # b − A x
    residual: Float[Array, ""]  # ‖r‖
    steps: Int[Array, ""]
    diverged: Bool[Array, ""]
    memory: Any  # the solver's own


class Iteration(NamedTuple):
    memory: Callable[[PyTree], Any]  # from b
    step: Callable[[PyTree, Iterate], Iterate]  # from b and the last state
    tracks_true_residual: bool = True


class Sampler(NamedTuple):
    """Unbiased estimates of an operator, for stochastic LiSSA."""

    matvec: Callable[[Array, PyTree], PyTree]  # from a key and a vector
    key: Array
    steps_per_round: int


def _refinement(operator: Matvec, correction: Matvec, preconditioned: bool = False) -> Iteration:
    """x ← x + correction(b − A x). While this converges, its residual never rises.

    With a preconditioner, that holds for the residual's length as the preconditioner measures it.
    """

    def step(b: PyTree, state: Iterate) -> Iterate:
        move = correction(state.r)
        x = tree.add(state.x, move)
        r = tree.sub(b, operator(x))
        residual, lowest = tree.norm(r), state.memory
        length = jnp.sqrt(tree.vdot(state.r, move)) if preconditioned else residual
        rising = length > 1.05 * lowest + 1e3 * jnp.finfo(residual.dtype).eps
        return Iterate(x, r, residual, state.steps + 1, rising, jnp.minimum(lowest, length))

    def first_length(b: PyTree) -> Array:
        return jnp.array(jnp.inf, tree.dtype(b)) if preconditioned else tree.norm(b)

    return Iteration(first_length, step)


def lissa(operator: Matvec, scale: ArrayLike, precondition: Matvec | None) -> Iteration:
    """The Neumann series A⁻¹b = Σ (I − A/scale)ᵏ b/scale, one term a step."""

    def correction(r: PyTree) -> PyTree:
        return tree.scale(1 / scale, precondition(r) if precondition else r)

    return _refinement(operator, correction, precondition is not None)


def exact(operator: Matvec, spectrum: Spectrum, damping: ArrayLike) -> Iteration:
    """Apply the dense inverse; further steps remove its rounding error."""
    assert spectrum.eigenvalues is not None and spectrum.eigenvectors is not None
    values, vectors = spectrum.eigenvalues + damping, spectrum.eigenvectors
    is_zero = jnp.abs(values) <= jnp.finfo(values.dtype).eps * jnp.abs(values).max()
    inverses = jnp.where(is_zero, 0, 1 / values)

    def apply_inverse(r: PyTree) -> PyTree:
        flat, unravel = ravel_pytree(r)
        return unravel(vectors @ (inverses * (flat @ vectors)))

    return _refinement(operator, apply_inverse)


def conjugate_gradients(
    operator: Matvec, require_definite: bool, precondition: Matvec | None
) -> Iteration:
    def step(_: PyTree, state: Iterate) -> Iterate:
        direction, last_descent, squared_length, steepest = state.memory
        downhill = precondition(state.r) if precondition else state.r
        descent = tree.vdot(state.r, downhill) if precondition else state.residual**2
        kept = descent / last_descent
        direction = tree.add_scale(downhill, kept, direction)
        squared_length = descent + kept**2 * squared_length
        product = operator(direction)
        curvature = tree.vdot(direction, product)
        bend = curvature / squared_length
        steepest = jnp.maximum(steepest, jnp.abs(bend))
        # Along a flat direction the step would be unbounded.
        flat = 1e-3 * jnp.finfo(bend.dtype).eps * steepest
        broken = (bend if require_definite else jnp.abs(bend)) <= flat
        stride = jnp.where(broken, 0, descent / curvature)
        x, r = tree.add_scale(state.x, stride, direction), tree.add_scale(state.r, -stride, product)
        memory = direction, descent, squared_length, steepest
        return Iterate(x, r, tree.norm(r), state.steps + 1, broken, memory)

    def memory(b: PyTree) -> tuple:
        zero = jnp.zeros((), tree.dtype(b))
        return tree.zeros_like(b), zero + jnp.inf, zero, zero

    return Iteration(memory, step, tracks_true_residual=False)


def stochastic_lissa(
    operator: Matvec,
    sampler: Sampler,
    damping: Array,
    scale: ArrayLike,
    max_steps: ArrayLike,
    precondition: Matvec | None,
) -> Iteration:
    """Rounds of LiSSA on sampled products, each solving for the last round's true residual.

    One long recursion stalls at its sampling noise. Here the noise shrinks with the residual.
    """

    def step(b: PyTree, state: Iterate) -> Iterate:
        scale = state.memory
        end = jnp.minimum(state.steps + sampler.steps_per_round, max_steps)

        def recurse(offset: Array, move: PyTree) -> PyTree:
            index = state.steps + offset
            product = sampler.matvec(jax.random.fold_in(sampler.key, index), move)
            rest = tree.add_scale(tree.sub(state.r, product), -damping, move)
            return tree.add_scale(
                move, (index < end) / scale, precondition(rest) if precondition else rest
            )

        move = jax.lax.fori_loop(0, sampler.steps_per_round, recurse, tree.zeros_like(b))
        x = tree.add(state.x, move)
        r = tree.sub(b, operator(x))
        before, after = tree.vdot(move, state.r), tree.vdot(move, r)
        # A round that does not lower ½ xᵀA x − bᵀx was too noisy: drop it and take smaller steps.
        helped = (before + after > 0) & jnp.isfinite(after)
        x, r = tree.where(helped, (x, r), (state.x, state.r))
        indefinite = helped & (after >= before)
        residual = jnp.where(jnp.isfinite(scale), tree.norm(r), jnp.nan)
        return Iterate(x, r, residual, end, indefinite, jnp.where(helped, scale, 2 * scale))

    return Iteration(lambda b: jnp.asarray(scale, tree.dtype(b)), step)
