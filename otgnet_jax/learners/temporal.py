"""Trains any temporal backbone with any strategy."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from otgnet_jax.engine import heap, seeds, steps, workspace
from otgnet_jax.engine.compiler import compiled
from otgnet_jax.engine.fitting import Entrant, fit
from otgnet_jax.engine.shapes import Shapes, most_rows
from otgnet_jax.engine.snapshot import Readouts, Snapshot, alone
from otgnet_jax.engine.threads import second_thread
from otgnet_jax.engine.workspace import Workspace
from otgnet_jax.graph.batches import Layout, training_layout
from otgnet_jax.graph.history import History, Task
from otgnet_jax.graph.padding import pad_rows
from otgnet_jax.learners.network import NetworkLearner, only_params, stored_room
from otgnet_jax.methods.learner import Learned, Memory, Recorder, Turn, host_rng
from otgnet_jax.methods.strategy import Plan
from otgnet_jax.models.backbone import Backbone, reach_of


class Start(NamedTuple):
    """One seed, ready to train on a task."""

    learner: "TemporalLearner"
    model: Snapshot
    kept: Memory
    plan: Plan
    entrant: Entrant
    curves: tuple[str, ...]
    shapes: Shapes


class TemporalLearner(NetworkLearner):
    """Its memory also holds every node's `state`, and the `shapes` that it was compiled for."""

    validates_in_turn = False  # true if an epoch needs the last one's validation pass

    def learn(self, memory: Memory | None, task: Task, record: Recorder) -> Learned:
        return self.learn_together([Turn(self, memory, record)], task)[0]

    def learn_together(self, turns: Sequence[Any], task: Task) -> list[Learned]:
        """Trains all seeds as one computation where that pays; each then selects on its own."""
        starts = [learner.start(memory, task, record) for learner, memory, record in turns]
        stackable = seeds.gain_from_stacks() and len(set(map(_layout, starts))) == 1
        learned = []
        for group in [starts] if stackable else [[start] for start in starts]:
            with second_thread() as begin:
                warming = task.index == 0 and begin(self.strategy.warm_up, group[0].model)
                models, shapes = group[0].learner.train(group, task)
                if warming:
                    warming.result()
            for start, model in zip(group, models, strict=True):
                own = {"state": model.state, "shapes": np.array(shapes)}
                key = start.learner.keys(task)[2]
                learned.append(start.learner.finished(model, start.kept, task, key, **own))
        return learned

    def start(self, memory: Memory | None, task: Task, record: Recorder) -> Start:
        init_key, train_key, _ = self.keys(task)
        network = self.network(task.history, self.class_room(memory, task.history))
        state = memory["state"] if memory else np.zeros((0, network.state_width), np.float32)
        model = Snapshot(network, None, state, task.history)
        row = jax.tree.map(lambda column: column[0], next(model.examples(task.fresh[:1])))
        blank, terms = _initial_params(network, init_key, model.class_task, row)
        params, kept = self.restored(memory, blank, network.classes)
        plan, entrant = (
            self.strategy.plan(kept, task),
            Entrant(params, train_key, self.config, record),
        )
        curves = tuple(sorted({"loss", "auxiliary", *terms}))
        model = model._replace(params=params)
        return Start(self, model, kept, plan, entrant, curves, _shapes(memory))

    def batches(self, start: Start, task: Task) -> tuple[Layout, np.ndarray]:
        """One epoch's batches, and the nodes that decide when to stop."""
        config, reach = self.config, reach_of(start.model.network)
        most = 0 if config.score_every_end else most_rows(config.batch_size)
        settings = config.batch_size, reach, bool(config.score_every_end), most
        return training_layout(task, start.plan.trained, *settings), task.validation

    def prepare(self, starts: Sequence[Start], task: Task) -> Workspace:
        replays = [
            workspace.deal_replay(model, task, plan.replayed, plan.targets, host_rng(entrant.key))
            for _, model, _, plan, entrant, *_ in starts
            if plan.targets is not None
        ]
        models, constants = [s.model for s in starts], [s.plan.constants for s in starts]
        return workspace.prepare(
            task, models, starts[0].shapes, *self.batches(starts[0], task), replays, constants
        )

    def train(self, starts: Sequence[Start], task: Task) -> tuple[list[Snapshot], Shapes]:
        space = self.prepare(starts, task)
        heap.trim()
        entrants, loops = [start.entrant for start in starts], self.loops(starts, space)
        params = fit(entrants, *loops, starts[0].curves, task.index, self.validates_in_turn)
        return advanced([start.model for start in starts], space, params), space.shapes

    def loops(self, starts: Sequence[Start], space: Workspace) -> tuple[Any, Any]:
        """An epoch of training, and its validation."""
        network = starts[0].model.network

        def validate(params: PyTree) -> Array:
            return steps.validate(network, space, params, steps.advance(network, space, params))

        return partial(steps.train_epoch, network, self.strategy, space), validate

    def advance(self, memory: Memory, task: Task) -> Memory:
        model = self.snapshot(memory, task.history)
        return memory | {"state": after_period(model, task, _shapes(memory)).state}

    def snapshot(self, memory: Memory, history: History) -> Snapshot:
        network = self.network(history, stored_room(memory))
        return Snapshot(network, memory["params"], memory["state"], history)


def after_period(model: Snapshot, task: Task, shapes: Shapes) -> Snapshot:
    """The model with the states that all of the period's events leave."""
    return advanced(
        [model], workspace.prepare(task, [model], shapes), seeds.to_devices(model.params)
    )[0]


def advanced(models: Sequence[Snapshot], space: Workspace, params: PyTree) -> list[Snapshot]:
    """Each seed's model with these parameters, and their states at the period's end."""

    def updated(model: Snapshot, found: tuple) -> Snapshot:
        params, table = found
        state = pad_rows(model.state, len(model.history.label))
        state[space.members] = table[: len(space.members)]
        return model._replace(params=params, state=state)

    tables = steps.advance(models[0].network, space, params)
    return list(map(updated, models, seeds.unstack((params, tables))))


def _shapes(memory: Memory | None) -> Shapes:
    return Shapes(*map(int, (memory or {}).get("shapes", ())))


def _layout(start: Start) -> tuple:
    """What seeds must have in common to be trained as one stack."""
    plan = start.plan
    constants, targets = map(jax.tree.leaves, (plan.constants, plan.targets))
    shapes = *map(np.shape, constants), *(np.shape(column)[1:] for column in targets)
    structure = jax.tree.structure((plan.constants, plan.targets))
    return start.model.network, start.learner.strategy, structure, shapes, plan.trained.tobytes()


@compiled(static=1, runs="briefly", stored=True)
def _initial_params(
    network: Backbone, key: PRNGKeyArray, class_task: Array, row: Readouts
) -> tuple[PyTree, dict[str, None]]:
    """Also gives the names of the backbone's own curves."""
    output, variables = network.init_with_output(key, *alone(row, class_task), key)
    params = jax.tree.map(jnp.float32, only_params(network, variables))
    return params, dict.fromkeys(output.terms)
