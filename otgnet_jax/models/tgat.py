"""TGAT (Xu et al., ICLR 2020): layers of attention over past events, and no memory."""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from otgnet_jax.graph.queries import Hop, Queries, Reach
from otgnet_jax.models.attention import EventAttention
from otgnet_jax.models.baseline import Baseline, first_layer_rows, second_layer_inputs
from otgnet_jax.models.layers import TimeCode, joined
from otgnet_jax.models.speed import rows


class Layer(nn.Module):
    """MLP(LayerNorm(q + attention) ‖ h), where q = h ‖ Φ(0)."""

    heads: int

    @nn.compact
    def __call__(self, own: Array, neighbours: Array, hop: Hop, time_code: TimeCode) -> Array:
        query = joined(own, time_code(jnp.zeros((), jnp.float32)))
        attention = EventAttention(self.heads, query.shape[-1], name="attention")
        found = attention(query, joined(neighbours, hop.edges, time_code(hop.ages)), hop.present)
        merged = joined(nn.LayerNorm(name="norm")(query + found), own)
        width = own.shape[-1]
        return nn.Dense(width, name="out")(nn.relu(nn.Dense(width, name="merge")(merged)))


class TGAT(Baseline):
    reads_edges: ClassVar[bool] = True

    @property
    def reach(self) -> Reach:
        return Reach(hops=self.config.layers, stateful=False)

    def setup(self) -> None:
        config = self.config
        self.embed_features = nn.Dense(config.width)
        self.time_code = TimeCode(config.time_width)
        self.layers = [Layer(config.attention_heads) for _ in range(config.layers)]

    def project(self, features: Array) -> Array:
        return self.embed_features(features)

    def propagate(
        self, codes: Array, queries: Queries, key: PRNGKeyArray | None
    ) -> tuple[Array, Array]:
        centre, hop = first_layer_rows(queries)
        hidden = self.layers[0](rows(codes, centre), rows(codes, hop.nodes), hop, self.time_code)
        if self.config.layers > 1:
            own, neighbours = second_layer_inputs(hidden, queries)
            hidden = self.layers[1](own, neighbours, queries.hops[0], self.time_code)
        return hidden, hidden[:, :0]
