"""A task's arrays for the device. They cover only the nodes that the task reads."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from otgnet_jax.engine import seeds
from otgnet_jax.engine.snapshot import Snapshot
from otgnet_jax.graph.batches import (
    Batch,
    Batches,
    fit_shape,
    lay_out,
    readout_batches,
    stream_batches,
    training_batches,
)
from otgnet_jax.graph.capacity import Capacity, pad_rows
from otgnet_jax.graph.history import Task, gate_class
from otgnet_jax.graph.queries import Queries, Reach, readouts
from otgnet_jax.graph.windows import with_windows
from otgnet_jax.methods.strategy import Plan
from otgnet_jax.models.backbone import Nodes

TABLE_BLOCK = 512  # the node table is a whole number of these


class Work(NamedTuple):
    """Every batch of a task."""

    stream: Batches  # of Queries that index the node table directly
    train: Batches | None = None  # of Batch
    replay: Batches | None = None  # of (Batch, the strategy's targets)
    validation: Batches | None = None  # of (Batch, labels)


class Workspace(NamedTuple):
    nodes: Nodes  # the node table, with the states of the period's start
    size: Any  # its real rows
    class_task: Any
    work: Work


def stream_work(task: Task, batch_size: int, reach: Reach, capacity: Capacity) -> Work:
    queries, batch = stream_batches(task, batch_size, reach)
    count = batch.max(initial=-1) + 1
    stack = lay_out(queries, batch, fit_shape(batch, count, capacity, "stream"))
    return Work(Batches(stack, np.int32(count)))


def plan_work(task: Task, plan: Plan, batch_size: int, reach: Reach, capacity: Capacity) -> Work:
    history, validation = task.history, task.validation
    held_out = readouts(history.latest, validation, history.time_unit, reach)
    return stream_work(task, batch_size, reach, capacity)._replace(
        train=_training(task, plan, batch_size, reach, capacity),
        replay=_replay(task, plan, reach, capacity),
        validation=_with_rows(held_out, history.val_label[validation], capacity, "validation"),
    )


def plan_for_seeds(
    task: Task, plans: Sequence[Plan], batch_size: int, reach: Reach, capacity: Capacity
) -> list[Work]:
    """One `Work` per seed, all of one shape. What they have in common is the same object."""
    first, *others = plans
    alike = all(np.array_equal(plan.trained, first.trained) for plan in others)
    while True:
        works = [work := plan_work(task, first, batch_size, reach, capacity)]
        shapes = dict(capacity)
        for plan in others:
            train = work.train if alike else _training(task, plan, batch_size, reach, capacity)
            works.append(work._replace(train=train, replay=_replay(task, plan, reach, capacity)))
        if capacity == shapes:  # else a later seed needed more room than the first one got
            return works


def nodes_read(works: Sequence[Work], nodes: int) -> np.ndarray:
    read = np.zeros(nodes, bool)

    def mark(index: np.ndarray) -> np.ndarray:
        read[index] = True
        return index

    _map_nodes(mark, works)
    return np.flatnonzero(read)


def fit_table(capacity: Capacity, rows: int) -> int:
    return TABLE_BLOCK * capacity.fit("table_blocks", -(-rows // TABLE_BLOCK), 4, longest_step=64)


def to_device(
    works: Sequence[Work], models: Sequence[Snapshot], capacity: Capacity
) -> tuple[Workspace, np.ndarray]:
    """One workspace for all seeds. Also gives the node that each row of the table stands for."""
    model = models[0]
    members = nodes_read(works, len(model.history.label))
    row_of = np.zeros(len(model.history.label), np.int32)
    row_of[members] = np.arange(len(members))
    padded = pad_rows(members, fit_table(capacity, len(members)))
    table = model.rows(padded)
    table = table._replace(
        state=seeds.stack([table.state, *(each.states(padded) for each in models[1:])])
    )

    def joined(parts: tuple) -> Any:
        shared = all(part is parts[0] for part in parts)
        own = parts[:1] if shared else parts
        return seeds.stack(_map_nodes(row_of.__getitem__, own))

    parts = map(joined, zip(*works, strict=True))
    space = Workspace(table, np.int32(len(members)), model.class_task, Work(*parts))
    return seeds.to_devices(space), members


def _training(task: Task, plan: Plan, batch_size: int, reach: Reach, capacity: Capacity) -> Batches:
    train = training_batches(task, plan.trained, batch_size, reach, capacity)
    if not reach.gated:
        return train
    gate = gate_class(task.history.label, task.history.guess)
    return train._replace(stack=with_windows(train.stack, gate, reach.filtered, capacity))


def _replay(task: Task, plan: Plan, reach: Reach, capacity: Capacity) -> Batches | None:
    if plan.targets is None:
        return None
    queries = readouts(task.training.stored, plan.replayed, task.history.time_unit, reach)
    return _with_rows(queries, plan.targets, capacity, "replay")


def _with_rows(queries: Queries, rows: Any, capacity: Capacity, name: str) -> Batches:
    batches, batch = readout_batches(queries, capacity, name)
    rows = lay_out(rows, batch, batches.stack.queries.centre.shape)
    return Batches((batches.stack, rows), batches.count)


def _map_nodes(function: Callable, tree: Any) -> Any:
    """Applies a function to every array of node numbers. A `Batch`'s own queries hold none."""

    def inside(part: Any) -> Any:
        if isinstance(part, Batch):
            return part._replace(nodes=function(part.nodes))
        if isinstance(part, Queries):
            hops = tuple(hop._replace(nodes=function(hop.nodes)) for hop in part.hops)
            return part._replace(
                centre=function(part.centre), other=function(part.other), hops=hops
            )
        return part

    return jax.tree.map(inside, tree, is_leaf=lambda part: isinstance(part, Batch | Queries))
