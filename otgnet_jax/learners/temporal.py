"""Trains any temporal backbone with any strategy."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from otgnet_jax.config import Config
from otgnet_jax.engine import heap, seeds, steps, workspace
from otgnet_jax.engine.compiler import compiled
from otgnet_jax.engine.fitting import Validation, fit
from otgnet_jax.engine.snapshot import Snapshot
from otgnet_jax.engine.stopwatch import Stopwatch
from otgnet_jax.engine.workspace import Workspace
from otgnet_jax.graph.batches import most_readout_batches
from otgnet_jax.graph.capacity import Capacity, pad_rows
from otgnet_jax.graph.history import History, Task
from otgnet_jax.methods.learner import (
    Learned,
    Learner,
    Memory,
    Method,
    Recorder,
    Scores,
    Turn,
    grow_like,
)
from otgnet_jax.methods.strategy import Plan, Strategy
from otgnet_jax.models.backbone import Backbone


class Start(NamedTuple):
    """One seed, ready to train on a task."""

    model: Snapshot
    plan: Plan
    key: jax.Array
    record: Recorder


class TemporalLearner(Learner):
    """Its memory holds `params`, every node's `state`, and the `strategy`'s own memory."""

    def __init__(self, method: Method, config: Config) -> None:
        super().__init__(method, config)
        self.strategy: Strategy = method.strategy(config.static())

    def network(self, classes: int) -> Backbone:
        return self.method.backbone(self.config.static(), classes)

    def reserve(self, task: Task, capacity: Capacity) -> None:
        history = task.history
        reach = self.network(fit_classes(capacity, history)).reach
        work = workspace.plan_work(task, Plan(task.fresh), self.config.batch_size, reach, capacity)
        # What will be replayed is not known yet, only how much.
        replayed = self.strategy.replay_rows(int((history.class_task < task.index).sum()))
        mentions = 2 + sum(self.config.neighbours**hop for hop in range(1, reach.hops + 1))
        capacity.fit("replay_batches", most_readout_batches(replayed, mentions))
        read = len(workspace.nodes_read([work], len(history.label))) + replayed * mentions
        workspace.fit_table(capacity, min(read, len(history.label)))

    def learn(
        self, memory: Memory | None, task: Task, capacity: Capacity, record: Recorder
    ) -> Learned:
        return self.learn_together([Turn(self, memory, record)], task, capacity)[0]

    def learn_together(
        self, turns: Sequence[Turn], task: Task, capacity: Capacity
    ) -> list[Learned]:
        """Trains all seeds as one computation; each then selects on its own."""

        def prepare(turn: Turn) -> tuple[Start, Memory, jax.Array]:
            init_key, train_key, select_key = turn.learner.keys(task)
            model, kept = self.start(turn.memory, task, capacity, init_key)
            plan = self.strategy.plan(kept, task)
            return Start(model, plan, train_key, turn.record), kept, select_key

        def finish(model: Snapshot, kept: Memory, key: jax.Array) -> Learned:
            watch = Stopwatch()
            kept, notes = self.strategy.end_task(kept, model, task, key)
            return Learned(_memory(model, kept), notes | {"select": watch.working()})

        starts, *rest = zip(*map(prepare, turns), strict=True)
        stackable = len({_layout(start.plan) for start in starts}) == 1
        groups = [starts] if stackable else [(start,) for start in starts]
        models = [model for group in groups for model in self.train(group, task, capacity)]
        return list(map(finish, models, *rest))

    def start(
        self, memory: Memory | None, task: Task, capacity: Capacity, key: jax.Array
    ) -> tuple[Snapshot, Memory]:
        """The model and the strategy's memory, with room for the task's classes."""
        history = task.history
        network = self.network(fit_classes(capacity, history))
        state = memory["state"] if memory else np.zeros((0, network.state_width), np.float32)
        model = Snapshot(network, None, state, history)
        sample = next(model.batches(np.zeros(1, np.int32)))
        params = _initial_params(network, key, model.class_task, sample.nodes, sample.batch)
        kept = self.strategy.init(params, network.classes)
        if memory:
            params, kept = grow_like((params, kept), (memory["params"], memory["strategy"]))
        return model._replace(params=params), kept

    def train(self, starts: Sequence[Start], task: Task, capacity: Capacity) -> list[Snapshot]:
        models, plans, keys, records = zip(*starts, strict=True)
        network, config = models[0].network, self.config
        works = workspace.plan_for_seeds(task, plans, config.batch_size, network.reach, capacity)
        space, members = workspace.to_device(works, models, capacity)
        del works  # the device has its own copy
        heap.trim()
        params, constants, key = (
            seeds.to_devices(seeds.stack(own))
            for own in ([m.params for m in models], [plan.constants for plan in plans], keys)
        )
        train_epoch = partial(steps.train_epoch, network, self.strategy, space, constants)

        def validate(params: Any) -> Validation:
            return steps.validate(network, space, params, steps.advance(network, space, params))

        params = fit(params, train_epoch, validate, config, task.index, key, records)
        return advanced(models, space, members, params)

    def advance(self, memory: Memory, task: Task, capacity: Capacity) -> Memory:
        model = self.snapshot(memory, task.history)
        work = workspace.stream_work(task, self.config.batch_size, model.network.reach, capacity)
        space, members = workspace.to_device([work], [model], capacity)
        return memory | {"state": advanced([model], space, members, model.params)[0].state}

    def snapshot(self, memory: Memory, history: History) -> Snapshot:
        network = self.network(int(memory["classes"]))
        return Snapshot(network, memory["params"], memory["state"], history)

    def score(self, memory: Memory, history: History, nodes: np.ndarray) -> Scores:
        output = self.snapshot(memory, history).read(nodes, training=False)
        logits = self.strategy.logits(memory["strategy"], output)
        return Scores(logits[:, : len(history.class_task)], output.embedding)


def fit_classes(capacity: Capacity, history: History) -> int:
    return 8 * capacity.fit("class_blocks", -(-len(history.class_task) // 8), 4)


def advanced(
    models: Sequence[Snapshot], space: Workspace, members: np.ndarray, params: Any
) -> list[Snapshot]:
    """Each seed's model with these parameters, and their states at the period's end."""

    def updated(model: Snapshot, found: tuple) -> Snapshot:
        params, table = found
        state = pad_rows(model.state, len(model.history.label))
        state[members] = table[: len(members)]
        return model._replace(params=params, state=state)

    tables = steps.advance(models[0].network, space, params)
    return list(map(updated, models, seeds.unstack((params, tables))))


def _layout(plan: Plan) -> tuple:
    """What seeds' plans must have in common to be trained as one stack."""
    constants, targets = map(jax.tree.leaves, (plan.constants, plan.targets))
    shapes = *map(np.shape, constants), *(np.shape(column)[1:] for column in targets)
    return jax.tree.structure((plan.constants, plan.targets)), shapes


def _memory(model: Snapshot, kept: Memory) -> Memory:
    classes = np.asarray(model.network.classes)
    return {"params": model.params, "state": model.state, "classes": classes, "strategy": kept}


@compiled(static=1, brief=True)
def _initial_params(
    network: Backbone, key: jax.Array, class_task: Any, nodes: Any, batch: Any
) -> Any:
    return network.init(key, nodes, batch, class_task, key, auxiliary=True)["params"]
