"""A static network with its parameters and one graph, and what it computes there."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from scipy.sparse import csr_array

from otgnet_jax.engine.compiler import compiled
from otgnet_jax.graph.capacity import Capacity, pad_rows
from otgnet_jax.graph.history import History
from otgnet_jax.methods.learner import Scores
from otgnet_jax.models.layers import class_loss, rows
from otgnet_jax.models.neighbourhoods import (
    Lists,
    draw_two_hops,
    fit_nodes,
    neighbour_lists,
    two_hops,
    whole_graph,
)
from otgnet_jax.models.static import StaticBackbone


class Exact(NamedTuple):
    """Some nodes with all of their neighbours."""

    features: Any
    hoods: Any
    class_task: Any
    labels: Any  # per target
    real: Any  # per target; false for padding

    def logits(self, network: StaticBackbone, params: Any) -> Array:
        return _forward(network, params, self.features, self.hoods, self.class_task)[0]


class Drawable(NamedTuple):
    """A graph from which a compiled step draws its own neighbours."""

    features: Any
    lists: Lists
    class_task: Any
    labels: Any  # per node

    def losses(
        self, network: StaticBackbone, params: Any, nodes: Array, key: PRNGKeyArray, noisy: bool
    ) -> Array:
        """Each node's cross-entropy; with dropout if `noisy`."""
        read, hoods = draw_two_hops(self.lists, nodes, network.config.neighbours, key)
        inputs = rows(self.features, read), hoods, self.class_task, key if noisy else None
        output: Any = network.apply({"params": params}, *inputs)
        per_task = network.config.per_task_heads
        return class_loss(output[0], rows(self.labels, nodes), self.class_task, per_task)


class Model(NamedTuple):
    network: StaticBackbone
    params: Any
    history: History
    graph: csr_array
    capacity: Capacity

    def features(self) -> np.ndarray:
        """Padded. Where the data has none, a node's one feature is the log of its degree."""
        features = self.history.features
        if not features.shape[1]:
            features = np.log1p(np.diff(self.graph.indptr), dtype=np.float32)[:, None]
        return pad_rows(features, fit_nodes(self.capacity, self.graph))

    def class_task(self) -> np.ndarray:
        return pad_rows(self.history.class_task, self.network.classes, fill=-1)

    def drawable(self) -> Drawable:
        lists = neighbour_lists(self.graph, self.capacity)
        labels = pad_rows(self.history.label, len(lists.degree))
        return jax.device_put(Drawable(self.features(), lists, self.class_task(), labels))

    def exact(self, nodes: np.ndarray, labels: np.ndarray, name: str) -> Exact:
        """`labels` has one entry per node of the graph; `name` is that of the capacity to use."""
        hoods = two_hops(self.graph, nodes, self.capacity, name)
        room = len(hoods[1].targets)
        targets = pad_rows(labels[nodes], room), np.arange(room) < len(nodes)
        return jax.device_put(Exact(self.features(), hoods, self.class_task(), *targets))

    def read(self, nodes: np.ndarray) -> Scores:
        """From one pass over the whole graph, whose shape does not depend on `nodes`."""
        hoods = (jax.device_put(whole_graph(self.graph, self.capacity)),) * 2
        output = _forward(self.network, self.params, self.features(), hoods, self.class_task())
        logits, embedding = (np.asarray(part)[nodes] for part in output)
        return Scores(logits[:, : len(self.history.class_task)], embedding)


@compiled(static=1)
def _forward(network: StaticBackbone, params: Any, *inputs: Any) -> Any:
    return network.apply({"params": params}, *inputs)
