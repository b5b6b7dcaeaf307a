"""The forward pass that every temporal backbone fills in."""

from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from otgnet_jax.config import Config
from otgnet_jax.graph.batches import Batch
from otgnet_jax.graph.queries import Queries, Reach, Values
from otgnet_jax.graph.state import GraphState, Nodes
from otgnet_jax.models.layers import MASKED, class_layer, jitter
from otgnet_jax.models.speed import rows

FEATURE_SALT = 1000  # far from the salts that backbones use


class Output(NamedTuple):
    """One row per query."""

    logits: Float[Values, "queries classes"]  # unseen classes are masked
    embedding: Float[Values, "queries dim"]
    state: Float[Values, "queries state"]  # the node's next
    label: Int[Values, " queries"]  # its training label, else -1
    terms: dict[str, Array]  # in training: the backbone's own "loss", and curves to record


class Backbone(nn.Module):
    """Embeds queries in three stages, so that the loop repeats no work.

    `project` sees a node's features, `encode` adds its state, and `propagate` combines a query's
    node with its neighbours. The first two run once per distinct node.
    """

    config: Config
    classes: int  # room for this many
    edge_width: int = 0  # features of each event

    reads_edges: ClassVar[bool] = False
    # Top-level parameters that only `terms["loss"]` trains. They have their own learning rate
    # and stay out of the influence Hessian.
    side_networks: ClassVar[tuple[str, ...]] = ()

    def __call__(
        self,
        graph: GraphState,
        batch: Batch,
        key: PRNGKeyArray | None = None,
        replayed: Batch | None = None,
    ) -> Output:
        """With a `key` this is a training pass. The rows of `replayed` follow the batch's own."""
        both = batch if replayed is None else batch.followed_by(replayed)
        nodes = jax.tree.map(lambda column: rows(column, both.nodes), graph.nodes)
        features = jitter(key, FEATURE_SALT, nodes.features, self.config.feature_noise)
        nodes, queries = nodes._replace(features=features), with_edges(both.queries, graph)

        codes = self.encode(self.project(features), nodes)
        embedding, state = self.propagate(codes, queries, key)
        logits = self.classify(embedding, rows(features, queries.centre), key)

        terms = {}
        if key is not None:
            own = slice(len(batch.queries.centre))
            events = batch._replace(queries=queries.take(own))
            terms = self.auxiliary(codes, embedding[own], nodes, events, key)
        logits = jnp.where(graph.class_task >= 0, logits, MASKED)
        return Output(logits, embedding, state, rows(nodes.label, queries.centre), terms)

    @property
    def reach(self) -> Reach:
        return Reach(stateful=self.state_width > 0)

    @property
    def state_width(self) -> int:
        return 0

    def project(self, features: Float[Array, "nodes features"]) -> Array:
        return features

    def encode(self, projected: Array, nodes: Nodes) -> Any:
        """A pytree of arrays with one row per node."""
        return projected

    def propagate(
        self, codes: Any, queries: Queries, key: PRNGKeyArray | None
    ) -> tuple[Float[Array, "queries dim"], Float[Array, "queries state"]]:
        """Each query's embedding and its node's next state. `key` is None outside training."""
        raise NotImplementedError

    @nn.compact
    def classify(self, embedding: Array, features: Array, key: PRNGKeyArray | None) -> Array:
        return class_layer(self.classes, "head")(embedding)

    def auxiliary(
        self, codes: Any, embedding: Array, nodes: Nodes, batch: Batch, key: PRNGKeyArray
    ) -> dict[str, Array]:
        """The backbone's own training terms on a batch of events; "loss" is minimised."""
        return {}


def reach_of(network: Backbone) -> Reach:
    return network.reach._replace(edges=network.reads_edges and network.edge_width > 0)


def with_edges(queries: Queries, graph: GraphState) -> Queries:
    """The queries with each event's features in place of its number."""
    if (table := graph.edge_features) is None:
        return queries
    return queries.map_edges(lambda numbers: rows(table, numbers))
