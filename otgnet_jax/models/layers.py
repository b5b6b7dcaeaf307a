"""Small parts that several backbones share."""

import math

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from otgnet_jax.graph.queries import Values
from otgnet_jax.models.speed import cos, uniform

MASKED = -1e9  # a logit that no softmax or argmax picks; finite, so gradients stay finite


class TimeCode(nn.Module):
    """Φ(age) = cos(ω·age + φ), with ω learned through its logarithm."""

    width: int

    @nn.compact
    def __call__(self, ages: Float[Values, "*any"]) -> Float[Array, "*any width"]:
        spread = np.linspace(np.log(10), np.log(0.001), self.width, dtype=np.float32)
        log_frequency = self.param("log_frequency", lambda _: jnp.asarray(spread))
        phase = self.param("phase", nn.initializers.zeros, (self.width,), jnp.float32)
        chex.assert_shape([log_frequency, phase], (self.width,))
        return cos(jnp.asarray(ages)[..., None] * jnp.exp(log_frequency) + phase)


def class_layer(classes: int, name: str | None = None) -> nn.Dense:
    """One output per class. It starts at zero, so room for more classes changes nothing."""
    return nn.Dense(classes, kernel_init=nn.initializers.zeros, name=name)


def joined(*parts: Values | None) -> Array:
    """[a ; b ; …] along the last axis. A part that is None is left out; a single row serves all."""
    first, *rest = (part for part in parts if part is not None)
    rest = [jnp.broadcast_to(part, (*first.shape[:-1], part.shape[-1])) for part in rest]
    return jnp.concatenate([first, *rest], axis=-1)


def dropout(key: PRNGKeyArray | None, salt: int, x: Array, rate: float) -> Array:
    """Without a key, as in scoring, this is the identity."""
    if key is None or rate == 0:
        return x
    return jnp.where(uniform(key, salt, x.shape) >= rate, x / (1 - rate), 0)


def jitter(key: PRNGKeyArray | None, salt: int, x: Array, deviation: float) -> Array:
    """Adds centred uniform noise. Without a key this is the identity."""
    if key is None or deviation == 0:
        return x
    return x + (uniform(key, salt, x.shape) - 0.5) * (deviation * math.sqrt(12))


def masked_softmax(scores: Float[Values, "*any n"], present: Bool[Values, "*#any n"]) -> Array:
    """A softmax over the present slots; all zeros where there are none."""
    return jax.nn.softmax(jnp.where(present, scores, MASKED)) * present


def masked_mean(values: Array, mask: Values) -> Array:
    return (values * mask).sum() / jnp.maximum(mask.sum(), 1)


def cross_entropy(logits: Float[Values, "rows classes"], labels: Int[Values, " rows"]) -> Array:
    """One loss per row; zero for a row without a label."""
    truth = jax.nn.one_hot(labels, logits.shape[-1], dtype=logits.dtype)
    return -(jax.nn.log_softmax(logits) * truth).sum(-1)


def own_head(logits: Array, labels: Values, class_task: Values, per_task: bool) -> Array:
    """With a head per task, masks the classes outside the task of each row's label."""
    if not per_task:
        return logits
    return jnp.where(class_task == jnp.asarray(class_task)[labels][:, None], logits, MASKED)


def class_loss(logits: Array, labels: Values, class_task: Values, per_task: bool) -> Array:
    return cross_entropy(own_head(logits, labels, class_task, per_task), labels)
