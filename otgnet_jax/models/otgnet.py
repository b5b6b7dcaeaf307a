"""OTGNet's network: attention over neighbours, of whom other classes send only z = E(x).

The numbered steps are those of `docs/method.md`.
"""

from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from otgnet_jax.graph.batches import Batch
from otgnet_jax.graph.queries import Queries, Reach, Values
from otgnet_jax.graph.state import Nodes
from otgnet_jax.models.attention import NeighbourAttention
from otgnet_jax.models.backbone import Backbone
from otgnet_jax.models.bottleneck import Bottleneck
from otgnet_jax.models.layers import class_layer, dropout, joined
from otgnet_jax.models.speed import rows, uniform

BOTTLENECK_ROWS = 128  # sampled from each batch's distinct nodes
DROPOUT_SALT, SAMPLE_SALT, STATE_SALT = range(3)


class Embedded(NamedTuple):
    state: Float[Values, "nodes width"]
    x: Float[Array, "nodes width"]
    as_centre: Int[Values, " nodes"]  # the class that the gate sees of the node being embedded
    as_neighbour: Int[Values, " nodes"]  # and of a node that it meets
    z: Float[Array, "nodes width"] | None = None


class Ungated(Backbone):
    """The network without its gate: every neighbour sends x."""

    reads_edges: ClassVar[bool] = True

    @property
    def reach(self) -> Reach:
        return Reach(paired=self.config.both_ends)

    @property
    def state_width(self) -> int:
        return self.config.width

    def setup(self) -> None:
        config = self.config
        self.embed_features = nn.Dense(config.width)
        self.embed_state = nn.Dense(config.width, use_bias=False)
        self.attention = NeighbourAttention(config.width, config.time_width)
        self.update_state = nn.Dense(config.width)
        self.update_message = nn.Dense(config.width, use_bias=False)
        self.head_state = nn.Dense(config.head_width)
        self.head_features = nn.Dense(config.head_width, use_bias=False)
        self.head = class_layer(self.classes)

    def project(self, features: Array) -> Array:
        return self.embed_features(features)

    def encode(self, projected: Array, nodes: Nodes) -> Embedded:
        """Step 1: x = W [s ; features]."""
        known = jnp.where(nodes.label >= 0, nodes.label, nodes.guess)
        # A hidden node has only its guess, so training on its true label would teach a shortcut.
        own = known if self.config.gate_sees_own_label else nodes.guess
        return Embedded(nodes.state, projected + self.embed_state(nodes.state), own, known)

    def message(self, codes: Embedded, queries: Queries) -> Array:
        return self.attend(codes, queries, rows(codes.x, queries.hops[0].nodes))

    def attend(self, codes: Embedded, queries: Queries, sent: Array) -> Array:
        """Step 3: attention over what the neighbours sent, and their events' features."""
        hop, own = queries.hops[0], rows(codes.x, queries.centre)
        return self.attention(own, joined(sent, hop.edges), hop.ages, hop.present)

    def propagate(
        self, codes: Embedded, queries: Queries, key: PRNGKeyArray | None
    ) -> tuple[Array, Array]:
        """Step 4: s ← tanh(W [s ; m])."""
        message = self.message(codes, queries)
        if self.config.both_ends:
            theirs = rows(message, jnp.arange(len(message)) + queries.partner)
            message = jnp.tanh(joined(message, theirs))
        state = rows(codes.state, queries.centre)
        state = jnp.tanh(self.update_state(state) + self.update_message(message))
        return state, state

    def classify(self, embedding: Array, features: Array, key: PRNGKeyArray | None) -> Array:
        """Step 5: two layers on [s ; features]."""
        if key is not None and self.config.state_dropout:
            embedding *= uniform(key, STATE_SALT, (len(embedding), 1)) >= self.config.state_dropout
        hidden = nn.relu(self.head_state(embedding) + self.head_features(features))
        return self.head(dropout(key, DROPOUT_SALT, hidden, self.config.dropout))


class OTGNet(Ungated):
    """Neighbours of another class send the class-agnostic part of x."""

    side_networks: ClassVar[tuple[str, ...]] = ("bottleneck",)

    def setup(self) -> None:
        super().setup()
        self.bottleneck = Bottleneck(self.config.width, self.classes)

    def encode(self, projected: Array, nodes: Nodes) -> Embedded:
        codes = super().encode(projected, nodes)
        return codes._replace(z=self.bottleneck(codes.x))

    def message(self, codes: Embedded, queries: Queries) -> Array:
        """Step 2, the gate: h = x for a neighbour of the node's class, and z for any other."""
        assert codes.z is not None
        centre, neighbours = queries.centre, queries.hops[0].nodes
        same = same_class(codes, centre[:, None], neighbours)
        sent = jnp.where(same[..., None], rows(codes.x, neighbours), rows(codes.z, neighbours))
        message = self.attend(codes, queries, sent)
        if self.config.filter_messages:
            same = same_class(codes, centre, queries.other) | (centre == queries.other)
            message = jnp.where(same[:, None], message, self.bottleneck(message))
        return message

    def auxiliary(
        self, codes: Embedded, embedding: Array, nodes: Nodes, batch: Batch, key: PRNGKeyArray
    ) -> dict[str, Array]:
        draws = uniform(key, SAMPLE_SALT, (BOTTLENECK_ROWS,))
        # One draw per stratum, so rows repeat only in a batch with too few nodes.
        picks = (jnp.arange(BOTTLENECK_ROWS) + draws) / BOTTLENECK_ROWS * batch.size
        picks = jnp.clip(picks.astype(jnp.int32), 0, jnp.maximum(batch.size - 1, 0))
        x, labels = rows(codes.x, picks), rows(nodes.label, picks)
        return self.bottleneck.terms(x, labels, self.config.beta)


class SameClassOnly(Ungated):
    """Neighbours of another class send nothing."""

    def message(self, codes: Embedded, queries: Queries) -> Array:
        hop = queries.hops[0]
        alike = hop.present & same_class(codes, queries.centre[:, None], hop.nodes)
        return super().message(codes, queries._replace(hops=(hop._replace(present=alike),)))


def same_class(codes: Embedded, centre: Values, neighbour: Values) -> Bool[Array, "..."]:
    """A node without a class matches nobody."""
    own = rows(codes.as_centre, centre)
    return (own == rows(codes.as_neighbour, neighbour)) & (own >= 0)
