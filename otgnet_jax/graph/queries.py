"""A query is one node to embed, with its neighbours: an end of an event, or a readout."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped

from otgnet_jax.graph.neighbours import NOBODY, Latest, NeighbourIndex

# Arrays are on the host while batches are planned, then on the device. mypy cannot follow that, so
# a test checks these annotations as the code runs.
if TYPE_CHECKING:
    Values = Any
else:
    Values = np.ndarray | Array


class Hop(NamedTuple):
    """Neighbours, [queries, n] at the first hop and [queries, n, n] at the second."""

    nodes: Int[Values, "queries *slots"]  # absent slots point at the query's own node
    ages: Float[Values, "queries *slots"]  # in time units
    present: Bool[Values, "queries *slots"]
    # The linking event's number, which a backbone finds replaced by that event's features.
    edges: Shaped[Values, "queries ..."] | None = None


class Queries(NamedTuple):
    """Flat on the host; inside a compiled step, one padded batch."""

    centre: Int[Values, " queries"]
    other: Int[Values, " queries"]  # the event's other end; in a readout the node itself
    partner: Int[Values, " queries"]  # offset to the other end's query: +1, -1, or 0 for none
    hops: tuple[Hop, ...]
    scored: Bool[Values, " queries"]  # adds to the classification loss
    writes: Bool[Values, " queries"]  # its update is the one that the batch stores
    edge: Shaped[Values, "queries ..."] | None = None  # the query's own event, as in `Hop.edges`

    def take(self, rows: np.ndarray | slice) -> "Queries":
        return jax.tree.map(lambda column: column[rows], self)

    def map_nodes(self, function: Callable) -> "Queries":
        hops = tuple(hop._replace(nodes=function(hop.nodes)) for hop in self.hops)
        return self._replace(centre=function(self.centre), other=function(self.other), hops=hops)

    def map_edges(self, function: Callable) -> "Queries":
        if self.edge is None:
            return self
        hops = tuple(hop._replace(edges=function(hop.edges)) for hop in self.hops)
        return self._replace(edge=function(self.edge), hops=hops)

    def mentions(self) -> np.ndarray:
        """Every node that each query reads, [queries, mentions]."""
        columns = [self.centre, self.other, *(hop.nodes for hop in self.hops)]
        return np.hstack([c.reshape(len(c), int(np.prod(c.shape[1:]))) for c in columns])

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
    edges: bool = False  # reads the events' features


def readouts(table: Latest, nodes: np.ndarray, time_unit: np.ndarray, reach: Reach) -> Queries:
    """Queries on each node's latest neighbours, with ages counted from its last event."""

    def look_up(nodes: np.ndarray, _: np.ndarray) -> tuple[Latest, np.ndarray]:
        found = table.take(nodes)
        return found, found.last_time()

    nodes, everyone = nodes.astype(np.int32), np.ones(len(nodes), bool)
    hops = _hops(nodes, nodes, look_up, time_unit, reach)
    edge = np.zeros_like(nodes) if reach.edges else None
    return Queries(nodes, nodes, np.zeros(len(nodes), np.int8), hops, everyone, ~everyone, edge)


def walk(
    index: NeighbourIndex,
    scored: np.ndarray,
    batch_size: int,
    time_unit: np.ndarray,
    reach: Reach,
    every_end: bool = False,
) -> tuple[Queries, np.ndarray]:
    """The ends of a period's events in order, and the batch of each.

    `scored` is a mask over nodes. Such a node adds a loss at its last end in each batch, or at
    `every_end`. An end that adds no loss and whose update is overwritten is left out.
    """
    ends = index.events.ends()
    position = np.arange(len(ends.src))
    batch = position // (2 * batch_size)
    last = np.zeros(len(position), bool)
    last[-1 - np.unique((batch * len(scored) + ends.src)[::-1], return_index=True)[1]] = True
    scored, writes = scored[ends.src] & (last | every_end), last & reach.stateful
    keep = scored | writes
    partner = np.zeros(len(position), np.int8)
    if reach.paired:
        keep = keep | keep[position ^ 1]
        partner = np.where(position % 2, -1, 1).astype(np.int8)
    ends = ends.take(keep)
    hops = _hops(ends.src, ends.time, lambda v, t: (index.before(v, t), t), time_unit, reach)
    edge = index.numbers[position[keep] // 2] if reach.edges else None
    queries = Queries(ends.src, ends.dst, partner[keep], hops, scored[keep], writes[keep], edge)
    return queries, batch[keep]


def _hops(
    nodes: np.ndarray,
    times: np.ndarray,
    look_up: Callable[[np.ndarray, np.ndarray], tuple[Latest, np.ndarray]],
    time_unit: np.ndarray,
    reach: Reach,
) -> tuple[Hop, ...]:
    """`look_up` gives the neighbours of nodes at times, and the times to count ages from."""
    hops: list[Hop] = []
    asked = np.ones(len(nodes), bool)
    for _ in range(reach.hops):
        found, now = look_up(nodes, times)
        asked = asked[..., None] & (found.nodes != NOBODY)
        ages = np.where(asked, (now[..., None] - found.times) / time_unit, 0).astype(np.float32)
        nodes, times = np.where(asked, found.nodes, nodes[..., None]), found.times
        hops.append(Hop(nodes, ages, asked, found.events if reach.edges else None))
    return tuple(hops)
