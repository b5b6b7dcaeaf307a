"""OTGNet's backbone: attention over neighbours, of whom other classes send only E(x)."""

from functools import partial
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from otgnet_jax.graph.batches import Batch
from otgnet_jax.graph.history import gate_class
from otgnet_jax.graph.queries import Hop, Queries, Reach
from otgnet_jax.graph.windows import same_class, unfiltered
from otgnet_jax.models import noise
from otgnet_jax.models.backbone import Backbone, Nodes, Reader
from otgnet_jax.models.bottleneck import Bottleneck
from otgnet_jax.models.layers import TimeCode, class_layer, masked_softmax, rows

BOTTLENECK_ROWS = 128  # sampled from each batch's distinct nodes
DROPOUT_SALT, SAMPLE_SALT, STATE_SALT = range(3)


class NeighbourAttention(nn.Module):
    """m = Σ α_j W_k [h_j ; Φ_j], with α = softmax LeakyReLU(a · [W_q x ; W_k [h_j ; Φ_j]]).

    W_k is linear, so it is folded into `a` for the scores and applied once after the sum.
    """

    width: int
    time_width: int

    def setup(self) -> None:
        matrix, width = nn.initializers.lecun_normal(), self.width
        self.time_code = TimeCode(self.time_width)
        self.query = self.param("query", matrix, (width, width))
        self.key = self.param("key", matrix, (width, width))
        self.time_key = self.param(
            "time_key", nn.initializers.normal(0.1), (self.time_width, width)
        )
        self.vector = self.param("vector", nn.initializers.normal(width**-0.5), (2, width))

    def query_score(self, x: Array) -> Array:
        return x @ (self.query @ self.vector[0])

    def key_score(self, h: Array) -> Array:
        return h @ (self.key @ self.vector[1])

    def __call__(self, scores: Array, sent: Float[Array, "queries n dim"], hop: Hop) -> Array:
        """`scores` is query_score + key_score for each neighbour."""
        code = self.time_code(hop.ages)
        scores = scores + code @ (self.time_key @ self.vector[1])
        weights = masked_softmax(nn.leaky_relu(scores, 0.2), hop.present)
        mean_sent, mean_code = (jnp.einsum("qn,qnd->qd", weights, part) for part in (sent, code))
        return mean_sent @ self.key + mean_code @ self.time_key


class Sent(NamedTuple):
    """What a node sends, and its share of the attention score."""

    vector: Array
    key_score: Array


class Codes(NamedTuple):
    state: Array
    label: Array  # what the gate sees
    query_score: Array
    x: Sent
    z: Sent | None = None  # what other classes receive


class Ungated(Backbone):
    """Every neighbour sends x. The gated backbones change `encode` and `message`."""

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

    def embed(self, projected: Array, state: Array) -> Array:
        return projected + self.embed_state(state)

    def encode(self, projected: Array, nodes: Nodes) -> Codes:
        return self.codes(self.embed(projected, nodes.state), nodes)

    def codes(self, x: Array, nodes: Nodes) -> Codes:
        label = gate_class(nodes.label, nodes.guess)
        return Codes(nodes.state, label, self.attention.query_score(x), self.send(x))

    def send(self, vector: Array) -> Sent:
        return Sent(vector, self.attention.key_score(vector))

    def attend(self, codes: Codes, centre: Array, hop: Hop, sent: Sent) -> Array:
        scores = rows(codes.query_score, centre)[:, None] + sent.key_score
        return self.attention(scores, sent.vector, hop)

    def message(self, codes: Codes, queries: Queries) -> Array:
        hop = queries.hops[0]
        return self.attend(codes, queries.centre, hop, _received(codes.x, hop))

    def propagate(
        self, codes: Codes, queries: Queries, key: PRNGKeyArray | None
    ) -> tuple[Array, Array]:
        message = self.message(codes, queries)
        if self.config.both_ends:
            theirs = rows(message, jnp.arange(len(message)) + queries.partner)
            message = jnp.tanh(jnp.concatenate([message, theirs], axis=-1))
        state = rows(codes.state, queries.centre)
        state = jnp.tanh(self.update_state(state) + self.update_message(message))
        return state, state

    def classify(self, embedding: Array, features: Array, key: PRNGKeyArray | None) -> Array:
        if key is not None and self.config.state_dropout:
            # In training the gate knows the true label, so the state gives the class away.
            embedding *= (
                noise.uniform(key, STATE_SALT, (len(embedding), 1)) >= self.config.state_dropout
            )
        hidden = nn.relu(self.head_state(embedding) + self.head_features(features))
        return self.head(noise.dropout(key, DROPOUT_SALT, hidden, self.config.dropout))


