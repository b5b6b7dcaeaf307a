"""The curvature of a mean loss: products with it, and with its damped inverse."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PyTree
from optax import tree

from otgnet_jax.influence import fitting, layerwise, products, trees
from otgnet_jax.influence.chunks import Chunk
from otgnet_jax.influence.compiling import is_tracing
from otgnet_jax.influence.examples import Batches, Examples
from otgnet_jax.influence.factors import Factors
from otgnet_jax.influence.iterations import Iterate, Sampler
from otgnet_jax.influence.limits import progress, require_memory
from otgnet_jax.influence.objective import Loss, Objective, make_objective
from otgnet_jax.influence.parameters import Select
from otgnet_jax.influence.solution import (
    Solution,
    SolverSettings,
    Status,
    approximation,
    raise_on_failure,
    unmeasured,
)
from otgnet_jax.influence.solvers import Aids, solve_system, spectrum_for
from otgnet_jax.influence.spectrum import Spectrum
from otgnet_jax.influence.systems import (
    BUSY_PRODUCT,
    chunk_solve,
    chunk_spectrum,
    compiled_precondition,
    compiling,
    convolves,
    factor_solve,
    round_length,
    vectors_at_once,
)
from otgnet_jax.influence.thinning import thinned

# Chosen by how well scores predict retraining, on the benchmarks' validation images.
_RANKING_DAMPING = 1.5  # times the curvature's trace over the number of examples
_LONG_PRODUCT = 2**33  # parameters times examples; from here, a solve shows its progress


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
        curvature: "hessian" or "gauss_newton". The default is the Hessian, except for EK-FAC.
        curvature_examples: take the curvature from this many randomly drawn examples.
        curvature_data: take the curvature from these examples.
        curvature_weights: the weights of `curvature_data`.
        batch_size: rows that go through the model at once. None fits them to a memory budget.
        sample_size: rows in one product of stochastic LiSSA.
        factors: from `fit_factors`, for solver="ekfac" or to precondition another solver.
        precondition: fit factors, and precondition "cg" or LiSSA with them.
        refine: improve EK-FAC's answer by up to `max_steps` steps on the true curvature.
        residual: measure the residual of EK-FAC's answer, at the cost of one product.
        draws: backward passes for each example when factors are fitted. With as many as the
            network has outputs, up to 32, nothing is random. None takes what is cheap.
        seed: fixes the subsample, the factors' draws and stochastic LiSSA's.
        progress: show the progress of any stage that takes more than a few seconds.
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
        curvature: str | None = None,
        curvature_examples: int | None = None,
        curvature_data: PyTree | Batches = None,
        curvature_weights: ArrayLike | None = None,
        batch_size: int | None = None,
        sample_size: int = 64,
        factors: Factors | None = None,
        precondition: bool = False,
        refine: bool = False,
        residual: bool = False,
        draws: int | None = None,
        seed: int = 0,
        progress: bool = True,
        check: bool = True,
        throw: bool = True,
        **settings: Any,
    ) -> None:
        if curvature not in (None, "hessian", "gauss_newton"):
            raise ValueError(f"curvature must be 'hessian' or 'gauss_newton', not {curvature!r}.")
        for name, value in {"sample_size": sample_size, "draws": draws}.items():
            if value is not None and value < 1:
                raise ValueError(f"{name} must be at least 1, not {value}.")
        self.settings = SolverSettings.from_options(
            settings, Curvature.__init__.__kwdefaults__ or ()
        )
        self.is_ekfac = self.settings.solver == "ekfac"
        self.uses_factors = self.is_ekfac or precondition or factors is not None
        if refine and not self.is_ekfac:
            raise ValueError("refine=True is for solver='ekfac'. Others take precondition=True.")
        if self.uses_factors and self.settings.solver == "exact":
            raise ValueError("solver='exact' has no use for factors or a preconditioner.")
        if self.is_ekfac and curvature == "hessian" and not refine:
            raise ValueError("EK-FAC approximates curvature='gauss_newton', not the Hessian.")
        if factors is not None and not isinstance(factors, Factors):
            raise TypeError("factors must come from fit_factors or Factors.load.")
        self.kind = curvature or ("fisher" if self.is_ekfac else "hessian")
        self.sample_size, self.draws, self.seed = sample_size, draws, seed
        self.refine, self.residual, self.check, self.throw = refine, residual, check, throw
        self.model = make_objective(loss, params, context, select)
        self.examples = Examples("data", data, weights, batch_size, progress)
        self.size, self._factors = tree.size(self.model.free), factors
        if factors:
            factors.check_against(self.model, same_values=self.is_ekfac)
        if check:
            self.examples.check_loss(self.model)
        self._basis = self.examples
        if curvature_data is not None:
            self._basis = Examples(
                "curvature_data", curvature_data, curvature_weights, batch_size, progress
            )
        if curvature_examples is not None:
            self._basis = self._basis.subsample(curvature_examples, seed)

    def product(self, vector: PyTree, copies: int = 1) -> PyTree:
        def of_chunk(chunk: Chunk) -> PyTree:
            return products.mean_product(chunk, self.model, vector, curvature=self.kind)

        return self._product_rows.mean(of_chunk, self.model, copies)

    @property
    def factors(self) -> Factors:
        if self._factors is None:
            self._factors = fitting.fit(self.model, self._basis, self.draws, self.seed)
        return self._factors

    @property
    def is_direct(self) -> bool:
        """Whether the factors alone give the answer, with no product with the true curvature."""
        return self.is_ekfac and not (self.refine or self.residual)

    @functools.cached_property
    def factor_damping(self) -> Array:
        if self.settings.damping is not None:
            return jnp.asarray(self.settings.damping, tree.dtype(self.model.free))
        return self.factors.refined_damping if self.refine else self.factors.damping

    @property
    def solve_bytes(self) -> int:
        """The memory that a solve holds for each of its vectors."""
        return (1 if self.is_direct else 8) * self.size * self.model.free[0].dtype.itemsize

    def solve(self, vector: PyTree, ranks: bool = False) -> Solution:
        """With `ranks`, automatic damping is chosen for a ranking of the examples."""
        return self._solve(vector, Aids(), ranks, stacked=False)

    def solve_rows(
        self, model: Objective, batch: PyTree, weights: Array, least_damping: ArrayLike
    ) -> tuple[PyTree, Solution]:
        """The rows' gradients, if formed, and the solution for each, with one damping."""
        if self.is_direct:
            value = layerwise.directions(model, batch, self.factors, self.factor_damping)
            return None, approximation(value, self.factor_damping)
        vectors = products.example_gradients(model, batch, weights)
        aids = Aids(None if self.is_ekfac else self._spectrum, least_damping=least_damping)
        return vectors, self._solve(vectors, aids, ranks=True, stacked=True)

    @functools.cached_property
    def _spectrum(self) -> Spectrum | None:
        if self._basis.whole and not self._steps_on_host:
            return chunk_spectrum(self._basis.whole, self.model, self.settings, kind=self.kind)
        with jax.disable_jit():
            return spectrum_for(compiling(self.product), self.model.free, self.settings)

    def _solve(self, vector: PyTree, aids: Aids, ranks: bool, stacked: bool) -> Solution:
        require_memory("The solve", self.solve_bytes)
        if self.refine or not self.is_ekfac:
            aids = aids._replace(ranking=self._ranking()) if ranks else aids
            solution = self._iterate(vector, aids, stacked)
            if self._product_rows is not self._basis:
                solution = unmeasured(solution)
        else:
            solution = self._apply_factors(vector, stacked)
        if self.throw:
            raise_on_failure(solution)
        return solution

    @functools.cached_property
    def _product_rows(self) -> Examples:
        """The basis, thinned for the few rough steps that `refine` takes by default."""
        whole = self._basis.whole
        is_rough = self.refine and self.settings.max_steps is None and not self.residual
        if not (is_rough and whole) or whole.sharding or self.kind == "hessian" or is_tracing():
            return self._basis
        is_large = self.size * whole.rows > BUSY_PRODUCT
        return thinned(self._basis, self.model) if is_large else self._basis

    @functools.cached_property
    def _steps_on_host(self) -> bool:
        """For arrays: whether a solve is long, or would put a CPU's convolutions in a loop."""
        whole = self._product_rows.whole
        if not whole or is_tracing() or self.settings.solver not in ("cg", "lissa", "ekfac"):
            return False
        work = self.size * whole.rows
        if work > _LONG_PRODUCT or work < BUSY_PRODUCT // 64:
            return work > _LONG_PRODUCT
        return jax.default_backend() == "cpu" and convolves(self.model, trees.shapes(whole.data, 1))

    def _ranking(self) -> tuple[Any, Any]:
        """With more parameters than examples, little damping lets each be fitted on its own.

        A convex loss is left alone, because its undamped scores do predict refits.
        """
        count = self.examples.real_count
        share = (self.size > count) * _RANKING_DAMPING * self.size / count
        return share * (self.kind != "hessian"), share

    def _iterate(self, vector: PyTree, aids: Aids, stacked: bool) -> Solution:
        settings, whole = self.settings, self._product_rows.whole
        if self.is_ekfac:
            settings = dataclasses.replace(settings, damping=self.factor_damping)
        if self.uses_factors:
            aids = aids._replace(
                preconditioner=jax.tree_util.Partial(compiled_precondition, self.factors)
            )
        if whole and not self._steps_on_host:
            static = {"kind": self.kind, "sample_size": self.sample_size, "stacked": stacked}
            return chunk_solve(whole, self.model, vector, settings, aids, self.seed, **static)

        def watch(state: Iterate) -> None:
            # Residuals fall about geometrically.
            fallen = np.log(np.max(state.residual) + 1e-30) / np.log(min(settings.tol, 0.5) + 1e-30)
            done = np.nanmax([fallen, np.max(state.steps) / settings.step_limit, bar.n])
            bar.update(min(done, 1) - bar.n)

        matvec = functools.partial(self.product, copies=vectors_at_once(vector, settings, stacked))
        sampler = self._stream_sampler()
        # Only Python can read a stream or show progress. Without jit, loops are Python loops.
        with progress("solving", 1, self.examples.shows_progress) as bar, jax.disable_jit():
            return solve_system(compiling(matvec), vector, settings, aids, sampler, stacked, watch)

    def _apply_factors(self, vector: PyTree, stacked: bool) -> Solution:
        solution = factor_solve(self.factors, vector, self.factor_damping, stacked=stacked)
        if not self.residual:
            return solution

        def residual(b: PyTree, x: PyTree) -> Array:
            product = self.product(x, vectors_at_once(vector, self.settings, stacked))
            missing = tree.norm(tree.sub(b, tree.add_scale(product, solution.damping, x)))
            return jnp.where(missing == 0, 0, missing / tree.norm(b))

        found = (jax.vmap(residual) if stacked else residual)(vector, solution.value)
        converged = found <= self.settings.tol
        status = jnp.where(converged, Status.CONVERGED, solution.status)
        return solution._replace(residual=found, converged=converged, status=status)

    def _stream_sampler(self) -> Sampler | None:
        """A stream's samples are its batches, in turn."""
        if self.settings.solver != "stochastic_lissa":
            return None
        chunks: Iterator[Chunk] = (chunk for _ in itertools.count() for chunk, _ in self._basis)

        def matvec(_: Array, vector: PyTree) -> PyTree:
            return products.mean_product(next(chunks), self.model, vector, curvature=self.kind)

        steps = round_length(sum(1 for _ in self._basis))
        return Sampler(compiling(matvec), jax.random.key(self.seed), steps)
