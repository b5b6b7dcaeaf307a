"""Two-layer networks on the static graph: GAT and GraphSAGE."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from otgnet_jax.config import Config
from otgnet_jax.models.layers import MASKED, class_layer, dropout, jitter
from otgnet_jax.models.neighbourhoods import Neighbourhood

HIDDEN_HEADS, HIDDEN_UNITS = 8, 8  # of GAT's first layer


class GraphAttention(nn.Module):
    """Each head takes a softmax-weighted mean of z = W h over a node and its neighbours."""

    heads: int
    units: int

    def setup(self) -> None:
        glorot = nn.initializers.glorot_uniform()
        self.project = nn.Dense(self.heads * self.units, use_bias=False, kernel_init=glorot)
        self.ask = self.param("ask", glorot, (self.heads, self.units), jnp.float32)
        self.offer = self.param("offer", glorot, (self.heads, self.units), jnp.float32)

    def __call__(self, table: Array, hood: Neighbourhood) -> Array:
        z = self.project(table)
        pooled = hood.pool(z.reshape(len(z), self.heads, self.units), self._attend(z, hood))
        return pooled.reshape(len(pooled), -1)

    def attention(self, table: Array, hood: Neighbourhood) -> Float[Array, "slots columns heads"]:
        return self._attend(self.project(table), hood)

    def _attend(self, z: Array, hood: Neighbourhood) -> Array:
        asked, offered = self._per_head(hood.own(z), self.ask), self._per_head(z, self.offer)
        scores = hood.spread(asked) + hood.slots(offered)
        scores = jnp.maximum(scores, 0.2 * scores) + MASKED * (hood.weight == 0)[..., None]
        peak = hood.peak(jax.lax.stop_gradient(scores).max(0))
        odds = hood.weight[..., None] * jnp.exp(scores - hood.spread(peak))
        total = hood.total(odds.sum(0))
        return odds / hood.spread(total + (total == 0))  # only padding has no weight at all

    def _per_head(self, z: Array, vectors: Array) -> Array:
        """Each head's dot product, as one matrix product: faster than many short sums."""
        return z @ (vectors[..., None] * jnp.eye(self.heads, dtype=z.dtype)[:, None]).reshape(
            -1, self.heads
        )


class NeighbourMean(nn.Module):
    """ReLU(W [h ; Σ h_u / (degree + 1)])."""

    width: int

    @nn.compact
    def __call__(self, table: Array, hood: Neighbourhood) -> Array:
        own, size = hood.own(table), jnp.maximum(hood.total(hood.weight.sum(0)), 1)
        both = jnp.hstack([own, (hood.pool(table, hood.weight) - own) / size[:, None]])
        return nn.relu(nn.Dense(self.width, use_bias=False)(both))


class StaticBackbone(nn.Module):
    """Subclasses give `embed`. The head is the one that the temporal baselines have."""

    config: Config
    classes: int  # room for this many

    reads_edges: ClassVar[bool] = False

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

    def attention(self, table: Array, hood: Neighbourhood) -> Array:
        """The first layer's weights."""
        return self.first.attention(table, hood)


class GraphSAGE(StaticBackbone):
    """Hamilton et al., 2017, in the form that ContinualGNN uses."""

    def setup(self) -> None:
        self.first = NeighbourMean(self.config.width)
        self.second = NeighbourMean(self.config.width)

    def embed(self, table: Array, hoods: tuple[Any, Any], key: PRNGKeyArray | None) -> Array:
        table = jitter(key, 1, table, self.config.feature_noise)
        return self.second(self.first(table, hoods[0]), hoods[1])
