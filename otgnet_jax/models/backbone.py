"""What the compiled loop needs from a temporal backbone."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from otgnet_jax.config import Config
from otgnet_jax.graph.batches import Batch
from otgnet_jax.graph.queries import Queries, Reach
from otgnet_jax.models import noise
from otgnet_jax.models.layers import MASKED, class_layer, rows

FEATURE_SALT = 1000  # far from the salts that backbones use


class Nodes(NamedTuple):
    """Rows of per-node data."""

    state: Any
    features: Any
    label: Any  # the class of a training node, else -1
    guess: Any  # the pseudo-label, else -1
    degree: Any  # training events so far

    def take(self, index: Array) -> "Nodes":
        return jax.tree.map(lambda column: rows(column, index), self)


class NodesAt(NamedTuple):
    """Rows of a table, which are copied only as far as a layer asks for them."""

    table: Nodes
    numbers: Array

    def take(self, index: Array) -> Nodes:
        return self.table.take(rows(self.numbers, index))


Reader = Callable[[Array], Nodes]  # gives rows of a batch's nodes, with their feature noise


class Output(NamedTuple):
    """One row per query."""

    logits: Any  # unseen classes are masked
    embedding: Any
    state: Any
    terms: dict[str, Array]  # in training: the backbone's own "loss", and curves to record


class Backbone(nn.Module):
    """Embeds queries in three stages, so that the loop repeats no work.

    `project` sees a node's features, `encode` adds its state, and `propagate` combines a query's
    node with its neighbours. The first two run once per distinct node.
    """

    config: Config  # only the settings that shape the network; see `Config.static`
    classes: int  # room for this many

    # Top-level parameters that only `terms["loss"]` trains. They have their own learning rate
    # and stay out of the influence Hessian.
    side_networks: ClassVar[tuple[str, ...]] = ()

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

    def encode_batch(self, read: Reader, batch: Batch) -> Any:
        """`project` and `encode` for all nodes of a batch."""
        nodes = read(jnp.arange(len(batch.nodes)))
        return self.encode(self.project(nodes.features), nodes)

    def __call__(
        self,
        nodes: Nodes | NodesAt,
        batch: Batch,
        class_task: Array,
        key: PRNGKeyArray | None = None,
        auxiliary: bool = False,
    ) -> Output:
        """`nodes` holds the rows of `batch.nodes`; `class_task` is -1 for an unseen class."""

        def read(index: Array) -> Nodes:
            found, deviation = nodes.take(index), self.config.feature_noise
            features = noise.jitter(key, FEATURE_SALT, found.features, deviation, index)
            return found._replace(features=features)

        codes = self.encode_batch(read, batch)
        embedding, state = self.propagate(codes, batch.queries, key)
        logits = self.classify(embedding, read(batch.queries.centre).features, key)
        terms = {}
        if auxiliary and key is not None:
            everyone = nodes.take(jnp.arange(len(batch.nodes)))
            terms = self.auxiliary(codes, embedding, everyone, batch, key)
        return Output(jnp.where(class_task >= 0, logits, MASKED), embedding, state, terms)