class SameClassOnly(Ungated):
    """Neighbours of another class send nothing."""

    def message(self, codes: Codes, queries: Queries) -> Array:
        hop = queries.hops[0]
        same = _alike(codes, queries.centre[:, None], hop.nodes)
        return self.attend(
            codes, queries.centre, hop._replace(present=hop.present & same), _received(codes.x, hop)
        )


class OTGNet(Ungated):
    """Neighbours of another class send the class-agnostic part of x."""

    side_networks: ClassVar[tuple[str, ...]] = ("bottleneck",)

    @property
    def reach(self) -> Reach:
        # Windows hold for these very methods, which a subclass may change.
        return super().reach._replace(
            gated=type(self) is OTGNet, filtered=self.config.filter_messages
        )

    def setup(self) -> None:
        super().setup()
        self.bottleneck = Bottleneck(self.config.width, self.classes)

    def encode(self, projected: Array, nodes: Nodes) -> Codes:
        codes = super().encode(projected, nodes)
        return codes._replace(z=self.send(self.bottleneck(codes.x.vector)))

    def encode_batch(self, read: Reader, batch: Batch) -> Codes:
        """With windows, leaves out the gradients that are zero and the E(x) that nobody gets."""
        if (windows := batch.windows) is None:
            return super().encode_batch(read, batch)
        everyone = jnp.arange(len(batch.nodes))
        learned, others = (
            self.embed(self.project(nodes.features), nodes.state)
            for nodes in map(read, jnp.split(everyone, [windows.learned]))
        )
        x = jnp.concatenate([learned, lax.stop_gradient(others)])
        z = self.bottleneck(lax.dynamic_slice_in_dim(x, windows.first_crossing, windows.crossing))
        z = lax.dynamic_update_slice_in_dim(jnp.zeros_like(x), z, windows.first_crossing, 0)
        return self.codes(x, read(everyone))._replace(z=self.send(z))

    def message(self, codes: Codes, queries: Queries) -> Array:
        centre, hop = queries.centre, queries.hops[0]
        same = _alike(codes, centre[:, None], hop.nodes)
        x, z = _received(codes.x, hop), _received(codes.z, hop)
        sent = Sent(
            jnp.where(same[..., None], x.vector, z.vector),
            jnp.where(same, x.key_score, z.key_score),
        )
        message = self.attend(codes, centre, hop, sent)
        if not self.config.filter_messages:
            return message
        whole = unfiltered(queries, partial(rows, codes.label))
        return jnp.where(whole[:, None], message, self.bottleneck(message))

    def auxiliary(
        self, codes: Codes, embedding: Array, nodes: Nodes, batch: Batch, key: PRNGKeyArray
    ) -> dict[str, Array]:
        draws = noise.uniform(key, SAMPLE_SALT, (BOTTLENECK_ROWS,))
        # One draw per stratum, so rows repeat only in a batch with too few nodes.
        picks = (jnp.arange(BOTTLENECK_ROWS) + draws) / BOTTLENECK_ROWS * batch.size
        picks = jnp.clip(picks.astype(jnp.int32), 0, jnp.maximum(batch.size - 1, 0))
        x = rows(codes.x.vector, picks)
        return self.bottleneck.terms(x, rows(nodes.label, picks), self.config.beta)


def _received(sent: Any, hop: Hop) -> Sent:
    return Sent(*(rows(column, hop.nodes) for column in sent))


def _alike(codes: Codes, one: Array, two: Array) -> Array:
    return same_class(rows(codes.label, one), rows(codes.label, two))
