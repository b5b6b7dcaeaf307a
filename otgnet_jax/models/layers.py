"""Small parts that several backbones share."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

MASKED = -1e9  # a logit that no softmax or argmax picks; finite, so gradients stay finite
# cos(2πt) on [-½, ½] in powers of t², highest first.
_COSINE_TERMS = (
    np.polynomial.Chebyshev.interpolate(lambda u: np.cos(2 * np.pi * u**0.5), 6, (0, 0.25))
    .convert(kind=np.polynomial.Polynomial)
    .coef[::-1]
    .astype(np.float32)
)


class TimeCode(nn.Module):
    """cos(ω·age + φ), with ω learned through its logarithm."""

    width: int

    @nn.compact
    def __call__(self, ages: Float[Array, "..."]) -> Float[Array, "... width"]:
        spread = np.linspace(np.log(10), np.log(0.001), self.width, dtype=np.float32)
        log_frequency = self.param("log_frequency", lambda _: jnp.asarray(spread))
        phase = self.param("phase", nn.initializers.zeros, (self.width,))
        return cosine(ages[..., None] * jnp.exp(log_frequency) + phase)


def cosine(angle: Array) -> Array:
    """cos to within 1e-6, as a polynomial: on a CPU `jnp.cos` is a library call per element."""
    turns = angle * np.float32(0.5 / np.pi)
    square = (turns - jnp.round(turns)) ** 2
    return functools.reduce(lambda total, term: total * square + term, _COSINE_TERMS)


def class_layer(classes: int, name: str | None = None) -> nn.Dense:
    """One output per class. It starts at zero, so room for more classes changes nothing."""
    return nn.Dense(classes, kernel_init=nn.initializers.zeros, dot_general=_narrow_dot, name=name)


def _narrow_dot(x: Array, kernel: Array, *dimensions: Any, **options: Any) -> Array:
    """x @ kernel, with the kernel's gradient found as gᵀx: xᵀg takes a CPU four times as long.

    The choice between equals keeps XLA from cancelling the transposes. An optimization barrier
    would too, but under `vmap` it can abort the CPU compiler.
    """
    turned = kernel.T
    return lax.dot_general(x, jnp.where(turned > 0, turned, turned).T, *dimensions, **options)


def rows(table: Array, index: Array) -> Array:
    """`table[index]` without bounds checks: the host has made every index valid."""
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def masked_softmax(scores: Float[Array, "... n"], present: Bool[Array, "... n"]) -> Array:
    """A softmax over the present slots; all zeros where there are none."""
    return jax.nn.softmax(jnp.where(present, scores, MASKED)) * present


def weighted_rows(
    table: Float[Array, "rows dim"], index: Int[Array, "... n"], weights: Float[Array, "... n"]
) -> Float[Array, "... dim"]:
    """Σ_j weights_j · table[index_j]."""
    return jnp.einsum("...n,...nd->...d", weights, rows(table, index))


def cross_entropy(logits: Float[Array, "rows classes"], labels: Int[Array, " rows"]) -> Array:
    """One loss per row; zero for a row without a label."""
    return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, logits.shape[-1])).sum(-1)


def masked_mean(values: Array, mask: Array) -> Array:
    return (values * mask).sum() / jnp.maximum(mask.sum(), 1)


def own_head(logits: Array, labels: Array, class_task: Array, per_task: bool) -> Array:
    """With a head per task, masks the classes outside the task of each row's label."""
    if not per_task:
        return logits
    return jnp.where(class_task == class_task[labels][:, None], logits, MASKED)


def class_loss(logits: Array, labels: Array, class_task: Array, per_task: bool) -> Array:
    return cross_entropy(own_head(logits, labels, class_task, per_task), labels)
