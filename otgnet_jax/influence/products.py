"""Derivatives of the loss over one chunk: gradients, curvature products and slopes."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree
from optax import tree

from otgnet_jax.influence import trees
from otgnet_jax.influence.chunks import Chunk, batching, map_batches, on_devices, sum_batches
from otgnet_jax.influence.compiling import compiled
from otgnet_jax.influence.objective import Objective
from otgnet_jax.influence.spectrum import Matvec
from otgnet_jax.influence.splitting import split_loss


def linearised(function: Callable, point: PyTree) -> tuple[PyTree, Callable, Callable]:
    """The value at `point`, and products with the Jacobian and with its transpose.

    Both come from reverse mode, the only one that a `custom_vjp` function has.
    """
    value, pull = jax.vjp(function, point)
    push = jax.vjp(lambda x: pull(x)[0], tree.zeros_like(value))[1]
    return value, lambda x: push(x)[0], lambda x: pull(x)[0]


def batch_operator(model: Objective, curvature: str, batch: PyTree, weights: Array) -> Matvec:
    """Products with the curvature of Σ weights · losses.

    The curvature "fisher" is Gauss-Newton's, or the empirical Fisher where that cannot be found.
    Whatever does not depend on the vector is computed here, once, and not in each product.
    """
    if curvature == "hessian":
        gradient = jax.grad(lambda free: jnp.sum(weights * model.losses(free, batch)))
        bend = jax.vjp(gradient, model.free)[1]
        return lambda vector: bend(vector)[0]

    parts = split_loss(model, batch)
    if parts.empirical and curvature == "gauss_newton":
        raise ValueError(
            "Gauss-Newton needs the network's outputs, which this loss does not show. Give it as "
            "ModelLoss(outputs, criterion)."
        )
    outputs, push, pull = linearised(parts.outputs, model.free)
    slope = jax.grad(lambda *point: jnp.sum(weights * parts.criterion(*point)), (0, 1))
    bend = jax.vjp(slope, outputs, model.free)[1]

    def product(vector: PyTree) -> PyTree:
        of_outputs, of_penalty = bend((push(vector), vector))
        return tree.add(pull(of_outputs), of_penalty) if parts.penalised else pull(of_outputs)

    return product


def mean_operator(chunk: Chunk, model: Objective, curvature: str, copies: int = 1) -> Matvec:
    """Products with the curvature of the chunk's mean loss."""
    plan, total = batching(chunk, model, copies), chunk.total_weight()
    if plan[0] == 1:
        batch, weights = chunk.batch(0, chunk.rows)
        local = batch_operator(model, curvature, batch, weights / total)
        return lambda vector: chunk.summed_over_devices(local(vector))

    def matvec(vector: PyTree) -> PyTree:
        def term(batch: PyTree, weights: Array) -> PyTree:
            return batch_operator(model, curvature, batch, weights / total)(vector)

        return sum_batches(chunk, plan, term, tree.zeros_like(vector))

    return matvec


def sampled_product(
    chunk: Chunk, model: Objective, curvature: str, size: int, key: Array, vector: PyTree
) -> PyTree:
    """An unbiased estimate of the mean product, from `size` rows on each device."""
    share = chunk.row_weights().sum() / chunk.total_weight()
    local = batch_operator(model, curvature, chunk.draw(key, size), share / size)
    return chunk.summed_over_devices(local(vector))


@on_devices("curvature")
def mean_product(chunk: Chunk, model: Objective, vector: PyTree, *, curvature: str) -> PyTree:
    return mean_operator(chunk, model, curvature)(vector)


@on_devices()
def mean_gradient(chunk: Chunk, model: Objective) -> PyTree:
    total = chunk.total_weight()

    def term(batch: PyTree, weights: Array) -> PyTree:
        return jax.grad(lambda free: (weights * model.losses(free, batch)).sum() / total)(
            model.free
        )

    return sum_batches(chunk, batching(chunk, model), term, tree.zeros_like(model.free))


@on_devices("length", runs="briefly")
def block(chunk: Chunk, start: Array, *, length: int) -> tuple[PyTree, Float[Array, " length"]]:
    """`length` rows from `start` and their weights, on every device.

    Rows past the end weigh 0. They and other padding, which may hold NaN, copy a real row.
    """
    rows = start + jnp.arange(length)
    if chunk.sharding:
        rows -= jax.lax.axis_index(chunk.axis) * chunk.rows
    here = (rows >= 0) & (rows < chunk.rows)
    rows = jnp.clip(rows, 0, chunk.rows - 1)
    weights = chunk.row_weights()[rows] * here
    batch = trees.take(chunk.data, jnp.where(weights == 0, chunk.row_weights().argmax(), rows))
    if not chunk.sharding:
        return batch, weights
    batches, weights = jax.lax.all_gather((batch, weights), chunk.axis)
    return trees.take(batches, (weights.argmax(axis=0), jnp.arange(length))), weights.max(axis=0)


@compiled()
def example_gradients(model: Objective, batch: PyTree, weights: Array) -> PyTree:
    """One gradient per row, stacked. Padding gives 0."""

    def gradient(row: PyTree, weight: Array) -> PyTree:
        alone = trees.take(row, None)
        gradient = jax.grad(lambda free: model.losses(free, alone)[0])(model.free)
        return tree.where(weight == 0, tree.zeros_like(gradient), gradient)

    return jax.vmap(gradient)(batch, weights)


@on_devices("stacked", runs="hot")
def slopes(
    chunk: Chunk, model: Objective, direction: PyTree, *, stacked: bool = False
) -> Float[Array, "*directions rows"]:
    """direction · ∇loss_i for every row, in forward mode: no gradient is ever formed."""

    def slope(batch: PyTree, direction: PyTree) -> Array:
        return linearised(lambda free: model.losses(free, batch), model.free)[1](direction)

    copies = len(jax.tree.leaves(direction)[0]) if stacked else 1
    function = jax.vmap(slope, (None, 0), 1) if stacked else slope
    plan = batching(chunk, model, copies)
    return map_batches(chunk, plan, lambda batch: function(batch, direction)).T
