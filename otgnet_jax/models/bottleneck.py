"""The information bottleneck: keep what a node says, drop what gives its class away."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Float, Int

from otgnet_jax.graph.queries import Values

CRITIC_WIDTH = 32
CRITIC_RANGE = 10.0
CLASS_CRITIC_SHARPNESS = 10.0


class Encoder(nn.Module):
    """E. Its output is bounded, so it cannot outrun the critics by growing."""

    width: int

    @nn.compact
    def __call__(self, x: Float[Values, "rows dim"]) -> Float[Array, "rows width"]:
        hidden = nn.relu(nn.Dense(self.width, name="hidden")(x))
        return jnp.tanh(nn.Dense(self.width, name="output")(hidden))


class ClassCritic(nn.Module):
    """q(y|z), a softmax over distances to the classes' means: gives CLUB's bound on I(Z;Y).

    The means are the maximum-likelihood fit to the rows at hand. A q trained by gradient steps
    lags behind E, which then learns to mislead it while z still gives the class away.
    """

    classes: int

    def __call__(self, z: Float[Array, "rows dim"], labels: Int[Values, " rows"]) -> Array:
        members, known = jax.nn.one_hot(labels, self.classes, dtype=z.dtype), (labels >= 0)[:, None]
        # Both variances are least around the mean, so no gradient flows through it.
        z = (z - stop_gradient((z * known).sum(0) / jnp.maximum(known.sum(), 1))) * known
        # All else cancels between CLUB's two terms: what is left is the variance between classes.
        between = ((members.T @ z) ** 2 / jnp.maximum(members.sum(0), 1)[:, None]).sum()
        return CLASS_CRITIC_SHARPNESS * between / ((z**2).sum() + 1e-3)


class ContentCritic(nn.Module):
    """T(x, z), a scaled cosine: gives MINE's bound on I(Z;X) over all pairs of rows."""

    @nn.compact
    def __call__(self, x: Float[Values, "rows dim"], z: Float[Array, "rows width"]) -> Array:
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

    def __call__(self, x: Float[Values, "rows dim"]) -> Float[Array, "rows width"]:
        """z, the class-agnostic part of x. It passes no gradient: only `terms` trains E."""
        chex.assert_rank(x, 2)
        z = self.encoder(x)
        if self.is_initializing():
            self.content_critic(x, z)
        return stop_gradient(z)

    def terms(
        self, x: Float[Values, "rows dim"], labels: Int[Values, " rows"], beta: float = 0.3
    ) -> dict[str, Array]:
        """The entry "loss" bounds I(Z;Y) − β I(Z;X). A label of -1 marks a row without a class."""
        chex.assert_rank(x, 2)
        chex.assert_shape(labels, (len(x),))
        x = stop_gradient(x)
        z = self.encoder(x)
        club = self.class_critic(z, labels)
        mine = self.content_critic(x, z)
        return {"loss": club - beta * mine, "club": club, "mine": mine}


def _unit(vectors: Array) -> Array:
    return vectors * jax.lax.rsqrt((vectors**2).sum(-1, keepdims=True) + 1e-6)
