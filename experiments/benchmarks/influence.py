"""Influence beside dattri and plain PyTorch, on the same model, with the answers compared."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from experiments.benchmarks.measure import Row, Timing, import_peer, missing_peer, side_by_side
from experiments.benchmarks.mlp import Problem, TorchProblem, flat, loss
from otgnet_jax import influence

WIDTHS = (400, 128, 15)
FIVE_MILLION = (1024, 2048, 1408, 10)
TOL = 1e-3

Works = dict[str, Callable[[], Any]]


def rows() -> Iterator[Row]:
    yield from _lissa(Problem(WIDTHS, 64), steps=500, target=3)
    yield from _lissa(Problem(WIDTHS, 512), steps=500, target=3)
    yield from _lissa(Problem(FIVE_MILLION, 64), steps=20, target=1.5)
    yield from _scores(Problem(WIDTHS, 8192), peer_batch=256, target=100)
    yield from _to_tolerance(Problem(WIDTHS, 512), ("cg", "lissa", "stochastic_lissa"))
    yield from _to_tolerance(Problem((32, 24, 10), 512), ("exact",))


def extra_rows() -> Iterator[Row]:
    yield from _scores(Problem(FIVE_MILLION, 64), peer_batch=8)
    yield from _to_tolerance(Problem(FIVE_MILLION, 256), ("cg",))
    yield from _lissa(Problem((32, 24, 10), 64), steps=500)
    yield from _to_tolerance(Problem((64, 64, 64, 10), 20_000), ("cg", "stochastic_lissa"))


def _lissa(problem: Problem, steps: int, target: float | None = None) -> Iterator[Row]:
    # A scale this cautious keeps every side far from converged, so that all the steps count.
    damping = _damping(problem)
    scale = 50 * damping
    solve = _solver(problem, "lissa", damping=damping, scale=scale, max_steps=steps, tol=0.0)
    taken = int(solve().steps)
    if taken != steps:
        raise RuntimeError(f"LiSSA stopped after {taken} of {steps} steps.")
    jax.clear_caches()
    works: Works = {"ours": lambda: solve().value}
    if import_peer("torch"):
        # The peers start from the series' first term, which is our first step.
        peer, depth = TorchProblem(problem), steps - 1
        works["plain PyTorch loop"] = lambda: peer.lissa(depth, damping, scale)
        works["PyTorch loop, graph kept"] = lambda: peer.lissa(depth, damping, scale, True)
        if import_peer("dattri"):
            works["dattri"] = peer.dattri("lissa", depth, damping, scale)
    timings = side_by_side(works, repeats=3)
    work = f"LiSSA, {steps} steps, {problem.name}, batch {len(problem.data[1])}"
    yield _row(work, timings, "plain PyTorch loop", target)
    yield _row(work, timings, "PyTorch loop, graph kept")
    yield _row(work, timings, "dattri")


def _scores(problem: Problem, peer_batch: int, target: float | None = None) -> Iterator[Row]:
    arguments, count = (loss, problem.params, problem.data, problem.vector), len(problem.data[1])
    batch_sizes = {"torch.func": count, f"torch.func, {peer_batch} at a time": peer_batch}
    works: Works = {"ours": lambda: influence.scores_along(*arguments)}
    if import_peer("torch"):
        peer = TorchProblem(problem)
        works |= {name: functools.partial(peer.scores, size) for name, size in batch_sizes.items()}
    timings = side_by_side(works, repeats=3)
    for name, aim in zip(batch_sizes, (target, None), strict=True):
        yield _row(f"Scores of {count:,} examples, {problem.name}", timings, name, aim)


def _to_tolerance(problem: Problem, solvers: tuple[str, ...]) -> Iterator[Row]:
    """Our time includes finding the scale and when to stop. dattri is told both for free."""
    damping = _damping(problem)
    for solver in solvers:
        solve = _solver(problem, solver, damping=damping, tol=TOL)
        works: Works = {"ours": lambda solve=solve: solve().value}  # type: ignore[misc]
        peer_solver = "lissa" if solver.endswith("lissa") else "cg"
        peer = f"dattri {peer_solver}"
        if import_peer("dattri"):
            works[peer] = _dattri_to_tolerance(problem, peer_solver, damping)
            jax.clear_caches()
        timings, solution = side_by_side(works, repeats=3), solve()
        work = f"Residual {TOL:g} by {solver}, {problem.name}, {len(problem.data[1]):,} examples"
        reached = f"{int(solution.steps)} steps to {float(solution.residual):.1e}; "
        yield _row(work, timings, peer, note=reached)


def _dattri_to_tolerance(problem: Problem, solver: str, damping: float) -> Callable[[], Any]:
    """dattri at about the least depth that reaches the tolerance."""
    peer, (vector, unravel) = TorchProblem(problem), ravel_pytree(problem.vector)
    scale = 0.6 * (float(_spectrum(problem).high) + damping)
    depth = max(int(_solver(problem, solver, damping=damping, tol=TOL)().steps) - 1, 1)
    for _ in range(30):
        solve = peer.dattri(solver, depth, damping, scale)
        value = unravel(jnp.asarray(flat(solve())))
        product = influence.hvp(loss, problem.params, problem.data, value, damping=damping)
        if _difference(product, vector) <= TOL:
            return solve
        depth += max(depth // 10, 1)
    raise RuntimeError(f"dattri's {solver} missed {TOL} at depth {depth}.")


def _solver(problem: Problem, solver: str, **options: Any) -> Callable[[], influence.Solution]:
    arguments = loss, problem.params, problem.data, problem.vector
    return lambda: influence.inverse_hvp(*arguments, solver=solver, throw=False, **options)


@functools.cache
def _spectrum(problem: Problem) -> influence.Spectrum:
    product = functools.partial(influence.hvp, loss, problem.params, problem.data, check=False)
    return influence.estimate_spectrum(product, problem.params, steps=30)


def _damping(problem: Problem) -> float:
    """Just enough to make the Hessian safely positive definite."""
    spectrum = _spectrum(problem)
    return float(0.01 * spectrum.high - spectrum.low)


def _difference(found: Any, expected: Any) -> float:
    return float(np.linalg.norm(flat(found) - flat(expected)) / np.linalg.norm(flat(expected)))


def _row(
    work: str, timings: dict[str, Timing], peer: str, target: float | None = None, note: str = ""
) -> Row:
    ours = timings["ours"]
    if peer not in timings:
        return missing_peer(work, ours.seconds, peer, target)
    difference = _difference(ours.result, timings[peer].result)
    note += f"answers differ by {difference:.0e}; first call {ours.first_seconds:.2f} s"
    return Row(work, ours.seconds, peer, timings[peer].seconds, target, note)
