"""`otgnet-plus`: simple experts, fitted on all the facts and weighed on labels they never saw."""

from otgnet_jax.learners.plus.learner import Parts, PlusLearner
from otgnet_jax.methods.learner import Method

METHOD = Method(
    backbone=None,
    strategy=Parts(),
    summary="experts on text, features, users, links and time; the most accurate",
    learner=PlusLearner,
    over_budget=True,
)

__all__ = ["METHOD", "Parts"]
