"""A static network with its parameters and one graph, and what it computes there."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree
from scipy.sparse import csr_array

from otgnet_jax.engine.compiler import compiled
from otgnet_jax.graph.batches import in_chunks
from otgnet_jax.graph.history import History
from otgnet_jax.graph.padding import pad_rows
from otgnet_jax.graph.queries import Values
from otgnet_jax.graph.state import padded_class_task
from otgnet_jax.models import neighbourhoods
from otgnet_jax.models.backbone import Output
from otgnet_jax.models.layers import class_loss
from otgnet_jax.models.neighbourhoods import Bands, Lists
from otgnet_jax.models.speed import rows, step_key
from otgnet_jax.models.static import StaticBackbone

EXAMPLES = 64  # in one compiled call


class Exact(NamedTuple):
    """Some nodes with all of their neighbours."""

    features: Float[Values, "nodes features"]
    hoods: tuple[Bands, Bands]
    class_task: Int[Values, " classes"]
    labels: Int[Values, " targets"]  # -1 for padding

    def output(self, network: StaticBackbone, params: PyTree) -> Output:
        with jax.default_matmul_precision("highest"):
            return _output(network, params, self.labels, *self[:3])


class Drawable(NamedTuple):
    """A graph from which a compiled step draws its own neighbours."""

    features: Float[Values, "nodes features"]
    lists: Lists
    class_task: Int[Values, " classes"]
    labels: Int[Values, " nodes"]

    def output(
        self, network: StaticBackbone, params: PyTree, nodes: Array, key: PRNGKeyArray, noisy: bool
    ) -> Output:
        read, hoods = neighbourhoods.draw_two_hops(
            self.lists, nodes, network.config.neighbours, key
        )
        inputs = rows(self.features, read), hoods, self.class_task, key if noisy else None
        return _output(network, params, rows(self.labels, nodes), *inputs)


class StaticSnapshot(NamedTuple):
    network: StaticBackbone
    params: PyTree
    history: History
    graph: csr_array

    def features(self) -> np.ndarray:
        """Padded. Where the data has none, a node's one feature is the log of its degree."""
        features = self.history.features
        if not features.shape[1]:
            features = np.log1p(np.diff(self.graph.indptr), dtype=np.float32)[:, None]
        return pad_rows(features, neighbourhoods.node_room(self.graph))

    @property
    def class_task(self) -> np.ndarray:
        return padded_class_task(self.history, self.network.classes)

    @property
    def context(self) -> Drawable:
        lists = neighbourhoods.neighbour_lists(self.graph)
        labels = pad_rows(self.history.label, len(lists.degree))
        return jax.device_put(Drawable(self.features(), lists, self.class_task, labels))

    def examples(self, nodes: np.ndarray) -> Iterator[list[np.ndarray]]:
        yield from in_chunks([nodes.astype(np.int32), np.ones(len(nodes), bool)], EXAMPLES)

    @staticmethod
    def losses(network: StaticBackbone, params: PyTree, graph: Drawable, chunk: Any) -> Array:
        """Each node's cross-entropy on drawn neighbours, without dropout; zero for padding."""
        nodes, real = chunk
        key = step_key(jax.random.key(0), nodes[0])
        output, per_task = (
            graph.output(network, params, nodes, key, False),
            network.config.per_task_heads,
        )
        return real * class_loss(output.logits, output.label, graph.class_task, per_task)

    def exact(self, nodes: np.ndarray, labels: np.ndarray) -> Exact:
        """`labels` has one entry per node of the graph."""
        hoods = neighbourhoods.two_hops(self.graph, nodes)
        own = pad_rows(labels[nodes], len(hoods[1].targets), fill=-1)
        return jax.device_put(Exact(self.features(), hoods, self.class_task, own))

    def read(self, nodes: np.ndarray, training: bool = True) -> Output:
        """From one pass over the whole graph, whose shape does not depend on `nodes`."""
        hood = jax.device_put(neighbourhoods.whole_graph(self.graph))
        labels = pad_rows(self.history.label, len(hood.targets))
        everyone = Exact(self.features(), (hood, hood), self.class_task, labels)
        return jax.tree.map(
            lambda x: np.asarray(x)[nodes], _read(self.network, self.params, everyone)
        )


def _output(network: StaticBackbone, params: PyTree, labels: Values, *inputs: Any) -> Output:
    found: Any = network.apply({"params": params}, *inputs)
    return Output(found[0], found[1], jnp.zeros((len(labels), 0), jnp.float32), labels, {})


@compiled(static=1)
def _read(network: StaticBackbone, params: PyTree, nodes: Exact) -> Output:
    return nodes.output(network, params)
