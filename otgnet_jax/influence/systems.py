"""Solves with the curvature of one chunk, or with its factors, each compiled as a whole."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree
from optax import tree

from otgnet_jax.influence import products, program
from otgnet_jax.influence.chunks import Chunk, on_devices
from otgnet_jax.influence.compiling import compiled, from_shapes
from otgnet_jax.influence.factors import Factors
from otgnet_jax.influence.iterations import Sampler
from otgnet_jax.influence.objective import Objective
from otgnet_jax.influence.solution import (
    Solution,
    SolverSettings,
    Status,
    approximation,
)
from otgnet_jax.influence.solvers import Aids, solve_system, spectrum_for
from otgnet_jax.influence.spectrum import DENSE_COLUMNS, Matvec, Spectrum

BUSY_PRODUCT = 2**25  # parameters times examples


@on_devices("kind")
def chunk_spectrum(
    chunk: Chunk, model: Objective, settings: SolverSettings, *, kind: str
) -> Spectrum | None:
    copies = vectors_at_once(model.free, settings, stacked=False)
    return spectrum_for(products.mean_operator(chunk, model, kind, copies), model.free, settings)


@on_devices("kind", "sample_size", "stacked")
def chunk_solve(
    chunk: Chunk,
    model: Objective,
    vector: PyTree,
    settings: SolverSettings,
    aids: Aids,
    seed: Array,
    *,
    kind: str,
    sample_size: int,
    stacked: bool,
) -> Solution:
    # One large product keeps a CPU busy, and its vectors then stay in the cache.
    in_turn = jax.default_backend() == "cpu" and chunk.rows * tree.size(model.free) > BUSY_PRODUCT
    copies = vectors_at_once(vector, settings, stacked and not in_turn)
    matvec: Matvec = products.mean_operator(chunk, model, kind, copies)
    sampler = None
    if settings.solver == "stochastic_lissa":
        sampled = functools.partial(products.sampled_product, chunk, model, kind, sample_size)
        sampler = Sampler(sampled, jax.random.key(seed), round_length(chunk.rows // sample_size))
    return solve_system(matvec, vector, settings, aids, sampler, stacked, in_turn=in_turn)


@from_shapes
def convolves(model: Objective, batch: PyTree) -> bool:
    losses = program.record(model.losses, model.free, batch)[1]
    return any(step.name == "conv_general_dilated" for step in program.needed([losses]))


@compiled(static_argnames="power")
def _precondition(factors: Factors, vector: PyTree, damping: Array, power: float = 1) -> PyTree:
    # The system may do without damping where the factors are singular.
    return factors.solve(vector, jnp.maximum(damping, 1e-3 * factors.damping), power)


@compiled(static_argnames="stacked")
def factor_solve(factors: Factors, vector: PyTree, damping: Array, stacked: bool) -> Solution:
    def solve(vector: PyTree) -> Solution:
        solution = approximation(factors.solve(vector, damping), damping)
        finite = jnp.isfinite(tree.sum(solution.value))
        return solution._replace(status=jnp.where(finite, solution.status, Status.NOT_FINITE))

    return (jax.lax.map(solve, vector) if stacked else solve(vector))._replace(damping=damping)


def vectors_at_once(vector: PyTree, settings: SolverSettings, stacked: bool) -> int:
    """How many vectors go through the model at once."""
    rows = len(jax.tree.leaves(vector)[0]) if stacked else 1
    return max(rows, DENSE_COLUMNS) if settings.solver == "exact" else rows


def round_length(samples_per_pass: int) -> int:
    """Sampled products between two full ones: enough that the full ones are the lesser cost."""
    return min(max(2 * samples_per_pass, 20), 500)


def compiling(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Turn jit back on inside `function`."""

    def call(*arguments: PyTree, **named: Any) -> PyTree:
        with jax.disable_jit(False):
            return function(*arguments, **named)

    return call


compiled_precondition = compiling(_precondition)
