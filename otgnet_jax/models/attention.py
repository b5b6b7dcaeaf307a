"""Multi-head attention over a node's latest events, shared by TGAT and TGN."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from otgnet_jax.models.layers import masked_softmax


class EventAttention(nn.Module):
    """[softmax(q W_Q (Z W_K)ᵀ / √k) Z W_V for each head] W_O, or zero with no event.

    W_K is folded into W_Q and W_V into W_O, so no matrix is applied per neighbour.
    """

    heads: int
    width: int

    @nn.compact
    def __call__(
        self,
        query: Float[Array, "rows dim"],
        events: Float[Array, "rows n dim"],
        present: Bool[Array, "rows n"],
    ) -> Float[Array, "rows width"]:
        dim = query.shape[-1]
        size = -(-dim // self.heads)
        per_head = nn.initializers.lecun_normal(batch_axis=(0,))
        w_query, w_key, w_value = (
            self.param(name, per_head, (self.heads, dim, size))
            for name in ("query", "key", "value")
        )
        w_out = self.param("out", nn.initializers.lecun_normal(), (self.heads, size, self.width))

        match = jnp.einsum("hak,hbk->ahb", w_query, w_key).reshape(dim, -1) * size**-0.5

        # Head by head, because a CPU multiplies many tiny matrices far slower than vectors.
        def mean_event(probe: Array) -> Array:
            weights = masked_softmax(jnp.einsum("qd,qnd->qn", probe, events), present)
            return jnp.einsum("qn,qnd->qd", weights, events)

        probes = jnp.split(query @ match, self.heads, axis=-1)
        means = jnp.concatenate([mean_event(probe) for probe in probes], axis=-1)
        return means @ (w_value @ w_out).reshape(-1, self.width)


def with_code(vectors: Float[Array, "... dim"], code: Float[Array, "... time"]) -> Array:
    """Appends a time code to each vector; a single code serves them all."""
    code = jnp.broadcast_to(code, (*vectors.shape[:-1], code.shape[-1]))
    return jnp.concatenate([vectors, code], axis=-1)
