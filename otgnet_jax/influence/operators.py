"""The calls that work on the curvature itself: products, solves and factors."""

from typing import Any

from jaxtyping import PyTree
from optax import tree

from otgnet_jax.influence.arrays import on_any_mesh
from otgnet_jax.influence.curvature import Curvature
from otgnet_jax.influence.examples import Batches
from otgnet_jax.influence.factors import Factors
from otgnet_jax.influence.objective import Loss
from otgnet_jax.influence.solution import Solution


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


@on_any_mesh
def fit_factors(loss: Loss, params: PyTree, data: PyTree | Batches, **options: Any) -> Factors:
    """EK-FAC's factors, to be saved or used many times. For `options`, see `Curvature`."""
    options.setdefault("solver", "ekfac")
    return Curvature(loss, params, data, **options).factors
