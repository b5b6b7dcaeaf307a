"""Trains any temporal backbone with any strategy."""

from functools import partial
from typing import Any

import jax
import numpy as np

from otgnet_jax.config import Config
from otgnet_jax.graph.batches import most_readout_batches
from otgnet_jax.graph.capacity import Capacity, pad_rows
from otgnet_jax.graph.history import History, Task
from otgnet_jax.methods import steps, workspace
from otgnet_jax.methods.fitting import fit
from otgnet_jax.methods.learner import (
    Learned,
    Learner,
    Memory,
    Method,
    Recorder,
    Scores,
    grow_like,
)
from otgnet_jax.methods.snapshot import Snapshot
from otgnet_jax.methods.strategy import Plan, Strategy
from otgnet_jax.models.backbone import Backbone
from otgnet_jax.stopwatch import Stopwatch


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
        read = len(workspace.nodes_read(work, len(history.label))) + replayed * mentions
        workspace.fit_table(capacity, min(read, len(history.label)))

    def learn(
        self, memory: Memory | None, task: Task, capacity: Capacity, record: Recorder
    ) -> Learned:
        init_key, train_key, select_key = self.keys(task)
        model, kept = self.start(memory, task, capacity, init_key)
        model = self.train(model, self.strategy.plan(kept, task), task, capacity, train_key, record)
        watch = Stopwatch()
        kept, notes = self.strategy.end_task(kept, model, task, select_key)
        return Learned(_memory(model, kept), notes | {"select": watch.working()})

    def start(
        self, memory: Memory | None, task: Task, capacity: Capacity, key: jax.Array
    ) -> tuple[Snapshot, Memory]:
        """The model and the strategy's memory, with room for the task's nodes and classes."""
        history = task.history
        network = self.network(fit_classes(capacity, history))
        state = np.zeros((0, network.state_width), np.float32)
        state = pad_rows(memory["state"] if memory else state, len(history.label))
        model = Snapshot(network, None, state, history)
        sample = next(model.batches(np.zeros(1, np.int32)))
        params = _initial_params(network, key, model.class_task, sample.nodes, sample.batch)
        kept = self.strategy.init(params, network.classes)
        if memory:
            params, kept = grow_like((params, kept), (memory["params"], memory["strategy"]))
        return model._replace(params=params), kept

    def train(
        self,
        model: Snapshot,
        plan: Plan,
        task: Task,
        capacity: Capacity,
        key: jax.Array,
        record: Recorder,
    ) -> Snapshot:
        network = model.network
        work = workspace.plan_work(task, plan, self.config.batch_size, network.reach, capacity)
        space, members = workspace.to_device(work, model, capacity)
        constants = jax.device_put(plan.constants)
        train_epoch = partial(steps.train_epoch, network, self.strategy, space, constants)

        def validate(params: Any) -> tuple:
            state = steps.advance(network, space, params)
            return steps.validate(network, space, params, state), state

        params, state = fit(
            model.params, train_epoch, validate, self.config, task.index, key, record
        )
        return with_states(model, members, state)._replace(params=jax.device_get(params))

    def advance(self, memory: Memory, task: Task, capacity: Capacity) -> Memory:
        model = self.snapshot(memory, task.history)
        work = workspace.stream_work(task, self.config.batch_size, model.network.reach, capacity)
        space, members = workspace.to_device(work, model, capacity)
        state = steps.advance(model.network, space, model.params)
        return memory | {"state": with_states(model, members, state).state}

    def snapshot(self, memory: Memory, history: History) -> Snapshot:
        state = pad_rows(memory["state"], len(history.label))
        return Snapshot(self.network(int(memory["classes"])), memory["params"], state, history)

    def score(self, memory: Memory, history: History, nodes: np.ndarray) -> Scores:
        output = self.snapshot(memory, history).read(nodes, training=False)
        logits = self.strategy.logits(memory["strategy"], output)
        return Scores(logits[:, : len(history.class_task)], output.embedding)


def fit_classes(capacity: Capacity, history: History) -> int:
    return 8 * capacity.fit("class_blocks", -(-len(history.class_task) // 8), 4)


def with_states(model: Snapshot, members: np.ndarray, table: jax.Array) -> Snapshot:
    """Copies the states of a workspace's table back to their nodes."""
    state = model.state.copy()
    state[members] = np.asarray(table)[: len(members)]
    return model._replace(state=state)


def _memory(model: Snapshot, kept: Memory) -> Memory:
    classes = np.asarray(model.network.classes)
    return {"params": model.params, "state": model.state, "classes": classes, "strategy": kept}


# It runs once a task, so optimising it would cost far more than it saves.
@partial(jax.jit, static_argnums=0, compiler_options={"xla_backend_optimization_level": 0})
def _initial_params(
    network: Backbone, key: jax.Array, class_task: Any, nodes: Any, batch: Any
) -> Any:
    return network.init(key, nodes, batch, class_task, key, auxiliary=True)["params"]
