"""GBK (Du et al., WWW 2022) in OTGNet's backbone: a learned gate replaces the class test."""

from typing import Any, NamedTuple

import flax.linen as nn
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from otgnet_jax.graph.batches import Batch
from otgnet_jax.graph.queries import Queries
from otgnet_jax.models.backbone import Nodes
from otgnet_jax.models.layers import masked_mean, rows
from otgnet_jax.models.otgnet import Sent, Ungated

GATE_WIDTH = 16


class Codes(NamedTuple):
    state: Array
    query_score: Array
    same: Sent  # W_s x
    different: Sent  # W_d x
    gate_centre: Array  # the gate's first layer, split between its two inputs
    gate_neighbour: Array


class GBK(Ungated):
    """A neighbour sends γ W_s x + (1 − γ) W_d x, where γ learns whether the two share a class."""

    def setup(self) -> None:
        super().setup()
        self.same = nn.Dense(self.config.width, use_bias=False)
        self.different = nn.Dense(self.config.width, use_bias=False)
        self.gate_centre = nn.Dense(GATE_WIDTH)
        self.gate_neighbour = nn.Dense(GATE_WIDTH, use_bias=False)
        self.gate = nn.Dense(1)

    def encode(self, projected: Array, nodes: Nodes) -> Any:
        x = self.embed(projected, nodes.state)
        kernels = self.send(self.same(x)), self.send(self.different(x))
        halves = self.gate_centre(x), self.gate_neighbour(x)
        return Codes(nodes.state, self.attention.query_score(x), *kernels, *halves)

    def gate_logits(self, codes: Codes, queries: Queries) -> Float[Array, "queries n"]:
        own = rows(codes.gate_centre, queries.centre)[:, None]
        return self.gate(nn.relu(own + rows(codes.gate_neighbour, queries.hops[0].nodes)))[..., 0]

    def message(self, codes: Any, queries: Queries) -> Array:
        hop, gate = queries.hops[0], nn.sigmoid(self.gate_logits(codes, queries))

        def blend(same: Array, different: Array) -> Array:
            share = gate if same.ndim == 1 else gate[..., None]
            return share * rows(same, hop.nodes) + (1 - share) * rows(different, hop.nodes)

        sent = Sent(*map(blend, codes.same, codes.different))
        return self.attend(codes, queries.centre, hop, sent)

    def auxiliary(
        self, codes: Codes, embedding: Array, nodes: Nodes, batch: Batch, key: PRNGKeyArray
    ) -> dict[str, Array]:
        """The gate's cross-entropy, over the neighbours whose two ends have training labels."""
        queries, hop = batch.queries, batch.queries.hops[0]
        own, theirs = rows(nodes.label, queries.centre)[:, None], rows(nodes.label, hop.nodes)
        losses = optax.sigmoid_binary_cross_entropy(self.gate_logits(codes, queries), own == theirs)
        gate = masked_mean(losses, hop.present & (own >= 0) & (theirs >= 0))
        return {"loss": self.config.gate_weight * gate, "gate": gate}
