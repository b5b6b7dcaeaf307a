"""The information bottleneck: keep what a node says, drop what gives its class away."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Float, Int

from otgnet_jax.models.layers import class_layer, cross_entropy, masked_mean

CRITIC_WIDTH = 32
CRITIC_RANGE = 10.0


class Encoder(nn.Module):
    """E. Its output is bounded, so it cannot outrun the critics by growing."""

    width: int

    @nn.compact
    def __call__(self, x: Float[Array, "rows dim"]) -> Float[Array, "rows dim"]:
        return jnp.tanh(nn.Dense(self.width)(nn.relu(nn.Dense(self.width)(x))))


class ClassCritic(nn.Module):
    """q(y|z), a softmax classifier: gives its own loss and CLUB's bound on I(Z;Y)."""

    classes: int

    @nn.compact
    def __call__(self, z: Float[Array, "rows dim"], labels: Int[Array, " rows"]) -> tuple:
        layer = class_layer(self.classes)
        known = labels >= 0
        targets = jax.nn.one_hot(labels, self.classes)
        prior = targets.sum(0) / jnp.maximum(known.sum(), 1)
        logits = layer(stop_gradient(z))
        fit = masked_mean(cross_entropy(jnp.where(prior > 0, logits, -1e9), labels), known)
        # The softmax's normaliser and the bias cancel between CLUB's two terms.
        evidence = z @ stop_gradient(layer.variables["params"]["kernel"])
        return fit, masked_mean((evidence * (targets - prior)).sum(-1), known)


class ContentCritic(nn.Module):
    """T(x, z), a scaled cosine: gives MINE's bound on I(Z;X) over all pairs of rows."""

    @nn.compact
    def __call__(self, x: Float[Array, "rows dim"], z: Float[Array, "rows dim"]) -> Array:
        left, right = (_unit(nn.Dense(CRITIC_WIDTH)(side)) for side in (x, z))
        joint = (left * right).sum(-1).mean()
        return CRITIC_RANGE * joint - jnp.log(jnp.exp(CRITIC_RANGE * left @ right.T).mean())


class Bottleneck(nn.Module):
    """The encoder and both critics, trained together in one backward pass."""

    width: int
    classes: int

    def setup(self) -> None:
        self.encoder = Encoder(self.width)
        self.class_critic = ClassCritic(self.classes)
        self.content_critic = ContentCritic()

    def __call__(self, x: Float[Array, "rows dim"]) -> Float[Array, "rows dim"]:
        """The class-agnostic part of x. No other loss reaches the encoder, or x, through it."""
        return stop_gradient(self.encoder(stop_gradient(x)))

    def terms(self, x: Array, labels: Array, beta: float) -> dict[str, Array]:
        x = stop_gradient(x)
        z = self.encoder(x)
        fit, club = self.class_critic(z, labels)
        mine = self.content_critic(x, z)
        # Information is never negative: below zero, E would only be misleading a stale q.
        return {"loss": fit + nn.relu(club) - beta * mine, "club": club, "mine": mine}


def _unit(vectors: Array) -> Array:
    return vectors * jax.lax.rsqrt((vectors**2).sum(-1, keepdims=True) + 1e-6)
