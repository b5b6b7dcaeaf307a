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

        def attend(head: int) -> Array:
            probe = query @ (w_query[head] @ w_key[head].T * size**-0.5)
            weights = masked_softmax((probe[:, None] * events).sum(-1), present)
            return (weights[..., None] * events).sum(1) @ (w_value[head] @ w_out[head])

        return sum(map(attend, range(1, self.heads)), attend(0))


def with_code(vectors: Float[Array, "... dim"], code: Float[Array, "... time"]) -> Array:
    """Appends a time code to each vector; a single code serves them all."""
    code = jnp.broadcast_to(code, (*vectors.shape[:-1], code.shape[-1]))
    return jnp.concatenate([vectors, code], axis=-1)
