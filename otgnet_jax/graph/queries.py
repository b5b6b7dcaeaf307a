"""A query is one node to embed, with its neighbours: an end of an event, or a readout."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from otgnet_jax.graph.neighbours import NOBODY, Latest, NeighbourIndex


class Hop(NamedTuple):
    """Neighbours, [queries, n] at the first hop and [queries, n, n] at the second."""

    nodes: Any  # absent slots point at the query's own node
    ages: Any  # float32, in time units
    present: Any


class Queries(NamedTuple):
    """Flat on the host; inside a compiled step, one padded batch of device arrays."""

    centre: Any
    other: Any  # the event's other end; in a readout the node itself
    partner: Any  # offset to the other end's query: +1, -1, or 0 where there is none
    hops: tuple[Hop, ...]
    scored: Any  # adds to the classification loss
    writes: Any  # its update is the one that the batch stores

    def take(self, rows: np.ndarray | slice) -> "Queries":
        return jax.tree.map(lambda column: column[rows], self)

    def mentions(self) -> np.ndarray:
        """Every node that each query reads, [queries, mentions]."""
        columns = [self.centre, self.other, *(hop.nodes for hop in self.hops)]
        return np.concatenate(
            [c.reshape(len(c), int(np.prod(c.shape[1:]))) for c in columns], axis=1
        )

    def renumbered(self, mentions: np.ndarray) -> "Queries":
        """The same queries over other node numbers, laid out as `mentions` gives them."""
        widths = np.cumsum([1, 1, *(np.prod(hop.nodes.shape[1:]) for hop in self.hops)])
        centre, other, *far = np.split(mentions.astype(np.int32), widths[:-1], axis=1)
        hops = (
            hop._replace(nodes=nodes.reshape(hop.nodes.shape))
            for hop, nodes in zip(self.hops, far, strict=True)
        )
        return self._replace(centre=centre[:, 0], other=other[:, 0], hops=tuple(hops))


class Reach(NamedTuple):
    """What a backbone reads for each query."""

    hops: int = 1
    paired: bool = False  # needs the query of the event's other end in the same batch
    stateful: bool = True
    gated: bool = False  # other classes send what takes no gradient; see `graph.windows`
    filtered: bool = False  # nor does the message of an event between two classes


def readouts(table: Latest, nodes: np.ndarray, time_unit: np.ndarray, reach: Reach) -> Queries:
    """Queries on each node's latest neighbours, with ages counted from its last event."""

    def look_up(nodes: np.ndarray, _: Any) -> tuple[Latest, np.ndarray]:
        found = table.take(nodes)
        return found, found.last_time()

    hops = _hops(nodes, None, look_up, time_unit, reach.hops)
    everyone = np.ones(len(nodes), bool)
    return Queries(nodes, nodes, np.zeros(len(nodes), np.int8), hops, everyone, ~everyone)


def walk(
    index: NeighbourIndex, scored: np.ndarray, batch_size: int, time_unit: np.ndarray, reach: Reach
) -> tuple[Queries, np.ndarray]:
    """The ends of a period's events in order, and the batch of each.

    An end that adds no loss (`scored` is a mask over nodes) and whose update is overwritten
    within its batch has no effect, and is left out.
    """
    ends = index.events.ends()
    position = np.arange(len(ends.src))
    batch = position // (2 * batch_size)
    writes = np.zeros(len(position), bool)
    if reach.stateful:
        _, from_end = np.unique((batch * len(scored) + ends.src)[::-1], return_index=True)
        writes[-1 - from_end] = True
    keep = scored[ends.src] | writes
    partner = np.zeros(len(position), np.int8)
    if reach.paired:
        keep = keep | keep[position ^ 1]
        partner = np.where(position % 2, -1, 1).astype(np.int8)
    ends = ends.take(keep)
    hops = _hops(ends.src, ends.time, lambda v, t: (index.before(v, t), t), time_unit, reach.hops)
    queries = Queries(ends.src, ends.dst, partner[keep], hops, scored[ends.src], writes[keep])
    return queries, batch[keep]


def _hop(nodes: np.ndarray, times: np.ndarray, found: Latest, time_unit: np.ndarray) -> Hop:
    present = found.nodes != NOBODY
    ages = np.where(present, (times[..., None] - found.times) / time_unit, 0).astype(np.float32)
    return Hop(np.where(present, found.nodes, nodes[..., None]), ages, present)


def _hops(
    nodes: np.ndarray,
    times: Any,
    look_up: Callable[[np.ndarray, Any], tuple[Latest, np.ndarray]],
    time_unit: np.ndarray,
    count: int,
) -> tuple[Hop, ...]:
    """`look_up` gives the neighbours of nodes at times, and the times to count ages from."""
    hops: list[Hop] = []
    for _ in range(count):
        found, now = look_up(nodes, times)
        if hops:
            found.nodes[~hops[-1].present] = NOBODY
        hops.append(_hop(nodes, now, found, time_unit))
        nodes, times = hops[-1].nodes, found.times
    return tuple(hops)
