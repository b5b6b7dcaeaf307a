"""What TGAT, TGN and TREND have in common."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from otgnet_jax.graph.queries import Hop, Queries, Values
from otgnet_jax.models.backbone import Backbone
from otgnet_jax.models.layers import class_layer, dropout

DROPOUT_SALT, NEGATIVE_SALT = range(2)


class Baseline(Backbone):
    """A linear head on the embedding, with dropout between them."""

    @nn.compact
    def classify(self, embedding: Array, features: Array, key: PRNGKeyArray | None) -> Array:
        kept = dropout(key, DROPOUT_SALT, embedding, self.config.dropout)
        return class_layer(self.classes, "head")(kept)


def first_layer_rows(queries: Queries) -> tuple[Values, Hop]:
    """The nodes that the first layer embeds, and their neighbours.

    With two layers, each query's node is followed by its neighbours, each as of its own event.
    """
    if len(queries.hops) == 1:
        return queries.centre, queries.hops[0]

    def join(own: Values, theirs: Values) -> Array:
        return jnp.concatenate([own[:, None], theirs], axis=1).reshape(-1, *own.shape[1:])

    near, far = queries.hops
    return join(queries.centre, near.nodes), jax.tree.map(join, near, far)


def second_layer_inputs(hidden: Array, queries: Queries) -> tuple[Array, Array]:
    """Splits the first layer's output into each query's own row and its neighbours' rows."""
    hidden = hidden.reshape(len(queries.centre), -1, hidden.shape[-1])
    return hidden[:, 0], hidden[:, 1:]
