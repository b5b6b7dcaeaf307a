"""Attention over a node's latest events: OTGNet's, and the multi-head one of TGAT and TGN."""

import chex
import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from otgnet_jax.graph.queries import Values
from otgnet_jax.models.layers import TimeCode, joined, masked_softmax


class NeighbourAttention(nn.Module):
    """m = Σ α_j k_j, with k_j = W_k [h_j ; Φ(age_j)] and α = softmax LeakyReLU(a · [W_q x ; k_j]).

    A query with no neighbour gets zero.
    """

    width: int
    time_width: int

    @nn.compact
    def __call__(
        self,
        query: Float[Values, "queries own"],
        neighbours: Float[Values, "queries n dim"],
        ages: Float[Values, "queries n"],
        mask: Bool[Values, "queries n"],
    ) -> Float[Array, "queries width"]:
        chex.assert_rank([query, neighbours], [2, 3])
        chex.assert_shape([ages, mask], (len(query), neighbours.shape[1]))
        chex.assert_equal_shape_prefix([query, neighbours], 1)
        matrix, normal, width = nn.initializers.lecun_normal(), nn.initializers.normal, self.width
        w_query = self.param("query", matrix, (query.shape[-1], width), jnp.float32)
        w_key = self.param("key", matrix, (neighbours.shape[-1], width), jnp.float32)
        w_time = self.param("time_key", normal(0.1), (self.time_width, width), jnp.float32)
        a_query, a_key = self.param("vector", normal(width**-0.5), (2, width), jnp.float32)
        code = TimeCode(self.time_width, name="time_code")(ages)

        # k_j is linear in its inputs, so W_k is applied to `a` and to the sum, never per neighbour.
        scores = neighbours @ (w_key @ a_key) + code @ (w_time @ a_key)
        scores += (query @ (w_query @ a_query))[:, None]
        alpha = masked_softmax(nn.leaky_relu(scores, 0.2), mask)
        mean = joined(*(jnp.einsum("qn,qnd->qd", alpha, x) for x in (neighbours, code)))
        return mean @ jnp.vstack([w_key, w_time])


class EventAttention(nn.Module):
    """[softmax(q W_Q (Z W_K)ᵀ / √k) Z W_V for each head] W_O, or zero with no event.

    W_K is folded into W_Q and W_V into W_O, so no matrix is applied per neighbour.
    """

    heads: int
    width: int

    @nn.compact
    def __call__(
        self,
        query: Float[Array, "rows own"],
        events: Float[Array, "rows n dim"],
        present: Bool[Values, "rows n"],
    ) -> Float[Array, "rows width"]:
        dim = query.shape[-1]
        size = -(-dim // self.heads)
        per_head = nn.initializers.lecun_normal(batch_axis=(0,))
        w_query, w_key, w_value = (
            self.param(name, per_head, (self.heads, inputs.shape[-1], size), jnp.float32)
            for name, inputs in (("query", query), ("key", events), ("value", events))
        )
        shape = self.heads, size, self.width
        w_out = self.param("out", nn.initializers.lecun_normal(), shape, jnp.float32)

        match = jnp.einsum("hak,hbk->ahb", w_query, w_key).reshape(dim, -1) * size**-0.5

        # Head by head, because a CPU multiplies many tiny matrices far slower than vectors.
        def mean_event(probe: Array) -> Array:
            weights = masked_softmax(jnp.einsum("qd,qnd->qn", probe, events), present)
            return jnp.einsum("qn,qnd->qd", weights, events)

        probes = jnp.split(query @ match, self.heads, axis=-1)
        means = jnp.concatenate([mean_event(probe) for probe in probes], axis=-1)
        return means @ (w_value @ w_out).reshape(-1, self.width)
