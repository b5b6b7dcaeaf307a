"""Trains any static backbone with any static strategy."""

from functools import partial
from typing import Any

import jax
import numpy as np
from scipy.sparse import csr_array

from otgnet_jax.config import Config
from otgnet_jax.engine.compiler import compiled
from otgnet_jax.engine.fitting import Rates, Trainee, fit
from otgnet_jax.engine.stopwatch import Stopwatch
from otgnet_jax.graph.capacity import Capacity
from otgnet_jax.graph.history import History, Task
from otgnet_jax.graph.static import Edges, adjacency, no_edges, with_period
from otgnet_jax.learners.temporal import fit_classes
from otgnet_jax.methods.learner import (
    Learned,
    Learner,
    Memory,
    Method,
    Recorder,
    Scores,
    grow_like,
    host_rng,
)
from otgnet_jax.methods.static import steps
from otgnet_jax.methods.static.model import Model
from otgnet_jax.methods.static.strategy import Plan, StaticStrategy
from otgnet_jax.models.neighbourhoods import Sample, neighbour_lists, two_hops, whole_graph
from otgnet_jax.models.static import StaticBackbone

VALIDATION = "static_validation"  # the name of its capacities


class StaticLearner(Learner):
    """Its memory holds `params`, the `edges` of all periods, and the `strategy`'s own memory."""

    def __init__(self, method: Method, config: Config) -> None:
        super().__init__(method, config)
        self.strategy: StaticStrategy = method.strategy(config.static())
        self.rows = steps.batch_rows(config.batch_size)
        self._counted = no_edges()  # `reserve` gets no memory, and sizes depend on earlier periods

    def network(self, classes: int) -> StaticBackbone:
        return self.method.backbone(self.config.static(), classes)

    def reserve(self, task: Task, capacity: Capacity) -> None:
        self._counted = with_period(self._counted, task)
        training, full = _graphs(self._counted, task.history)
        stored = self.config.nodes_per_class * fit_classes(capacity, task.history)
        trained = min(len(task.fresh) + stored, full.shape[0])
        capacity.fit("static_steps", steps.count_steps(trained, self.rows))
        neighbour_lists(training, capacity)
        two_hops(full, task.validation, capacity, VALIDATION)
        whole_graph(full, capacity)
        self.strategy.reserve(training, task, capacity)

    def learn(
        self, memory: Memory | None, task: Task, capacity: Capacity, record: Recorder
    ) -> Learned:
        init_key, train_key, select_key = self.keys(task)
        history, old_edges = task.history, memory["edges"] if memory else no_edges()
        edges = with_period(old_edges, task)
        training, full = _graphs(edges, history)
        network = self.network(fit_classes(capacity, history))
        params = initial_params(network, max(history.features.shape[1], 1), init_key)
        kept = self.strategy.init(params, network.classes)
        if memory:
            params, kept = grow_like((params, kept), (memory["params"], memory["strategy"]))
        model = Model(network, jax.device_get(params), history, training, capacity)

        watch = Stopwatch()
        old_graph = adjacency(old_edges["training"], len(history.label))
        plan = self.strategy.plan(kept, model, old_graph, task, select_key)
        seconds = watch.working()
        model = model._replace(params=self.train(model, full, plan, task, train_key, record))
        watch = Stopwatch()
        kept, notes = self.strategy.end_task(kept, model, task, select_key)
        notes = (plan.notes or {}) | notes | {"select": seconds + watch.working()}

        whole_graph(full, capacity)
        sizes = {name: np.asarray(size) for name, size in capacity.items()}  # for `score`
        return Learned(
            {"params": model.params, "edges": edges, "capacity": sizes, "strategy": kept}, notes
        )

    def train(
        self, model: Model, full: csr_array, plan: Plan, task: Task, key: Any, record: Recorder
    ) -> Any:
        groups = [group for group in plan.groups if len(group.nodes) and group.weight]
        if not groups:
            return model.params
        network, graph, constants = model.network, model.drawable(), jax.device_put(plan.constants)
        held = model._replace(graph=full).exact(task.validation, task.history.val_label, VALIDATION)

        def train_epoch(trainee: Trainee, rates: Rates, key: jax.Array) -> Any:
            epoch = steps.shuffle(groups, self.rows, model.capacity, host_rng(key))
            return steps.train_epoch(
                network, self.strategy, graph, constants, epoch, trainee, rates, key
            )

        validate = partial(steps.validate, network, held)
        params = fit(model.params, train_epoch, validate, self.config, task.index, key, [record])
        return jax.device_get(params)

    def advance(self, memory: Memory, task: Task, capacity: Capacity) -> Memory:
        return memory | {"edges": with_period(memory["edges"], task)}

    def score(self, memory: Memory, history: History, nodes: np.ndarray) -> Scores:
        capacity = Capacity({name: int(size) for name, size in memory["capacity"].items()})
        network = self.network(fit_classes(capacity, history))
        graph = adjacency(memory["edges"]["all"], len(history.label))
        return Model(network, memory["params"], history, graph, capacity).read(nodes)


def _graphs(edges: Edges, history: History) -> tuple[csr_array, csr_array]:
    """For training, and for scoring."""
    nodes = len(history.label)
    return adjacency(edges["training"], nodes), adjacency(edges["all"], nodes)


@compiled(static=2, brief=True)
def initial_params(network: StaticBackbone, features: int, key: jax.Array) -> Any:
    """Shapes are traced on one target with one neighbour at each hop."""
    hoods = Sample(np.ones((2, 2))), Sample(np.ones((2, 1)))
    return network.init(key, np.zeros((4, features)), hoods, np.zeros(network.classes))["params"]
