"""The stages of one task as separate calls, for timing them or counting their kernels."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from otgnet_jax.config import Config
from otgnet_jax.engine import seeds
from otgnet_jax.engine.fitting import begin, rates_at
from otgnet_jax.engine.threads import second_thread
from otgnet_jax.graph.history import Task
from otgnet_jax.methods.learner import Memory
from otgnet_jax.registry import make_learner


class Stages(NamedTuple):
    train: Callable[[], Any]
    validate: Callable[[], Any]
    select: Callable[[], Any]

    def both(self) -> Any:
        """An epoch beside the last one's validation, as in a run."""
        with second_thread() as start:
            validating = start(self.validate)
            return self.train(), validating.result()


def stages_of(task: Task, config: Config, count: int = 1, memory: Memory | None = None) -> Stages:
    """The calls that `count` seeds make together."""
    learners: list[Any] = [make_learner(config.with_settings(seed=seed)) for seed in range(count)]
    starts = [learner.start(memory, task, lambda _: None) for learner in learners]
    learner, first = learners[0], starts[0]
    train, validate = learner.loops(starts, learner.prepare(starts, task))
    own = [(*start.entrant[:2], rates_at(learner.config, 0)) for start in starts]
    params, key, rates = seeds.to_devices(seeds.stack(own))
    trained = cache(lambda: learner.train([first], task)[0][0])
    return Stages(
        lambda: train(begin(first.curves, params, key)[0], rates),
        lambda: validate(params),
        lambda: learner.strategy.end_task(first.kept, trained(), task, first.entrant.key),
    )
