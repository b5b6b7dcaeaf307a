"""Two dense layouts of a static graph. A layer written against one works on the other.

Both give a layer's targets their neighbours, and themselves, as [slots, columns]. `weight` is
how many nodes a slot stands for, and zero for an empty one.
"""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from scipy.sparse import csr_array

from otgnet_jax.graph.padding import pad_rows, room
from otgnet_jax.graph.queries import Values
from otgnet_jax.models.speed import rows, uniform

BAND = 8  # slots in a column of `Bands`


class Sample(NamedTuple):
    """A column of drawn neighbours per target, for training.

    The layer's table holds the targets and then each slot's nodes, so that neither the layer
    nor its gradient needs a gather or a scatter.
    """

    weight: Float[Values, "slots columns"]

    def own(self, table: Array) -> Array:
        return table[: self.weight.shape[1]]

    def slots(self, table: Array) -> Array:
        return table.reshape(*self.weight.shape, *table.shape[1:])

    def pool(self, table: Array, weights: Array) -> Array:
        """Per target, the weighted sum of its slots' rows."""
        return _weighted_sum(weights, self.slots(table))

    def spread(self, per_target: Array) -> Array:
        return per_target

    def total(self, per_column: Array) -> Array:
        return per_column

    def peak(self, per_column: Array) -> Array:
        return per_column


@jax.custom_jvp
def _weighted_sum(weights: Array, slots: Array) -> Array:
    """On a CPU, adding slot by slot is several times faster than a reduction."""
    return reduce(jnp.add, (weights[j, ..., None] * slots[j] for j in range(len(slots))))


@_weighted_sum.defjvp
def _(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Here a reduction wins: it transposes to one broadcast, and slices to a pad each."""
    (weights, slots), (d_weights, d_slots) = primals, tangents
    change = (d_weights[..., None] * slots + weights[..., None] * d_slots).sum(0)
    return _weighted_sum(weights, slots), change


class Bands(NamedTuple):
    """Every neighbour, for scoring. A target takes as many columns as its degree needs."""

    weight: Float[Values, "slots columns"]
    neighbours: Int[Values, "slots columns"]  # rows of the layer's table
    owner: Int[Values, " columns"]  # the column's target, in ascending order
    targets: Int[Values, " targets"]  # rows of the layer's table

    def own(self, table: Array) -> Array:
        return rows(table, self.targets)

    def slots(self, table: Array) -> Array:
        return rows(table, self.neighbours)

    def pool(self, table: Array, weights: Array) -> Array:
        # Slot by slot, the gathers fuse with the sum and no row per edge is ever stored.
        terms = (weights[j, ..., None] * rows(table, self.neighbours[j]) for j in range(BAND))
        return self.total(reduce(jnp.add, terms))

    def spread(self, per_target: Array) -> Array:
        return rows(per_target, self.owner)

    def total(self, per_column: Array) -> Array:
        return jax.ops.segment_sum(per_column, self.owner, len(self.targets), True)

    def peak(self, per_column: Array) -> Array:
        return jax.ops.segment_max(per_column, self.owner, len(self.targets), True)


Neighbourhood = Sample | Bands


class Lists(NamedTuple):
    """Each node's neighbours, end to end, padded for the device."""

    start: Int[Values, " nodes"]
    degree: Int[Values, " nodes"]
    neighbours: Int[Values, " entries"]


def neighbour_lists(graph: csr_array) -> Lists:
    nodes = node_room(graph)
    # A node with no neighbour reads the entry after the last.
    neighbours = pad_rows(graph.indices, room(graph.nnz + 1, least=2**18))
    start, degree = pad_rows(graph.indptr[:-1], nodes), pad_rows(np.diff(graph.indptr), nodes)
    return Lists(start, degree, neighbours)


def node_room(graph: csr_array) -> int:
    return room(graph.shape[0], least=2**12)


def draw_two_hops(
    lists: Lists, targets: Array, slots: int, key: PRNGKeyArray
) -> tuple[Array, tuple[Sample, Sample]]:
    """The nodes whose features the first layer reads, and a sample for each layer."""
    inner, second = _draw(lists, targets, slots, key, salt=101)
    outer, first = _draw(lists, inner, slots, key, salt=102)
    return outer, (first, second)


def _draw(
    lists: Lists, targets: Array, slots: int, key: PRNGKeyArray, salt: int
) -> tuple[Array, Sample]:
    """Evenly spaced neighbours from a random start: no repeats, and each is equally likely."""
    degree, slot = rows(lists.degree, targets), jnp.arange(slots)[:, None]
    span = jnp.maximum(degree, slots)
    offset = jnp.minimum((uniform(key, salt, degree.shape) * span).astype(int), span - 1)
    position = (offset + slot * span) // slots
    present = position < degree
    drawn = rows(lists.neighbours, rows(lists.start, targets) + position * present)
    weight = jnp.vstack([jnp.ones(len(targets)), present * span / slots], dtype=jnp.float32)
    return jnp.concatenate([targets, drawn.ravel()]), Sample(weight)


def whole_graph(graph: csr_array) -> Bands:
    """A layer from all nodes to all nodes."""
    return _bands(graph, np.arange(graph.shape[0]))


def two_hops(graph: csr_array, targets: np.ndarray) -> tuple[Bands, Bands]:
    """Two layers from all nodes to `targets`, with no row that those do not read."""
    second = _bands(graph[targets], targets)
    inner = np.unique(second.neighbours)
    row_of = np.zeros(graph.shape[0], np.int32)
    row_of[inner] = np.arange(len(inner))
    second = second._replace(neighbours=row_of[second.neighbours], targets=row_of[second.targets])
    return _bands(graph[inner], inner), second


def _bands(lists: csr_array, targets: np.ndarray) -> Bands:
    size = np.diff(lists.indptr) + 1
    members = np.insert(lists.indices, lists.indptr[:-1], targets)
    columns = -(-size // BAND)
    width, empty = room(columns.sum(), least=2048), columns * BAND - size
    column, slot = np.divmod(np.arange(len(members)) + (empty.cumsum() - empty).repeat(size), BAND)
    weight, neighbours = np.zeros((BAND, width), np.float32), np.zeros((BAND, width), np.int32)
    weight[slot, column], neighbours[slot, column] = 1, members
    owner = np.repeat(np.arange(len(targets), dtype=np.int32), columns)
    targets = pad_rows(targets.astype(np.int32), room(len(targets), least=1024))
    return Bands(weight, neighbours, pad_rows(owner, width, fill=len(targets) - 1), targets)
