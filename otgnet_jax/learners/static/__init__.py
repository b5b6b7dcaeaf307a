"""Trains any static backbone with a strategy."""

from functools import partial

import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from otgnet_jax.engine.compiler import compiled
from otgnet_jax.engine.fitting import Entrant, Rates, Trainee, fit
from otgnet_jax.engine.static_snapshot import StaticSnapshot
from otgnet_jax.graph.history import History, Task
from otgnet_jax.graph.static import adjacency, no_edges, with_period
from otgnet_jax.learners.network import NetworkLearner, only_params, stored_room
from otgnet_jax.learners.static import steps
from otgnet_jax.methods.learner import Learned, Memory, Recorder, host_rng
from otgnet_jax.methods.strategy import Plan
from otgnet_jax.models.neighbourhoods import Sample
from otgnet_jax.models.static import StaticBackbone


class StaticLearner(NetworkLearner):
    """Its memory also holds the `edges` of all periods."""

    def learn(self, memory: Memory | None, task: Task, record: Recorder) -> Learned:
        init_key, train_key, select_key = self.keys(task)
        history, edges = task.history, with_period(memory["edges"] if memory else no_edges(), task)
        network = self.network(history, self.class_room(memory, history))
        blank = initial_params(network, max(history.features.shape[1], 1), init_key)
        params, kept = self.restored(memory, blank, network.classes)
        model = StaticSnapshot(
            network, params, history, adjacency(edges["training"], len(history.label))
        )
        plan = self.strategy.plan(kept, task)
        if len(plan.trained):
            whole = model._replace(graph=adjacency(edges["all"], len(history.label)))
            entrant = Entrant(params, train_key, self.config, record)
            model = model._replace(params=self.train(model, whole, plan, task, entrant))
        return self.finished(model, kept, task, select_key, edges=edges)

    def train(
        self, model: StaticSnapshot, whole: StaticSnapshot, plan: Plan, task: Task, entrant: Entrant
    ) -> PyTree:
        """`whole` has the edges of validation and test nodes too."""
        network, rng = model.network, host_rng(entrant.key)
        fixed = model.context, jax.device_put(plan.constants)

        def train_epoch(trainee: Trainee, rates: Rates) -> Trainee:
            for draw in steps.shuffle(plan, self.config.batch_size, rng):
                trainee = steps.train_step(network, self.strategy, trainee, draw, *fixed, rates)
            return trainee

        held_out = whole.exact(task.validation, task.history.val_label)
        validate = partial(steps.validate, network, held_out)
        return jax.device_get(fit([entrant], train_epoch, validate, ("loss",), task.index))

    def advance(self, memory: Memory, task: Task) -> Memory:
        return memory | {"edges": with_period(memory["edges"], task)}

    def snapshot(self, memory: Memory, history: History) -> StaticSnapshot:
        graph = adjacency(memory["edges"]["all"], len(history.label))
        network = self.network(history, stored_room(memory))
        return StaticSnapshot(network, memory["params"], history, graph)


@compiled(static=2, runs="briefly")
def initial_params(network: StaticBackbone, features: int, key: PRNGKeyArray) -> PyTree:
    """Shapes are traced on one target with one neighbour at each hop."""
    hoods = Sample(np.ones((2, 2), "f4")), Sample(np.ones((2, 1), "f4"))
    inputs = np.zeros((4, features), "f4"), hoods, np.zeros(network.classes, "i4")
    return only_params(network, network.init(key, *inputs))
