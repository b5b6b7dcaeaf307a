"""The upper bound: every training node so far keeps its loss, so nothing has to be remembered."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Array, PyTree

from otgnet_jax.engine import seeds, steps
from otgnet_jax.engine.fitting import Rates, Trainee
from otgnet_jax.engine.workspace import Workspace
from otgnet_jax.graph.batches import Layout
from otgnet_jax.graph.history import Task
from otgnet_jax.graph.queries import readouts
from otgnet_jax.learners.temporal import Start, TemporalLearner
from otgnet_jax.models.backbone import reach_of

ROWS = 144  # in a batch


class JointLearner(TemporalLearner):
    """Trains on shuffled readouts, and stops on the validation nodes of all tasks."""

    validates_in_turn = True

    def batches(self, start: Start, task: Task) -> tuple[Layout, np.ndarray]:
        """Enough passes for an epoch to take as many steps as a walk over the events does."""
        history, rng = task.history, np.random.default_rng(task.index)
        nodes = np.flatnonzero(history.label >= 0)
        walk = len(task.training.events.time) // self.config.batch_size + 1
        passes = -(-walk * ROWS // max(len(nodes), 1))
        order = np.concatenate([rng.permutation(nodes) for _ in range(passes)])
        reach = reach_of(start.model.network)
        queries = readouts(history.latest_training, order, history.time_unit, reach)
        return Layout.in_order(queries, ROWS), np.flatnonzero(history.val_label >= 0)

    def loops(self, starts: Sequence[Start], space: Workspace) -> tuple[Any, Any]:
        """Readouts need the states at the period's end; each validation pass renews them."""
        network, params = starts[0].model.network, [start.model.params for start in starts]
        state = steps.advance(network, space, seeds.to_devices(seeds.stack(params)))

        def train_epoch(trainee: Trainee, rates: Rates) -> Trainee:
            now = space._replace(graph=space.graph.with_state(state))
            return steps.train_epoch(network, self.strategy, now, trainee, rates)

        def validate(params: PyTree) -> Array:
            nonlocal state
            state = steps.advance(network, space, params)
            return steps.validate(network, space, params, state)

        return train_epoch, validate
