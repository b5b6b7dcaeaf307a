"""The information bottleneck: keep what a node says, drop what gives its class away."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Float, Int

CRITIC_WIDTH = 32
CRITIC_RANGE = 10.0
CLASS_CRITIC_SHARPNESS = 10.0


class Encoder(nn.Module):
    """E. Its output is bounded, so it cannot outrun the critics by growing."""

    width: int

    @nn.compact
    def __call__(self, x: Float[Array, "rows dim"]) -> Float[Array, "rows dim"]:
        hidden = nn.relu(nn.Dense(self.width, name="hidden")(x))
        return jnp.tanh(nn.Dense(self.width, name="output")(hidden))


class ClassCritic(nn.Module):
    """q(y|z), a softmax over distances to the classes' means: gives CLUB's bound on I(Z;Y).

    The means are the maximum-likelihood fit to the rows at hand. A q trained by gradient steps
    lags behind E, which then learns to mislead it while z still gives the class away.
    """

    classes: int

    def __call__(self, z: Float[Array, "rows dim"], labels: Int[Array, " rows"]) -> Array:
        members, known = jax.nn.one_hot(labels, self.classes), (labels >= 0)[:, None]
        z = (z - (z * known).sum(0) / jnp.maximum(known.sum(), 1)) * known
        # All else cancels between CLUB's two terms: what is left is the variance between classes.
        between = ((members.T @ z) ** 2 / jnp.maximum(members.sum(0), 1)[:, None]).sum()
        return CLASS_CRITIC_SHARPNESS * between / ((z**2).sum() + 1e-3)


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
        club = self.class_critic(z, labels)
        mine = self.content_critic(x, z)
        return {"loss": club - beta * mine, "club": club, "mine": mine}


def _unit(vectors: Array) -> Array:
    return vectors * jax.lax.rsqrt((vectors**2).sum(-1, keepdims=True) + 1e-6)
