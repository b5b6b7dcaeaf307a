"""TGN (Rossi et al., 2020): a GRU memory per node, read through one layer of attention."""

from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from otgnet_jax.graph.queries import Queries
from otgnet_jax.graph.state import Nodes
from otgnet_jax.models.attention import EventAttention
from otgnet_jax.models.baseline import Baseline
from otgnet_jax.models.layers import TimeCode, joined
from otgnet_jax.models.speed import rows


class MemoryCell(nn.Module):
    """GRU(s ‖ s_other ‖ e ‖ Φ, s), where `other` holds s_other and the event's features e.

    s is both input and hidden state, so in each gate one matrix stands for the sum of two.
    """

    @nn.compact
    def __call__(
        self,
        own: Float[Array, "nodes dim"],
        other: Float[Array, "nodes other"],
        code: Float[Array, "nodes time"],
    ) -> Float[Array, "nodes dim"]:
        width = own.shape[-1]
        pair = joined(own, other)

        def read_message(name: str) -> Array:
            timing = nn.Dense(width, use_bias=False, name=f"{name}_time")
            return nn.Dense(width, name=name)(pair) + timing(code)

        reset, keep = nn.sigmoid(read_message("reset")), nn.sigmoid(read_message("keep"))
        new = jnp.tanh(read_message("new") + reset * nn.Dense(width, name="recall")(own))
        return new + keep * (own - new)


class Recalled(NamedTuple):
    memory: Array  # with the pending message applied
    hidden: Array  # memory + projected features


class TGN(Baseline):
    """A node's state is its pending message: s, the other end's s, e, Δ, and 1 if there is one.

    `encode` applies it, inside the differentiated step, which is how the GRU learns.
    """

    reads_edges: ClassVar[bool] = True

    @property
    def state_width(self) -> int:
        return 2 * self.config.width + self.edge_width + 2

    def setup(self) -> None:
        config = self.config
        self.embed_features = nn.Dense(config.width)
        self.time_code = TimeCode(config.time_width)
        self.cell = MemoryCell()
        # W_O and the merging MLP's first layer follow each other, so they are one matrix.
        self.attention = EventAttention(config.attention_heads, config.width)
        self.merge = nn.Dense(config.width)
        self.out = nn.Dense(config.width)

    def project(self, features: Array) -> Array:
        return self.embed_features(features)

    def encode(self, projected: Array, nodes: Nodes) -> Recalled:
        width, state = self.config.width, jnp.asarray(nodes.state)
        own, other, gap, pending = state[:, :width], state[:, width:-2], state[:, -2], state[:, -1:]
        memory = pending * self.cell(own, other, self.time_code(gap))
        return Recalled(memory, memory + projected)

    def propagate(
        self, codes: Recalled, queries: Queries, key: PRNGKeyArray | None
    ) -> tuple[Array, Array]:
        hop, own = queries.hops[0], rows(codes.hidden, queries.centre)
        query = joined(own, self.time_code(jnp.zeros((), jnp.float32)))
        events = joined(rows(codes.hidden, hop.nodes), hop.edges, self.time_code(hop.ages))
        embedding = self.out(nn.relu(self.attention(query, events, hop.present) + self.merge(own)))
        gap = hop.ages[:, :1]  # since the node's previous event; zero at its first
        ends = (rows(codes.memory, end) for end in (queries.centre, queries.other))
        return embedding, joined(*ends, queries.edge, gap, jnp.ones_like(gap))
