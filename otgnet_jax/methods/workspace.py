"""A task's arrays for the device. They cover only the nodes that the task reads."""

from typing import Any, NamedTuple

import jax
import numpy as np

from otgnet_jax.graph.batches import (
    Batches,
    fit_shape,
    lay_out,
    readout_batches,
    stream_batches,
    training_batches,
)
from otgnet_jax.graph.capacity import Capacity, pad_rows
from otgnet_jax.graph.history import Task
from otgnet_jax.graph.queries import Reach, readouts
from otgnet_jax.methods.snapshot import Snapshot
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
    def with_rows(table: Any, nodes: np.ndarray, rows: Any, name: str) -> Batches:
        queries = readouts(table, nodes, task.history.time_unit, reach)
        batches, batch = readout_batches(queries, capacity, name)
        rows = lay_out(rows, batch, batches.stack.queries.centre.shape)
        return Batches((batches.stack, rows), batches.count)

    replay = None
    if plan.targets is not None:
        replay = with_rows(task.training.stored, plan.replayed, plan.targets, "replay")
    labels = task.history.val_label[task.validation]
    return stream_work(task, batch_size, reach, capacity)._replace(
        train=training_batches(task, plan.trained, batch_size, reach, capacity),
        replay=replay,
        validation=with_rows(task.history.latest, task.validation, labels, "validation"),
    )


def nodes_read(work: Work, nodes: int) -> np.ndarray:
    read = np.zeros(nodes, bool)

    def mark(index: np.ndarray) -> np.ndarray:
        read[index] = True
        return index

    _map_nodes(mark, work)
    return np.flatnonzero(read)


def fit_table(capacity: Capacity, rows: int) -> int:
    return TABLE_BLOCK * capacity.fit("table_blocks", -(-rows // TABLE_BLOCK), 4)


def to_device(work: Work, model: Snapshot, capacity: Capacity) -> tuple[Workspace, np.ndarray]:
    """Also gives the node that each row of the table stands for."""
    members = nodes_read(work, len(model.state))
    row_of = np.zeros(len(model.state), np.int32)
    row_of[members] = np.arange(len(members))
    table = model.rows(pad_rows(members, fit_table(capacity, len(members))))
    work = _map_nodes(row_of.__getitem__, work)
    return jax.device_put(Workspace(table, np.int32(len(members)), model.class_task, work)), members


def _map_nodes(function: Any, work: Work) -> Work:
    """Applies a function to every array of node numbers."""

    def in_batch(batch: Any) -> Any:
        return batch._replace(nodes=function(batch.nodes))

    def in_pair(pair: Any) -> Any:
        return in_batch(pair[0]), pair[1]

    def in_queries(queries: Any) -> Any:
        hops = tuple(hop._replace(nodes=function(hop.nodes)) for hop in queries.hops)
        return queries._replace(
            centre=function(queries.centre), other=function(queries.other), hops=hops
        )

    parts: list[Any] = [
        batches and batches._replace(stack=inside(batches.stack))
        for batches, inside in zip(work, (in_queries, in_batch, in_pair, in_pair), strict=True)
    ]
    return Work(*parts)
