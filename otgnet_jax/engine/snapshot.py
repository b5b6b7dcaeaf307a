"""A network with its parameters and node states at one moment, and readouts from it."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PyTree

from otgnet_jax.engine.compiler import compiled
from otgnet_jax.engine.seeds import to_devices
from otgnet_jax.graph.batches import Batch
from otgnet_jax.graph.history import History
from otgnet_jax.graph.padding import pad_rows
from otgnet_jax.graph.queries import Queries, Values, readouts
from otgnet_jax.graph.state import GraphState, Nodes, padded_class_task, states_of
from otgnet_jax.models.backbone import Backbone, Output, reach_of
from otgnet_jax.models.layers import class_loss

EXAMPLES = 512  # in one compiled call


class Readouts(NamedTuple):
    """One row per node, with all that it reads, so that rows are independent examples."""

    nodes: Nodes  # [rows, mentions]
    queries: Queries  # each over its own row of `nodes`
    label: Int[Values, " rows"]  # -1 for padding


class Snapshot(NamedTuple):
    network: Backbone
    params: PyTree
    state: np.ndarray  # [nodes, state width]; nodes that have only just arrived have no row
    history: History

    @property
    def class_task(self) -> np.ndarray:
        return padded_class_task(self.history, self.network.classes)

    @property
    def context(self) -> np.ndarray:
        """What `losses` needs besides the examples."""
        return self.class_task

    def states(self, nodes: np.ndarray) -> np.ndarray:
        return states_of(self.state, nodes)

    def examples(
        self, nodes: np.ndarray, training: bool = True, labels: np.ndarray | None = None
    ) -> Iterator[Readouts]:
        """Readouts of `nodes`, in order, in at least one chunk of a fixed shape.

        With `training`, neighbours come from training events alone. `labels` has one entry per
        node of the graph, and defaults to the training labels.
        """
        history, reach = self.history, reach_of(self.network)
        labels = history.label if labels is None else labels
        table = history.latest_training if training else history.latest
        for start in range(0, max(len(nodes), 1), EXAMPLES):
            own = nodes[start : start + EXAMPLES]
            queries = readouts(table, pad_rows(own, EXAMPLES), history.time_unit, reach)
            mentions = queries.mentions()  # of which the first two are the node itself
            queries = queries.renumbered((np.indices(mentions.shape)[1] - 1).clip(0))
            yield Readouts(
                Nodes.of(history, self.state, mentions[:, 1:]),
                queries.map_edges(history.edge_features.__getitem__),
                pad_rows(labels[own].astype(np.int32), EXAMPLES, fill=-1),
            )

    def read(self, nodes: np.ndarray, training: bool = True) -> Output:
        read = partial(_read, self.network, *to_devices((self.params, self.class_task)))
        parts = [Output(*jax.device_get(read(chunk))) for chunk in self.examples(nodes, training)]
        return jax.tree.map(lambda *columns: np.concatenate(columns)[: len(nodes)], *parts)

    @staticmethod
    def losses(network: Backbone, params: PyTree, class_task: Array, rows: Readouts) -> Array:
        """Each readout's cross-entropy, without dropout; zero for padding."""
        logits = forward(network, params, class_task, rows).logits
        return class_loss(logits, rows.label, class_task, network.config.per_task_heads)


def alone(row: Readouts, class_task: Values) -> tuple[GraphState, Batch]:
    """One example as a graph and a batch of its own."""
    count, queries = len(row.nodes.label), jax.tree.map(lambda x: x[None], row.queries)
    batch = Batch(jnp.arange(count, dtype=jnp.int32), jnp.int32(count), queries)
    return GraphState(row.nodes, class_task), batch


@partial(jax.jit, static_argnums=0)  # so that all who differentiate it share one trace
def forward(network: Backbone, params: PyTree, class_task: Array, rows: Readouts) -> Output:
    def one(row: Readouts) -> Output:
        output = network.apply({"params": params}, *alone(row, class_task))
        return jax.tree.map(lambda column: column[0], output)

    # An accelerator's default keeps about three digits.
    with jax.default_matmul_precision("highest"):
        return jax.vmap(one)(rows)


@compiled(static=1, runs="seldom", stored=True)
def _read(network: Backbone, params: PyTree, class_task: Array, rows: Readouts) -> tuple:
    return tuple(forward(network, params, class_task, rows))
