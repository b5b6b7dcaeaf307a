"""Queries laid out in fixed shapes, with each distinct node of a batch listed once."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from otgnet_jax.graph.capacity import Capacity
from otgnet_jax.graph.history import Task
from otgnet_jax.graph.queries import Queries, Reach, readouts, walk

# Rows and distinct nodes of one batch of readouts. Three rows in a row never part: a triad.
READOUT_ROWS = 192
READOUT_NODES = 640
GROUP = 3


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Windows:
    """Two slices of a batch's nodes; see `graph.windows`."""

    first_crossing: Any
    learned: int = field(metadata={"static": True})  # rows from the start
    crossing: int = field(metadata={"static": True})  # rows from `first_crossing`


class Batch(NamedTuple):
    """Padding is all zeros, so it is neither `scored` nor written."""

    nodes: Any  # [distinct nodes] rows of the node table; the queries index this list
    size: Any  # how many of `nodes` are real
    queries: Queries
    windows: Windows | None = None


class Batches(NamedTuple):
    """Batches along a leading axis, of which the first `count` are real."""

    stack: Any
    count: Any

    def at(self, index: Any) -> Any:
        return jax.tree.map(lambda column: column[index], self.stack)


def lay_out(rows: Any, batch: np.ndarray, shape: tuple[int, int]) -> Any:
    """Puts each row of a pytree into the next free slot of its batch. `batch` is sorted."""
    slot = np.arange(len(batch)) - np.searchsorted(batch, batch)

    def place(column: np.ndarray) -> np.ndarray:
        placed = np.zeros((*shape, *column.shape[1:]), jax.dtypes.canonicalize_dtype(column.dtype))
        placed[batch, slot] = column
        return placed

    return jax.tree.map(place, rows)


def training_batches(
    task: Task, trained: np.ndarray, batch_size: int, reach: Reach, capacity: Capacity
) -> Batches:
    """One epoch: the training events, and a readout for each trained node that has none."""
    unit, index = task.history.time_unit, task.training
    scored = np.zeros(len(task.history.label), bool)
    scored[trained] = True
    ends, batch = walk(index, scored, batch_size, unit, reach)
    scored[ends.centre] = False
    eventless = np.flatnonzero(scored)
    count = -(-max(len(index.events.time), len(eventless)) // batch_size)
    batch = np.append(batch, emptiest(np.bincount(batch, minlength=count), len(eventless)))
    queries = jax.tree.map(
        lambda *parts: np.concatenate(parts), ends, readouts(index.stored, eventless, unit, reach)
    )
    order = np.argsort(batch, kind="stable")
    return _share_nodes(queries.take(order), batch[order], count, capacity, "train")


def stream_batches(task: Task, batch_size: int, reach: Reach) -> tuple[Queries, np.ndarray]:
    """The state updates of all the period's events, and the batch of each."""
    nobody = np.zeros(len(task.history.label), bool)
    return walk(task.stream, nobody, batch_size, task.history.time_unit, reach)


def fit_shape(batch: np.ndarray, count: int, capacity: Capacity, name: str) -> tuple[int, int]:
    return (
        capacity.fit(f"{name}_batches", count, longest_step=256),
        capacity.fit(f"{name}_rows", np.bincount(batch, minlength=1).max(), 32),
    )


def readout_batches(queries: Queries, capacity: Capacity, name: str) -> tuple[Batches, np.ndarray]:
    """Packs readouts, in order, into batches of one fixed shape. Also gives each row's batch."""
    mentions = queries.mentions()
    room = readout_room(mentions.shape[1])
    batch = np.zeros(len(mentions), np.int64)
    start = count = 0
    while start < len(mentions):
        window = mentions[start : start + READOUT_ROWS]
        first_mentions = np.sort(np.unique(window, return_index=True)[1])
        rows = len(window)
        if len(first_mentions) > room:
            rows = first_mentions[room] // window.shape[1] // GROUP * GROUP
        batch[start : start + rows] = count
        start, count = start + rows, count + 1
    capacity.update({f"{name}_rows": READOUT_ROWS, f"{name}_nodes": room})
    return _share_nodes(queries, batch, count, capacity, name), batch


def most_readout_batches(rows: int, mentions: int) -> int:
    """How many batches `rows` readouts take if they share no node."""
    return -(-rows // min(readout_room(mentions) // mentions // GROUP * GROUP, READOUT_ROWS))


def readout_room(mentions: int) -> int:
    """Distinct nodes in a batch of readouts that each read `mentions` nodes."""
    return READOUT_NODES * -(-mentions // 8)


def emptiest(sizes: np.ndarray, extra: int) -> np.ndarray:
    """A batch for each of `extra` more rows, as if each in turn joined the emptiest.

    That keeps the largest batch small, and no row alone, where it would outweigh all others.
    """
    level = max(sizes.max(initial=0), -(-(sizes.sum() + extra) // max(len(sizes), 1)))
    _, batch = np.nonzero(np.arange(level)[:, None] >= sizes)
    return batch[:extra]


def _share_nodes(
    queries: Queries, batch: np.ndarray, count: int, capacity: Capacity, name: str
) -> Batches:
    mentions = queries.mentions()
    span = int(mentions.max(initial=0)) + 1
    keys, inverse = np.unique(batch[:, None] * span + mentions, return_inverse=True)
    owner, nodes = np.divmod(keys, span)
    local = inverse.reshape(mentions.shape) - np.searchsorted(owner, batch)[:, None]
    shape = fit_shape(batch, count, capacity, name)
    sizes = np.bincount(owner, minlength=shape[0]).astype(np.int32)
    room = capacity.fit(f"{name}_nodes", sizes.max(), 32)
    stack = Batch(
        lay_out(nodes, owner, (shape[0], room)),
        sizes,
        lay_out(queries.renumbered(local), batch, shape),
    )
    return Batches(stack, np.int32(count))
