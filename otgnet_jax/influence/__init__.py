"""Influence functions for any pytree model: which training examples help or hurt a target."""

from otgnet_jax.influence.curvature import Curvature
from otgnet_jax.influence.evaluation import lds
from otgnet_jax.influence.examples import Batches
from otgnet_jax.influence.factors import Factors
from otgnet_jax.influence.objective import ModelLoss
from otgnet_jax.influence.operators import fit_factors, hvp, inverse_hvp
from otgnet_jax.influence.scoring import Scores, scores, scores_along, self_influence, top_k
from otgnet_jax.influence.sharding import shard
from otgnet_jax.influence.solution import Solution, SolveError, SolverSettings, Status
from otgnet_jax.influence.solvers import solve
from otgnet_jax.influence.spectrum import Spectrum, estimate_spectrum

__all__ = [
    "Batches",
    "Curvature",
    "Factors",
    "ModelLoss",
    "Scores",
    "Solution",
    "SolveError",
    "SolverSettings",
    "Spectrum",
    "Status",
    "estimate_spectrum",
    "fit_factors",
    "hvp",
    "inverse_hvp",
    "lds",
    "scores",
    "scores_along",
    "self_influence",
    "shard",
    "solve",
    "top_k",
]
