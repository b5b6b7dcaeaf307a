"""The upper bound: every training node so far keeps its loss, so nothing has to be remembered."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from otgnet_jax.engine import steps, workspace
from otgnet_jax.engine.fitting import Rates, Trainee, Validation, fit
from otgnet_jax.engine.snapshot import Snapshot
from otgnet_jax.engine.workspace import Work
from otgnet_jax.graph.batches import (
    READOUT_ROWS,
    Batches,
    most_readout_batches,
    readout_batches,
)
from otgnet_jax.graph.capacity import Capacity
from otgnet_jax.graph.history import Task
from otgnet_jax.graph.queries import Queries, Reach, readouts
from otgnet_jax.learners.temporal import Start, TemporalLearner, advanced, fit_classes
from otgnet_jax.methods.learner import host_rng
from otgnet_jax.methods.strategy import Plan


class JointLearner(TemporalLearner):
    """Trains on shuffled readouts, and stops on the validation nodes of all tasks."""

    def reserve(self, task: Task, capacity: Capacity) -> None:
        reach = self.network(fit_classes(capacity, task.history)).reach
        work, _ = self.plan_work(task, reach, capacity)
        workspace.fit_table(capacity, len(workspace.nodes_read([work], len(task.history.label))))

    def plan_work(self, task: Task, reach: Reach, capacity: Capacity) -> tuple[Work, Queries]:
        """The task's batches, and the readouts that each epoch shuffles."""
        history = task.history
        nodes = np.flatnonzero(history.label >= 0)
        queries = readouts(history.latest_training, nodes, history.time_unit, reach)
        rows, mentions = len(nodes) * self.passes(task), queries.mentions().shape[1]
        capacity.fit("joint_batches", most_readout_batches(rows, mentions))

        task = replace(task, validation=np.flatnonzero(history.val_label >= 0))
        work = workspace.plan_work(task, Plan(nodes[:0]), self.config.batch_size, reach, capacity)
        return work._replace(train=readout_batches(queries, capacity, "joint")[0]), queries

    def passes(self, task: Task) -> int:
        """Enough for an epoch to take as many steps as a walk over the period's events does."""
        walk = len(task.training.events.time) // self.config.batch_size + 1
        return -(-walk * READOUT_ROWS // max(int((task.history.label >= 0).sum()), 1))

    def train(self, starts: Sequence[Start], task: Task, capacity: Capacity) -> list[Snapshot]:
        """Seed by seed, since the host shuffles each one's batches."""
        return [self.train_one(start, task, capacity) for start in starts]

    def train_one(self, start: Start, task: Task, capacity: Capacity) -> Snapshot:
        model, plan, key, record = start
        network = model.network
        work, queries = self.plan_work(task, network.reach, capacity)
        space, members = workspace.to_device([work], [model], capacity)
        queries = queries.renumbered(np.searchsorted(members, queries.mentions()))
        # Readouts need the states at the period's end; each validation pass renews them.
        state = steps.advance(network, space, model.params)

        def train_epoch(trainee: Trainee, rates: Rates, key: jax.Array) -> tuple:
            batches = shuffled(queries, self.passes(task), host_rng(key), capacity)
            nodes, work = space.nodes._replace(state=state), space.work._replace(train=batches)
            now = space._replace(nodes=nodes, work=work)
            return steps.train_epoch(
                network, self.strategy, now, plan.constants, trainee, rates, key
            )

        def validate(params: Any) -> Validation:
            nonlocal state
            state = steps.advance(network, space, params)
            return steps.validate(network, space, params, state)

        params = fit(model.params, train_epoch, validate, self.config, task.index, key, [record])
        return advanced([model], space, members, params)[0]


def shuffled(
    queries: Queries, passes: int, rng: np.random.Generator, capacity: Capacity
) -> Batches:
    """Every query `passes` times, each pass in an order of its own."""
    order = np.concatenate([rng.permutation(len(queries.centre)) for _ in range(passes)])
    return readout_batches(queries.take(order), capacity, "joint")[0]
