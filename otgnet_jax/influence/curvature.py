"""The curvature of a mean loss: products with it, and with its damped inverse."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jaxtyping import Array, ArrayLike, PyTree
from optax import tree

from otgnet_jax.influence import products
from otgnet_jax.influence.arrays import on_any_mesh
from otgnet_jax.influence.chunks import Chunk, on_devices
from otgnet_jax.influence.examples import Batches, Examples
from otgnet_jax.influence.iterations import Sampler
from otgnet_jax.influence.objective import Loss, ModelLoss, Objective, make_objective
from otgnet_jax.influence.parameters import Select
from otgnet_jax.influence.solution import Solution, SolverSettings, raise_on_failure
from otgnet_jax.influence.solvers import solve_system, spectrum_for
from otgnet_jax.influence.spectrum import DENSE_COLUMNS, Matvec, Spectrum


class Curvature:
    """A loss, its parameters and its examples, checked once. Every public function makes one.

    Args:
        loss: `loss(params, batch)` gives one loss per example.
        params: any pytree.
        data: a pytree of arrays with one row per example, or `Batches`.
        context: arrays shared by all examples, passed as `loss(params, batch, context)`.
        weights: each example's weight in the mean loss; 0 marks padding.
        select: the parameters to differentiate in, as a test on paths like "Dense_1/kernel", as an
            NNX variable type or as a pytree of booleans. Results hold None for the others.
        curvature: "hessian", or "gauss_newton" for a `ModelLoss`.
        curvature_examples: take the curvature from this many randomly drawn examples.
        curvature_data: take the curvature from these examples.
        curvature_weights: the weights of `curvature_data`.
        batch_size: rows that go through the model at once. None fits them to a memory budget.
        sample_size: rows in one product of stochastic LiSSA.
        seed: fixes the subsample and stochastic LiSSA's draws.
        check: test that the loss is deterministic and keeps examples apart.
        throw: raise `SolveError` if a solve fails.
        **settings: the fields of `SolverSettings`, such as `solver`, `damping` and `tol`.
    """

    def __init__(
        self,
        loss: Loss,
        params: PyTree,
        data: PyTree | Batches,
        *,
        context: PyTree = None,
        weights: ArrayLike | None = None,
        select: Select = None,
        curvature: str = "hessian",
        curvature_examples: int | None = None,
        curvature_data: PyTree | Batches = None,
        curvature_weights: ArrayLike | None = None,
        batch_size: int | None = None,
        sample_size: int = 64,
        seed: int = 0,
        check: bool = True,
        throw: bool = True,
        **settings: Any,
    ) -> None:
        if curvature not in ("hessian", "gauss_newton"):
            raise ValueError(f"curvature must be 'hessian' or 'gauss_newton', not {curvature!r}.")
        if curvature == "gauss_newton" and not isinstance(loss, ModelLoss):
            raise ValueError("Gauss-Newton needs the loss as ModelLoss(outputs, criterion).")
        if sample_size < 1:
            raise ValueError(f"sample_size must be at least 1, not {sample_size}.")
        self.settings = SolverSettings.from_options(
            settings, Curvature.__init__.__kwdefaults__ or ()
        )
        self.kind, self.sample_size, self.seed = curvature, sample_size, seed
        self.check, self.throw = check, throw
        self.model = make_objective(loss, params, context, select)
        self.examples = Examples("data", data, weights, batch_size)
        if check:
            self.examples.check_loss(self.model)
        self._basis = self.examples
        if curvature_data is not None:
            self._basis = Examples("curvature_data", curvature_data, curvature_weights, batch_size)
        if curvature_examples is not None:
            self._basis = self._basis.subsample(curvature_examples, seed)

    def product(self, vector: PyTree, copies: int = 1) -> PyTree:
        def of_chunk(chunk: Chunk) -> PyTree:
            return products.mean_product(
                chunk, self.model, vector, curvature=self.kind, copies=copies
            )

        return self._basis.mean(of_chunk)

    def solve(self, vector: PyTree) -> Solution:
        return self._solve(vector, None, 0.0, stacked=False)

    def solve_stack(self, vectors: PyTree, least_damping: ArrayLike) -> Solution:
        """Solve for each row of `vectors` with one damping. All calls share one spectrum."""
        return self._solve(vectors, self._spectrum, least_damping, stacked=True)

    @functools.cached_property
    def _spectrum(self) -> Spectrum | None:
        if self._basis.whole:
            return _chunk_spectrum(self._basis.whole, self.model, self.settings, kind=self.kind)
        with jax.disable_jit():
            return spectrum_for(_compiling(self.product), self.model.free, self.settings)

    def _solve(
        self, vector: PyTree, spectrum: Spectrum | None, least_damping: ArrayLike, stacked: bool
    ) -> Solution:
        if self._basis.whole:
            solution = _chunk_solve(
                self._basis.whole,
                *(self.model, vector, self.settings, spectrum, least_damping, self.seed),
                kind=self.kind,
                sample_size=self.sample_size,
                stacked=stacked,
            )
        else:
            copies = _copies(vector, self.settings, stacked)
            matvec = _compiling(functools.partial(self.product, copies=copies))
            sampler = self._stream_sampler()
            # Only Python can read a stream. Without jit, the solver's loops are Python loops.
            with jax.disable_jit():
                solution = solve_system(
                    matvec, vector, self.settings, spectrum, sampler, least_damping, stacked
                )
        if self.throw:
            raise_on_failure(solution)
        return solution

    def _stream_sampler(self) -> Sampler | None:
        """A stream's samples are its batches, in turn."""
        if self.settings.solver != "stochastic_lissa":
            return None
        chunks: Iterator[Chunk] = (chunk for _ in itertools.count() for chunk, _ in self._basis)

        def matvec(_: Array, vector: PyTree) -> PyTree:
            return products.mean_product(next(chunks), self.model, vector, curvature=self.kind)

        steps = _round_length(sum(1 for _ in self._basis))
        return Sampler(_compiling(matvec), jax.random.key(self.seed), steps)


