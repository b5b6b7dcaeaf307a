"""Two-layer networks on the static graph: GAT and GraphSAGE."""

from functools import reduce
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from otgnet_jax.config import Config
from otgnet_jax.models.layers import MASKED, class_layer
from otgnet_jax.models.neighbourhoods import Neighbourhood
from otgnet_jax.models.noise import dropout

HIDDEN_HEADS, HIDDEN_UNITS = 8, 8  # of GAT's first layer


class GraphAttention(nn.Module):
    """Each head takes a softmax-weighted mean of z = W h over a node and its neighbours."""

    heads: int
    units: int

    def setup(self) -> None:
        glorot = nn.initializers.glorot_uniform()
        self.project = nn.Dense(self.heads * self.units, use_bias=False, kernel_init=glorot)
        self.ask = self.param("ask", glorot, (self.heads, self.units))
        self.offer = self.param("offer", glorot, (self.heads, self.units))

    def __call__(self, table: Array, hood: Neighbourhood) -> Array:
        z = self.project(table)
        own, others = self._attend(z, hood)
        z = z.reshape(len(z), self.heads, self.units)
        received = sum(a[..., None] * slot for a, slot in zip(others, hood.slots(z), strict=True))
        return (own[..., None] * hood.own(z) + hood.total(received)).reshape(len(own), -1)

    def attention(self, table: Array, hood: Neighbourhood) -> tuple[Array, list[Array]]:
        """Weights of the targets themselves, [targets, heads], and per slot, [columns, heads]."""
        return self._attend(self.project(table), hood)

    def _attend(self, z: Array, hood: Neighbourhood) -> tuple[Array, list[Array]]:
        asked, offered = self._per_head(hood.own(z), self.ask), self._per_head(z, self.offer)
        own = nn.leaky_relu(asked + hood.own(offered), 0.2)
        weights, asked = hood.weight[..., None], hood.spread(asked)
        scores = jnp.where(
            weights > 0, nn.leaky_relu(asked + jnp.stack(hood.slots(offered)), 0.2), MASKED
        )
        peak = hood.peak(reduce(jnp.maximum, jax.lax.stop_gradient(scores)))
        peak = jnp.maximum(peak, jax.lax.stop_gradient(own))
        own, others = jnp.exp(own - peak), weights * jnp.exp(scores - hood.spread(peak))
        scale = 1 / (own + hood.total(others.sum(0)))
        return own * scale, list(jnp.unstack(others * hood.spread(scale)))

    def _per_head(self, z: Array, vectors: Array) -> Array:
        """Each head's dot product, as one matrix product: faster than many short sums."""
        return z @ (vectors[..., None] * jnp.eye(self.heads)[:, None]).reshape(-1, self.heads)


class NeighbourMean(nn.Module):
    """ReLU(W [h ; Σ h_u / (degree + 1)])."""

    width: int

    @nn.compact
    def __call__(self, table: Array, hood: Neighbourhood) -> Array:
        weights = hood.weight[..., None]
        received = sum(w * slot for w, slot in zip(weights, hood.slots(table), strict=True))
        mean = hood.total(received) / (hood.total(weights.sum(0)) + 1)
        both = jnp.concatenate([hood.own(table), mean], axis=1)
        return nn.relu(nn.Dense(self.width, use_bias=False)(both))


class StaticBackbone(nn.Module):
    """Subclasses give `embed`. The head is the one that the temporal baselines have."""

    config: Config
    classes: int  # room for this many

    def embed(self, table: Array, hoods: tuple[Any, Any], key: PRNGKeyArray | None) -> Array:
        """One row per target of the second layer. `key` is None outside training."""
        raise NotImplementedError

    @nn.compact
    def __call__(
        self,
        table: Array,
        hoods: tuple[Any, Any],
        class_task: Array,
        key: PRNGKeyArray | None = None,
    ) -> tuple[Array, Array]:
        """Logits with unseen classes masked, and embeddings."""
        embedding = self.embed(table, hoods, key)
        logits = class_layer(self.classes, "head")(embedding)
        return jnp.where(class_task >= 0, logits, MASKED), embedding


class GAT(StaticBackbone):
    """Veličković et al., 2018."""

    def setup(self) -> None:
        self.first = GraphAttention(HIDDEN_HEADS, HIDDEN_UNITS)
        self.second = GraphAttention(1, self.config.width)

    def embed(self, table: Array, hoods: tuple[Any, Any], key: PRNGKeyArray | None) -> Array:
        hidden = nn.elu(self.first(dropout(key, 1, table, self.config.dropout), hoods[0]))
        return self.second(dropout(key, 2, hidden, self.config.dropout), hoods[1])

    def attention(self, table: Array, hood: Neighbourhood) -> tuple[Array, list[Array]]:
        """The first layer's weights."""
        return self.first.attention(table, hood)


class GraphSAGE(StaticBackbone):
    """Hamilton et al., 2017, in the form that ContinualGNN uses: it has no dropout."""

    def setup(self) -> None:
        self.first = NeighbourMean(self.config.width)
        self.second = NeighbourMean(self.config.width)

    def embed(self, table: Array, hoods: tuple[Any, Any], key: PRNGKeyArray | None) -> Array:
        return self.second(self.first(table, hoods[0]), hoods[1])
