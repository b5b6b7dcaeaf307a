"""Orders each batch's nodes so that OTGNet's costliest layers need only a slice of them.

The gradient of x matters for a node only if it is the centre, or a neighbour of the centre's class,
in a query whose message is not filtered. E(x) matters only for a neighbour of another class. Each
holds for about half of a batch's nodes.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from otgnet_jax.graph.batches import Batch, Windows
from otgnet_jax.graph.capacity import Capacity
from otgnet_jax.graph.queries import Queries


def same_class(one: Any, two: Any) -> Any:
    """Compares what the gate sees of two nodes. A node without a class matches nobody."""
    return (one == two) & (one >= 0)


def unfiltered(queries: Queries, class_of: Callable[[Any], Any]) -> Any:
    """True where a query's two ends are one node or of one class, so its message skips E."""
    centre, other = queries.centre, queries.other
    return same_class(class_of(centre), class_of(other)) | (centre == other)


def with_windows(stack: Batch, gate: np.ndarray, filtered: bool, capacity: Capacity) -> Batch:
    """Renumbers a stack of training batches. `gate` has the class of each node of the graph."""
    queries, (hop,) = stack.queries, stack.queries.hops

    def look_up(table: np.ndarray, index: np.ndarray) -> np.ndarray:
        flat = index.reshape(len(index), -1)
        return np.take_along_axis(table, flat, axis=1).reshape(index.shape)

    def marked(index: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        marks = np.zeros(stack.nodes.shape, bool)
        marks[np.nonzero(chosen)[0], index[chosen]] = True
        return marks

    classes = gate[stack.nodes]
    own = look_up(classes, queries.centre)
    alike = same_class(own[..., None], look_up(classes, hop.nodes))
    trained = hop.present.any(-1)
    if filtered:
        trained &= unfiltered(queries, partial(look_up, classes))
    learned = marked(queries.centre, trained)
    learned |= marked(hop.nodes, hop.present & alike & trained[..., None])
    crossing = marked(hop.nodes, hop.present & ~alike)

    # Learned alone, both, crossing alone, neither: so each set is one run, and padding stays last.
    order = np.argsort(np.where(learned, crossing, 3 - crossing).astype(np.int8), kind="stable")
    place = np.argsort(order).astype(np.int32)
    sizes = (
        min(capacity.fit(f"train_{name}", marks.sum(-1).max(), 32), order.shape[1])
        for name, marks in (("learned", learned), ("crossing", crossing))
    )
    queries = queries._replace(
        centre=look_up(place, queries.centre),
        other=look_up(place, queries.other),
        hops=(hop._replace(nodes=look_up(place, hop.nodes)),),
    )
    first_crossing = (learned & ~crossing).sum(-1, dtype=np.int32)
    return Batch(look_up(stack.nodes, order), stack.size, queries, Windows(first_crossing, *sizes))
