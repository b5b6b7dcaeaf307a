"""Queries laid out in batches of one shape, with each distinct node of a batch listed once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from otgnet_jax.graph.history import Task
from otgnet_jax.graph.padding import pad_rows, ranks_within
from otgnet_jax.graph.queries import Queries, Reach, Values, readouts, walk


class Batch(NamedTuple):
    """Padding is all zeros, so it is neither `scored` nor written."""

    nodes: Int[Values, " distinct"]  # rows of the node table; the queries index this list
    size: Int[Values, ""]  # how many of `nodes` are real
    queries: Queries

    def followed_by(self, more: "Batch") -> "Batch":
        """One batch of both, in which this one's nodes and queries keep their places."""
        shifted = more.queries.map_nodes(lambda nodes: nodes + len(self.nodes))
        queries = jax.tree.map(lambda *parts: jnp.concatenate(parts), self.queries, shifted)
        return Batch(jnp.concatenate([self.nodes, more.nodes]), self.size, queries)


class Layout(NamedTuple):
    """Queries dealt to batches, before any shape is chosen."""

    queries: Queries  # over each batch's own list of nodes
    batch: np.ndarray  # of each query, sorted
    nodes: np.ndarray  # all of those lists, end to end
    owner: np.ndarray  # the batch of each of `nodes`
    batches: int

    @classmethod
    def of(cls, queries: Queries, batch: np.ndarray, batches: int) -> "Layout":
        mentions = queries.mentions()
        span = int(mentions.max(initial=0)) + 1
        keys, inverse = np.unique(batch[:, None] * span + mentions, return_inverse=True)
        owner, nodes = np.divmod(keys, span)
        first = np.searchsorted(owner, np.arange(batches))
        local = inverse.reshape(mentions.shape) - first[batch, None]
        return cls(queries.renumbered(local), batch, nodes, owner, batches)

    @classmethod
    def in_order(cls, queries: Queries, rows: int) -> "Layout":
        count = len(queries.centre)
        return cls.of(queries, np.arange(count) // rows, -(-count // rows))

    def most(self) -> tuple[int, int]:
        """The most queries, and the most nodes, of any batch."""
        return most_per_batch(self.batch), most_per_batch(self.owner)

    def stacked(self, rows: int, nodes: int, row_of: Callable = lambda nodes: nodes) -> Batch:
        """All batches along a leading axis. `row_of` gives a node's row in the node table."""
        return Batch(
            lay_out(row_of(self.nodes), self.owner, (self.batches, nodes)),
            np.bincount(self.owner, minlength=self.batches).astype(np.int32),
            lay_out(self.queries, self.batch, (self.batches, rows)),
        )


def most_per_batch(batch: np.ndarray) -> int:
    return int(np.bincount(batch, minlength=1).max())


def lay_out(rows: Any, batch: np.ndarray, shape: tuple[int, int]) -> Any:
    """Puts each row of a pytree into the next free slot of its batch. `batch` is sorted."""
    slot = ranks_within(batch)

    def place(column: np.ndarray) -> np.ndarray:
        narrow = f"{column.dtype.kind}4" if column.itemsize > 4 else column.dtype
        placed = np.zeros((*shape, *column.shape[1:]), narrow)
        placed[batch, slot] = column
        return placed

    return jax.tree.map(place, rows)


def unstacked(stack: Any) -> list[Any]:
    leaves, structure = jax.tree.flatten(stack)
    return [jax.tree.unflatten(structure, parts) for parts in zip(*leaves, strict=True)]


def in_chunks(tree: Any, rows: int) -> list[Any]:
    """A pytree's rows, `rows` at a time. The last chunk is padded with zeros."""
    count = -(-len(jax.tree.leaves(tree)[0]) // rows)
    padded = jax.tree.map(lambda column: pad_rows(column, count * rows), tree)
    return unstacked(jax.tree.map(lambda x: x.reshape(count, rows, *x.shape[1:]), padded))


def training_layout(
    task: Task, trained: np.ndarray, batch_size: int, reach: Reach, every_end: bool, most: int = 0
) -> Layout:
    """One epoch: the training events, and a readout for each trained node that has none.

    Given `most`, a batch with more rows than that takes several steps.
    """
    unit, index = task.history.time_unit, task.training
    scored = np.zeros(len(task.history.label), bool)
    scored[trained] = True
    ends, batch = walk(index, scored, batch_size, unit, reach, every_end)
    scored[ends.centre] = False
    eventless = np.flatnonzero(scored)
    count = -(-max(len(index.events.time), len(eventless)) // batch_size)
    batch = np.append(batch, emptiest(np.bincount(batch, minlength=count), len(eventless)))
    queries = jax.tree.map(
        lambda *parts: np.concatenate(parts), ends, readouts(index.stored, eventless, unit, reach)
    )
    order = np.argsort(batch, kind="stable")
    batch = split(batch[order], most) if most else batch[order]
    return Layout.of(queries.take(order), batch, max(count, int(batch.max(initial=-1)) + 1))


def split(batch: np.ndarray, most: int) -> np.ndarray:
    """Each row's step. A batch's steps are equal, and an event's two ends stay together."""
    pairs = (np.bincount(batch) + 1) // 2
    steps = np.maximum(-(-2 * pairs // most), 1)
    pair = ranks_within(batch) // 2
    return (steps.cumsum() - steps)[batch] + pair * steps[batch] // pairs[batch]


def emptiest(sizes: np.ndarray, extra: int) -> np.ndarray:
    """A batch for each of `extra` more rows, as if each in turn joined the emptiest.

    That keeps the largest batch small, and no row alone, where it would outweigh all others.
    """
    level = max(sizes.max(initial=0), -(-(sizes.sum() + extra) // max(len(sizes), 1)))
    _, batch = np.nonzero(np.arange(level)[:, None] >= sizes)
    return batch[:extra]
