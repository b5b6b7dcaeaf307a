"""Solve (H + damping·I) x = v for any symmetric pytree operator, choosing scale and damping."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree
from optax import tree

from otgnet_jax.influence import iterations, trees
from otgnet_jax.influence.arrays import as_arrays, on_any_mesh
from otgnet_jax.influence.compiling import compiled
from otgnet_jax.influence.iterations import Iterate, Iteration, Sampler
from otgnet_jax.influence.solution import Solution, SolverSettings, Status, raise_on_failure
from otgnet_jax.influence.spectrum import Matvec, Spectrum, decompose, estimate_spectrum

# LiSSA converges for any scale above half the top eigenvalue, and fastest just above it.
_LISSA_SCALE = 0.6
# CG's running residual drifts from the true one, so it aims a little lower.
_DRIFT_MARGIN = 0.9


class Aids(NamedTuple):
    """What a solve may be given besides its operator.

    Attributes:
        preconditioner: from a vector, the damping and a power p, about (H + damping·I)⁻ᵖ vector.
        least_damping: where automatic damping starts.
        ranking: for scores, the multiple of the mean eigenvalue below which automatic damping
            leaves no eigenvalue: always, and where the curvature is indefinite.
    """

    spectrum: Spectrum | None = None
    preconditioner: Callable[..., PyTree] | None = None
    least_damping: Any = 0.0
    ranking: tuple[Any, Any] = (0.0, 0.0)


@on_any_mesh
def solve(matvec: Matvec, vector: PyTree, *, throw: bool = True, **options: Any) -> Solution:
    """Solve (H + damping·I) x = vector, where `matvec` multiplies a pytree by the symmetric H.

    `options` are the fields of `SolverSettings`. Give `matvec` as a `jax.tree_util.Partial` of one
    lasting function, and new arrays in it compile nothing. Under `jit` or `vmap`, pass
    `throw=False`.
    """
    settings = SolverSettings.from_options(options, ["throw"])
    if settings.solver in ("stochastic_lissa", "ekfac"):
        raise ValueError(f"solver={settings.solver!r} needs the examples: use inverse_hvp.")
    if not isinstance(matvec, jax.tree_util.Partial):
        matvec = jax.tree_util.Partial(matvec)
    matvec, vector = as_arrays("matvec", matvec), as_arrays("vector", vector)
    dtype = jnp.result_type(*jax.tree.leaves(vector), float)
    vector = jax.tree.map(lambda x: jnp.asarray(x, dtype), vector)
    solution = _compiled_solve(matvec, vector, settings, Aids())
    if throw:
        raise_on_failure(solution)
    return solution


def spectrum_for(matvec: Matvec, like: PyTree, settings: SolverSettings) -> Spectrum | None:
    """As much of the spectrum as these settings need."""
    if settings.solver == "exact":
        return decompose(matvec, like)
    if settings.needs_spectrum:
        return estimate_spectrum(matvec, like, settings.spectrum_steps)
    return None


def solve_system(
    matvec: Matvec,
    vector: PyTree,
    settings: SolverSettings,
    aids: Aids,
    sampler: Sampler | None = None,
    stacked: bool = False,
    watch: Callable[[Iterate], None] | None = None,
    in_turn: bool = False,
) -> Solution:
    """The traceable core. If `stacked`, the rows of `vector` are solved with one damping.

    They go through the operator together, or `in_turn`. `watch` sees each step, where the loop
    runs on the host.
    """
    like = trees.take(vector, 0) if stacked else vector
    spectrum = aids.spectrum or spectrum_for(matvec, like, settings)

    def attempt(damping: Array) -> Solution:
        def operator(x: PyTree) -> PyTree:
            return tree.add_scale(matvec(x), damping, x)

        with jax.default_matmul_precision("highest"):
            known = aids._replace(spectrum=spectrum)
            iteration = _iteration(operator, like, damping, settings, known, sampler)
            run = functools.partial(_iterate, iteration, operator, damping, settings, watch)
            if not (stacked and in_turn):
                return run(vector, stacked)
            return jax.lax.map(lambda row: run(row, False), vector)._replace(damping=damping)

    dtype = tree.dtype(vector)
    if settings.damping is not None:
        return attempt(jnp.asarray(settings.damping, dtype))
    assert spectrum is not None
    first, increment = _automatic_damping(spectrum, settings, aids.ranking, dtype)
    first = jnp.maximum(first, aids.least_damping)
    return _retry(attempt, first, increment, _blank(vector, stacked), settings.retries)


_compiled_solve = compiled()(solve_system)


def _automatic_damping(
    spectrum: Spectrum, settings: SolverSettings, ranking: tuple, dtype: Any
) -> tuple[Array, Array]:
    """The least damping that leaves an affordable condition number, and a unit to raise it by."""
    eps = jnp.finfo(dtype).eps
    tol = jnp.clip(settings.tol, eps, 0.5)
    # Each solver's worst-case rate of convergence, solved for the condition number.
    affordable = {
        "cg": (2 * settings.step_limit / jnp.log(2 / tol)) ** 2 / 2,
        "lissa": settings.step_limit / (_LISSA_SCALE * jnp.log(1 / tol)),
        "stochastic_lissa": settings.step_limit / (4 * jnp.log(1 / tol)),
        "exact": jnp.inf,
    }[settings.solver]
    allowed = jnp.clip(tol / eps, 1e3, 1e8)
    if settings.max_condition is not None:
        allowed = settings.max_condition
    condition = jnp.maximum(jnp.minimum(affordable, allowed), 2)
    width = jnp.maximum(spectrum.high - spectrum.low, jnp.abs(spectrum.high))
    width = jnp.where(width == 0, 1, width)  # a loss that is linear in the parameters
    floor = width / (condition - 1)
    if settings.max_condition is None:
        share = jnp.where(spectrum.low < 0, ranking[1], ranking[0])
        mean: Any = spectrum.mean
        floor = jnp.maximum(floor, share * mean)
    return jnp.maximum(floor - spectrum.low, 0).astype(dtype), floor.astype(dtype)


def _retry(
    attempt: Callable[[Array], Solution],
    damping: Array,
    increment: Array,
    blank: Solution,
    retries: int,
) -> Solution:
    def unsolved(carry: tuple) -> Array:
        tries, _, last = carry
        worst = jnp.max(last.status)
        return (tries <= retries) & (worst != Status.CONVERGED) & (worst != Status.NOT_FINITE)

    def again(carry: tuple) -> tuple:
        tries, damping, last = carry
        solution = attempt(damping)
        raised = jnp.maximum(2 * damping, damping + increment * 4 ** (tries + 1))
        return tries + 1, raised, solution._replace(steps=solution.steps + last.steps)

    return jax.lax.while_loop(unsolved, again, (jnp.int32(0), damping, blank))[2]


def _blank(vector: PyTree, stacked: bool) -> Solution:
    """The result before any attempt. Starting from it, the attempt is compiled only once."""
    shape, dtype = jax.tree.leaves(vector)[0].shape[:1] if stacked else (), tree.dtype(vector)
    return Solution(
        value=tree.zeros_like(vector),
        residual=jnp.ones(shape, dtype),
        steps=jnp.zeros(shape, jnp.int32),
        converged=jnp.zeros(shape, bool),
        damping=jnp.zeros((), dtype),
        status=jnp.full(shape, Status.TOLERANCE_MISSED, jnp.int32),
    )


def _iteration(
    operator: Matvec,
    like: PyTree,
    damping: Array,
    settings: SolverSettings,
    aids: Aids,
    sampler: Sampler | None,
) -> Iteration:
    spectrum, shift, scale = aids.spectrum, damping, settings.scale
    precondition: Any = aids.preconditioner and functools.partial(
        aids.preconditioner, damping=damping
    )
    if settings.solver in ("cg", "ekfac"):
        definite = settings.damping is None or settings.solver == "ekfac"
        return iterations.conjugate_gradients(operator, definite, precondition)
    if settings.solver == "exact":
        assert spectrum is not None
        return iterations.exact(operator, spectrum, damping)
    if scale is None:
        if precondition:
            half, shift = functools.partial(precondition, power=0.5), jnp.zeros_like(damping)
            steps = settings.spectrum_steps
            spectrum = estimate_spectrum(lambda x: half(operator(half(x))), like, steps)
        assert spectrum is not None
        low, high = spectrum.low + shift, spectrum.high + shift
        scale = 2 * high if sampler else jnp.maximum(_LISSA_SCALE * high, (low + high) / 2)
        scale = jnp.where(scale <= 0, 1, scale)
    if sampler:
        limit = settings.step_limit
        return iterations.stochastic_lissa(operator, sampler, damping, scale, limit, precondition)
    return iterations.lissa(operator, scale, precondition)


def _iterate(
    iteration: Iteration,
    operator: Matvec,
    damping: Array,
    settings: SolverSettings,
    watch: Callable[[Iterate], None] | None,
    vector: PyTree,
    stacked: bool,
) -> Solution:
    approximate = settings.solver == "ekfac"  # its few steps leave the residual no time to drift
    aim = settings.tol * (1 if iteration.tracks_true_residual else _DRIFT_MARGIN)

    def start(b: PyTree) -> Iterate:
        x = tree.zeros_like(b)
        return Iterate(x, b, tree.norm(b), jnp.int32(0), jnp.array(False), iteration.memory(b))

    def running(state: Iterate) -> Array:
        sound = jnp.isfinite(state.residual) & ~state.diverged
        return sound & (state.residual > aim) & (state.steps < settings.step_limit)

    def step_if_running(b: PyTree, state: Iterate) -> Iterate:
        return tree.where(running(state), iteration.step(b, state), state)

    def finish(b: PyTree, length: Array, state: Iterate) -> Solution:
        residual = state.residual
        if not (iteration.tracks_true_residual or approximate):
            residual = tree.norm(tree.sub(b, operator(state.x)))
        status = jnp.select(
            [residual <= settings.tol, jnp.isnan(residual), state.diverged],
            [Status.CONVERGED, Status.NOT_FINITE, Status.DIVERGED],
            Status.APPROXIMATE if approximate else Status.TOLERANCE_MISSED,
        ).astype(jnp.int32)
        value = tree.scale(length, state.x)
        return Solution(value, residual, state.steps, status == Status.CONVERGED, damping, status)

    # The loop is outside `vmap`, so that it can also run on the host, over a stream of batches.
    each: Callable = jax.vmap if stacked else lambda function: function
    b, length = each(_normalised)(vector)
    step = functools.partial(jax.vmap(step_if_running) if stacked else iteration.step, b)

    def any_running(state: Iterate) -> Array:
        if watch:
            watch(state)
        return running(state).any()

    state = jax.lax.while_loop(any_running, step, each(start)(b))
    return each(finish)(b, length, state)._replace(damping=damping)


def _normalised(vector: PyTree) -> tuple[PyTree, Array]:
    """The unit vector and the length, without squaring anything very large or very small."""
    peak = jnp.stack([jnp.abs(x).max(initial=0) for x in jax.tree.leaves(vector)]).max()
    vector = tree.scale(jnp.where(peak == 0, 0, 1 / peak), vector)
    length = tree.norm(vector)
    return tree.scale(jnp.where(length == 0, 0, 1 / length), vector), peak * length
