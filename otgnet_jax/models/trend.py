"""TREND (Wen and Fang, WWW 2022): a Hawkes-style layer, with a loss on event and node dynamics."""

import math

import flax.linen as nn
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from otgnet_jax.graph.batches import Batch
from otgnet_jax.graph.queries import Hop, Queries, Reach, Values
from otgnet_jax.graph.state import Nodes
from otgnet_jax.models.baseline import (
    NEGATIVE_SALT,
    Baseline,
    first_layer_rows,
    second_layer_inputs,
)
from otgnet_jax.models.layers import masked_mean, masked_softmax
from otgnet_jax.models.speed import rows, uniform

FIRST_DECAY = 0.01  # δ per time unit before training
COUNT_WEIGHT = 0.01  # η₁
ADAPTATION_WEIGHT = 0.001  # η₂


def decay_weights(decay: Array | float, hop: Hop) -> Float[Array, "rows n"]:
    """κ, a softmax of −δ · age. Counting from the youngest keeps huge ages above the mask."""
    youngest = jnp.where(hop.present, hop.ages, hop.ages.max(-1, keepdims=True)).min(-1)
    return masked_softmax(decay * (youngest[..., None] - hop.ages), hop.present)


def draw_negatives(key: PRNGKeyArray, degree: Array, real: Values) -> Int[Array, " rows"]:
    """One of the batch's event ends for each row.

    Nodes are ends in proportion to their degree, so this weight draws them by degree^0.75.
    """
    total = jnp.cumsum(real * jnp.maximum(degree, 1) ** -0.25)
    draws = (1 - uniform(key, NEGATIVE_SALT, total.shape)) * total[-1]
    return jnp.searchsorted(total, draws, method="scan_unrolled")


class Intensity(nn.Module):
    """The logit of λ_uv = σ(((1 + α) ⊙ w + β) · ((h_u − h_v)² ‖ 1)), and ‖α‖ + ‖β‖."""

    @nn.compact
    def __call__(self, h: Float[Array, "rows dim"], *partners: Array) -> list[tuple[Array, Array]]:
        """One result per array of partner rows."""
        size = h.shape[-1] + 1
        prior = self.param("prior", nn.initializers.constant(-1 / size), (size,), jnp.float32)
        # The logit sums over every coordinate, so α and β must start small.
        small = nn.initializers.variance_scaling(size**-2, "fan_in", "normal")
        own = nn.Dense(2 * size, kernel_init=small, name="own")(h)
        other = nn.Dense(2 * size, kernel_init=small, use_bias=False, name="other")(h)

        def of_pairs(partner: Array) -> tuple[Array, Array]:
            alpha, beta = jnp.split(nn.leaky_relu(own + rows(other, partner), 0.01), 2, axis=-1)
            gaps = jnp.pad((h - rows(h, partner)) ** 2, ((0, 0), (0, 1)), constant_values=1)
            return (((1 + alpha) * prior + beta) * gaps).sum(-1), _norm(alpha) + _norm(beta)

        return [of_pairs(partner) for partner in partners]


class TREND(Baseline):
    @property
    def reach(self) -> Reach:
        return Reach(hops=self.config.layers, paired=True, stateful=False)

    def setup(self) -> None:
        width, layers = self.config.width, range(self.config.layers)
        self.own = [nn.Dense(width) for _ in layers]
        self.history = [nn.Dense(width, use_bias=False) for _ in layers]
        self.log_decay = self.param("log_decay", lambda _: jnp.float32(math.log(FIRST_DECAY)))
        self.intensity = Intensity()
        self.activity = nn.Dense(1, bias_init=nn.initializers.ones)

    def encode(self, projected: Array, nodes: Nodes) -> tuple[Array, Array]:
        """The first layer's W_self x and W_hist x, once per node."""
        return self.own[0](projected), self.history[0](projected)

    def propagate(
        self, codes: tuple[Array, Array], queries: Queries, key: PRNGKeyArray | None
    ) -> tuple[Array, Array]:
        decay, (centre, hop) = jnp.exp(self.log_decay), first_layer_rows(queries)
        hidden = rows(codes[0], centre)
        hidden += jnp.einsum("qn,qnd->qd", decay_weights(decay, hop), rows(codes[1], hop.nodes))
        if self.config.layers > 1:
            own, neighbours = second_layer_inputs(nn.relu(hidden), queries)
            weights = decay_weights(decay, queries.hops[0])
            hidden = self.own[1](own) + self.history[1](
                jnp.einsum("qn,qnd->qd", weights, neighbours)
            )
        return hidden, hidden[:, :0]

    def auxiliary(
        self, codes: tuple, embedding: Array, nodes: Nodes, batch: Batch, key: PRNGKeyArray
    ) -> dict[str, Array]:
        """L_T, with each end of an event taking the source's part once."""
        centre, partner = batch.queries.centre, batch.queries.partner
        real = partner != 0
        negative = draw_negatives(key, rows(nodes.degree, centre), real)
        (seen, seen_size), (unseen, unseen_size) = self.intensity(
            embedding, jnp.arange(len(centre)) + partner, negative
        )
        event = nn.softplus(-seen) + nn.softplus(unseen)
        # The batch is the time bin in which a node's events are counted.
        counts = ((centre[:, None] == centre) & real).sum(-1, dtype=jnp.float32)
        count = optax.huber_loss(nn.relu(self.activity(embedding)[:, 0]), counts)
        loss = event + COUNT_WEIGHT * count + ADAPTATION_WEIGHT * (seen_size + unseen_size)
        return {"loss": masked_mean(loss, real)}


def _norm(vectors: Array) -> Array:
    return jnp.sqrt((vectors**2).sum(-1) + 1e-12)
