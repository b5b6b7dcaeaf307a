"""A network with its parameters and node states at one moment, and readouts from it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from otgnet_jax.engine.compiler import compiled
from otgnet_jax.graph.batches import Batch, readout_batches
from otgnet_jax.graph.capacity import Capacity, pad_rows
from otgnet_jax.graph.history import History
from otgnet_jax.graph.queries import readouts
from otgnet_jax.models.backbone import Backbone, Nodes, Output


class Readouts(NamedTuple):
    """One batch with all that it reads."""

    nodes: Nodes
    batch: Batch
    labels: Any  # per row


class Snapshot(NamedTuple):
    network: Backbone
    params: Any
    state: np.ndarray  # [nodes, state width]; nodes that have only just arrived have no row
    history: History

    @property
    def class_task(self) -> np.ndarray:
        return pad_rows(self.history.class_task, self.network.classes, fill=-1)

    def rows(self, nodes: np.ndarray) -> Nodes:
        history = self.history
        # A layer needs an input, so without features every node has the same one.
        features = (
            history.features[nodes] if history.features.size else np.ones((len(nodes), 1), "f4")
        )
        columns = history.label, history.guess, history.degree
        return Nodes(self.states(nodes), features, *(column[nodes] for column in columns))

    def states(self, nodes: np.ndarray) -> np.ndarray:
        states = np.zeros((*nodes.shape, self.state.shape[1]), np.float32)
        known = nodes < len(self.state)
        states[known] = self.state[nodes[known]]
        return states

    def batches(
        self, nodes: np.ndarray, training: bool = True, labels: np.ndarray | None = None
    ) -> Iterator[Readouts]:
        """Readouts of `nodes`, in order, in batches whose shape depends on no data.

        With `training`, neighbours come from training events alone. `labels` has one entry per
        node of the graph, and defaults to the training labels.
        """
        labels = self.history.label if labels is None else labels
        table = self.history.latest_training if training else self.history.latest
        queries = readouts(table, nodes, self.history.time_unit, self.network.reach)
        batches, _ = readout_batches(queries, Capacity(), "readout")
        for index in range(max(batches.count, 1)):
            batch = batches.at(index)
            yield Readouts(self.rows(batch.nodes), batch, labels[batch.nodes[batch.queries.centre]])

    def map(
        self, function: Callable[[Readouts], Any], nodes: np.ndarray, training: bool = True
    ) -> Any:
        """Applies a per-row function to readouts of `nodes`; gives one row per node."""
        parts = [
            (function(each), each.batch.queries.scored) for each in self.batches(nodes, training)
        ]
        real = [
            jax.tree.map(lambda x, keep=keep: np.asarray(x)[keep], part) for part, keep in parts
        ]
        return jax.tree.map(lambda *columns: np.concatenate(columns), *real)

    def read(self, nodes: np.ndarray, training: bool = True) -> Output:
        params, class_task = jax.device_put((self.params, self.class_task))
        return self.map(partial(forward, self.network, params, class_task), nodes, training)


@compiled(static=1)
def forward(network: Backbone, params: Any, class_task: Any, readouts: Readouts) -> Any:
    return network.apply({"params": params}, readouts.nodes, readouts.batch, class_task)