@on_any_mesh
def hvp(
    loss: Loss, params: PyTree, data: PyTree | Batches, vector: PyTree, **options: Any
) -> PyTree:
    """H · vector, for the Hessian H of the mean loss. For `options`, see `Curvature`."""
    curvature = Curvature(loss, params, data, **options)
    slots = curvature.model.slots
    vector = slots.vector("vector", vector, curvature.model.free)
    product, damping = curvature.product(vector), curvature.settings.damping
    return slots.shaped(product if damping is None else tree.add_scale(product, damping, vector))


@on_any_mesh
def inverse_hvp(
    loss: Loss, params: PyTree, data: PyTree | Batches, vector: PyTree, **options: Any
) -> Solution:
    """Solve (H + damping·I) x = vector. For `options`, see `Curvature` and `SolverSettings`."""
    curvature = Curvature(loss, params, data, **options)
    slots = curvature.model.slots
    solution = curvature.solve(slots.vector("vector", vector, curvature.model.free))
    return solution._replace(value=slots.shaped(solution.value))


@on_devices("kind")
def _chunk_spectrum(
    chunk: Chunk, model: Objective, settings: SolverSettings, *, kind: str
) -> Spectrum | None:
    copies = _copies(model.free, settings, stacked=False)
    return spectrum_for(products.mean_operator(chunk, model, kind, copies), model.free, settings)


@on_devices("kind", "sample_size", "stacked")
def _chunk_solve(
    chunk: Chunk,
    model: Objective,
    vector: PyTree,
    settings: SolverSettings,
    spectrum: Spectrum | None,
    least_damping: Array,
    seed: Array,
    *,
    kind: str,
    sample_size: int,
    stacked: bool,
) -> Solution:
    matvec: Matvec = products.mean_operator(chunk, model, kind, _copies(vector, settings, stacked))
    sampler = None
    if settings.solver == "stochastic_lissa":
        sampled = functools.partial(products.sampled_product, chunk, model, kind, sample_size)
        sampler = Sampler(sampled, jax.random.key(seed), _round_length(chunk.rows // sample_size))
    return solve_system(matvec, vector, settings, spectrum, sampler, least_damping, stacked)


def _copies(vector: PyTree, settings: SolverSettings, stacked: bool) -> int:
    """How many vectors go through the model at once."""
    rows = len(jax.tree.leaves(vector)[0]) if stacked else 1
    return max(rows, DENSE_COLUMNS) if settings.solver == "exact" else rows


def _round_length(samples_per_pass: int) -> int:
    """Sampled products between two full ones: enough that the full ones are the lesser cost."""
    return min(max(2 * samples_per_pass, 20), 500)


def _compiling(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Turn jit back on inside `function`."""

    def call(*arguments: PyTree) -> PyTree:
        with jax.disable_jit(False):
            return function(*arguments)

    return call
