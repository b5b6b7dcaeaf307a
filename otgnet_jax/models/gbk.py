"""GBK (Du et al., WWW 2022) in OTGNet's backbone: a learned gate replaces the class test."""

import flax.linen as nn
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from otgnet_jax.graph.batches import Batch
from otgnet_jax.graph.queries import Queries
from otgnet_jax.graph.state import Nodes
from otgnet_jax.models.layers import joined, masked_mean
from otgnet_jax.models.otgnet import Embedded, Ungated
from otgnet_jax.models.speed import rows

GATE_WIDTH = 16


class GBK(Ungated):
    """A neighbour sends γ W_s x + (1 − γ) W_d x, where γ learns whether the two share a class."""

    def setup(self) -> None:
        super().setup()
        self.same = nn.Dense(self.config.width, use_bias=False)
        self.different = nn.Dense(self.config.width, use_bias=False)
        self.gate_centre = nn.Dense(GATE_WIDTH)
        self.gate_neighbour = nn.Dense(GATE_WIDTH, use_bias=False)
        self.gate = nn.Dense(1)

    def encode(self, projected: Array, nodes: Nodes) -> Embedded:
        """`z` holds both forms of what the node sends."""
        codes = super().encode(projected, nodes)
        return codes._replace(z=joined(self.same(codes.x), self.different(codes.x)))

    def gate_logits(self, codes: Embedded, queries: Queries) -> Float[Array, "queries n"]:
        own = self.gate_centre(rows(codes.x, queries.centre))[:, None]
        theirs = self.gate_neighbour(rows(codes.x, queries.hops[0].nodes))
        return self.gate(nn.relu(own + theirs))[..., 0]

    def message(self, codes: Embedded, queries: Queries) -> Array:
        assert codes.z is not None
        gate, width = nn.sigmoid(self.gate_logits(codes, queries))[..., None], self.config.width
        both = rows(codes.z, queries.hops[0].nodes)
        sent = gate * both[..., :width] + (1 - gate) * both[..., width:]
        return self.attend(codes, queries, sent)

    def auxiliary(
        self, codes: Embedded, embedding: Array, nodes: Nodes, batch: Batch, key: PRNGKeyArray
    ) -> dict[str, Array]:
        """The gate's cross-entropy, over the neighbours whose two ends have training labels."""
        queries, hop = batch.queries, batch.queries.hops[0]
        own, theirs = rows(nodes.label, queries.centre)[:, None], rows(nodes.label, hop.nodes)
        losses = optax.sigmoid_binary_cross_entropy(self.gate_logits(codes, queries), own == theirs)
        gate = masked_mean(losses, hop.present & (own >= 0) & (theirs >= 0))
        return {"loss": self.config.gate_weight * gate, "gate": gate}
