"""`otgnet-plus`: experts that cannot forget, combined by a few weights fitted on replayed nodes."""

from otgnet_jax.learners.plus.learner import Parts, PlusLearner
from otgnet_jax.methods.learner import Method

METHOD = Method(
    backbone=None,
    strategy=Parts(),
    summary="closed-form experts on features, neighbours and timing; the most accurate",
    learner=PlusLearner,
    over_budget=True,
)

__all__ = ["METHOD", "Parts"]
