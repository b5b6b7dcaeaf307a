"""A graph as a stream of batches, for a training loop of your own. `otg.run` is built on these."""

from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import PyTree

from otgnet_jax.config import Config
from otgnet_jax.data.graph import TemporalGraph
from otgnet_jax.engine.shapes import Shapes
from otgnet_jax.engine.snapshot import Snapshot
from otgnet_jax.engine.steps import update_of
from otgnet_jax.graph.batches import Batch, Layout, training_layout, unstacked
from otgnet_jax.graph.history import Task, open_task
from otgnet_jax.graph.padding import room
from otgnet_jax.graph.queries import Reach
from otgnet_jax.graph.queries import readouts as readout_queries
from otgnet_jax.graph.state import GraphState, Nodes, padded_class_task
from otgnet_jax.learners.temporal import after_period
from otgnet_jax.models.backbone import Backbone, Output, reach_of
from otgnet_jax.runs.catalogue import arrivals, schedule_for


def tasks(graph: TemporalGraph, config: Config | None = None) -> Iterator[Task]:
    """The graph's periods in order, split and cut as a run with this config does."""
    config, history = config or Config(), None
    for index, (_, period) in enumerate(arrivals(graph, schedule_for(graph, config))):
        task = open_task(index, history, period, config.neighbours)
        history = task.history
        yield task


def start(model: Backbone, task: Task, previous: Snapshot | None = None) -> GraphState:
    """The graph at the task's start, with the node states that the `previous` task ended with."""
    history = task.history
    if len(history.class_task) > model.classes:
        raise ValueError(f"The task has {len(history.class_task)} classes; raise `classes`.")
    nodes = Nodes.of(history, _states(model, previous), np.arange(len(history.label)))
    edges = history.edge_features if _reach(model, task).edges else None
    return jax.device_put(GraphState(nodes, padded_class_task(history, model.classes), edges))


def batches(model: Backbone, task: Task) -> list[Batch]:
    """One epoch's training events in time order, in batches of one shape."""
    size, every_end = model.config.batch_size, bool(model.config.score_every_end)
    return _padded(training_layout(task, task.fresh, size, _reach(model, task), every_end))


def readouts(model: Backbone, task: Task, nodes: np.ndarray) -> Batch:
    """A batch that reads `nodes` out as replay does. Its first rows are theirs, in order."""
    nodes, unit = np.ravel(nodes), task.history.time_unit
    queries = readout_queries(task.training.stored, nodes, unit, _reach(model, task))
    return _padded(Layout.of(queries, np.zeros(len(nodes), int), 1))[0]


def update(graph: GraphState, batch: Batch, output: Output) -> GraphState:
    """The graph after a batch: each node keeps the state from its last event in it."""
    states = output.state[: len(batch.queries.centre)]
    return graph.with_state(update_of(batch, states).applied_to(graph.nodes.state))


def finish(
    model: Backbone, params: PyTree, task: Task, previous: Snapshot | None = None
) -> Snapshot:
    """The model after all of the period's events, those of validation and test nodes too."""
    before = Snapshot(model, params.get("params", params), _states(model, previous), task.history)
    return after_period(before, task, Shapes())


def _states(model: Backbone, previous: Snapshot | None) -> np.ndarray:
    return previous.state if previous else np.zeros((0, model.state_width), np.float32)


def _reach(model: Backbone, task: Task) -> Reach:
    if model.reads_edges and model.edge_width != (width := task.history.edge_features.shape[1]):
        raise ValueError(f"The events have {width} features; give the model edge_width={width}.")
    return reach_of(model)


def _padded(layout: Layout) -> list[Batch]:
    rows, nodes = (room(size, steps_per_doubling=4) for size in layout.most())
    return jax.device_put(unstacked(layout.stacked(rows, nodes)))
