"""Fit EK-FAC's factors in two passes: the sides' covariances, then the curvature in their bases."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree
from optax import tree

from otgnet_jax.influence import trees
from otgnet_jax.influence.blocks import Bases, Block, Gradient, Matrix, find_blocks, rotate
from otgnet_jax.influence.chunks import Chunk, on_devices, sum_batches
from otgnet_jax.influence.compiling import compiled, from_shapes
from otgnet_jax.influence.examples import Examples
from otgnet_jax.influence.factors import Factors, describe, fingerprint
from otgnet_jax.influence.gradients import FEW_OUTPUTS, Draw, Recording, row_bytes
from otgnet_jax.influence.limits import progress, require_memory
from otgnet_jax.influence.objective import Objective
from otgnet_jax.influence.splitting import split_loss
from otgnet_jax.influence.terms import Outer

_POSITIONS = 2**20  # about as many as are sent back through the network, where rows are few
_TRAFFIC = 2**32  # and the bytes of their activations, which count frozen layers too
# Chosen by how well scores predict retraining, on the benchmarks' validation images.
_MOST_DAMPING = 4.0  # times the mean eigenvalue
_REFINED_DAMPING = 14.0
_SHORT_FIT = 2**30  # parameters times examples
_FORMED_VALUES = 2**21  # of gradients that are formed at once; they stay in the cache


@dataclasses.dataclass(frozen=True)
class Survey:
    """What one trace of the loss shows."""

    blocks: tuple[Block, ...]
    outputs: int
    predictions: int  # of one example: 1 for a class, and the tokens for a text
    positions: int
    empirical: bool
    penalised: bool


def fit(model: Objective, examples: Examples, draws: int | None, seed: int) -> Factors:
    first, count = examples.first, examples.count
    survey = _survey(model, trees.shapes(first.data, rows=1))
    blocks, dtype, size = survey.blocks, model.free[0].dtype, tree.size(model.free)
    sides = [
        tuple(
            (x.shape[0], n, n) if on else None for n, on in zip(x.shape[1:], x.rotated, strict=True)
        )
        for x in blocks
    ]
    side_values = sum(math.prod(shape) for pair in sides for shape in pair if shape)
    require_memory("EK-FAC's factors", (2 * side_values + 3 * size) * dtype.itemsize)
    if draws is None:
        traffic = count * max(row_bytes(model, first.data), 1)
        positions = count * survey.positions
        affordable = min(_POSITIONS // positions, _TRAFFIC // traffic, 2**26 // size)
        draws = min(max(affordable, 1), FEW_OUTPUTS)

    def static(data: PyTree) -> dict:
        """A stream's batches may differ in length, and so in their outputs."""
        outputs = _survey(model, trees.shapes(data, rows=1)).outputs
        exact = outputs <= min(draws, FEW_OUTPUTS)
        return {"blocks": blocks, "draws": outputs if exact else draws, "exact": exact}

    # Waiting makes progress true. A short fit does not wait, and compiles a stage as the last runs.
    is_short = examples.whole and size * count < _SHORT_FIT
    wait: Callable = (lambda arrays: arrays) if is_short else jax.block_until_ready

    def zeros(shape: tuple | None) -> Array | None:
        return None if shape is None else jax.device_put(np.zeros(shape, dtype))

    def summed(stage: str, function: Callable, total: PyTree, *arrays: PyTree) -> PyTree:
        for chunk, ids in examples.batches(
            stage, model, lambda x: static(x)["draws"] * row_bytes(model, x)
        ):
            numbered = chunk.with_data((chunk.data, examples.ranks(ids, chunk.rows)))
            total = function(numbered, total, model, seed, *arrays, **static(chunk.data))
            wait(total)
        return total

    covariances = summed("covariances", _add_covariances, [tuple(map(zeros, x)) for x in sides])
    matrices, structure = jax.tree.flatten(covariances)
    del covariances
    costs = [x.size * x.shape[-1] for x in matrices]
    with progress("eigenvectors", sum(costs), examples.shows_progress) as bar:
        for index, cost in enumerate(costs):
            matrices[index] = wait(_eigenvectors(matrices[index]))
            bar.update(cost)
    bases = jax.tree.unflatten(structure, matrices)
    start = [zeros(block.shape) for block in blocks], zeros(())
    squares, weight = summed("eigenvalues", _add_squares, start, bases)
    penalty = _penalty(first, model, bases, blocks=blocks) if survey.penalised else None
    values, (damping, refining) = _finish(
        squares, weight, penalty, examples.real_count * float(survey.predictions)
    )
    marks = fingerprint(model)
    return Factors(
        bases, values, damping, refining, marks, blocks, describe(model), survey.empirical
    )


@from_shapes
def _survey(model: Objective, batch: PyTree) -> Survey:
    parts = split_loss(model, batch)
    leaves = jax.tree.leaves(jax.eval_shape(parts.outputs, model.free))
    outputs, predictions = sum(x.size for x in leaves), max(math.prod(x.shape[:-1]) for x in leaves)
    draw = Draw(jnp.int32(0), None if outputs <= FEW_OUTPUTS else jax.random.key(0))
    terms = Recording(model, batch, draw).terms
    positions = [x.right.shape[1] for own in terms for x in own if isinstance(x, Outer)]
    blocks = find_blocks(terms, model.free)
    return Survey(
        blocks, outputs, predictions, max(positions, default=1), parts.empirical, parts.penalised
    )


def _accumulate(
    chunk: Chunk,
    total: PyTree,
    model: Objective,
    seed: Array,
    term: Callable[[list[Gradient], Array], PyTree],
    blocks: tuple[Block, ...],
    draws: int,
    exact: bool,
) -> PyTree:
    """Adds term(a batch's gradients, its weights) over all batches and draws."""

    def draw(column: Array, rank: Array) -> Draw:
        if exact:
            return Draw(column, None)
        return Draw(column, jax.random.fold_in(jax.random.key(seed), rank * draws + column))

    recording = Recording(model, chunk.data[0], draw(jnp.int32(0), jnp.int32(0)))
    gradients = recording.by_block(blocks)

    def of_batch(batch: PyTree, weights: Array) -> PyTree:
        def of_draw(column: Array) -> PyTree:
            found = jax.vmap(lambda row, rank: gradients(row, draw(column, rank)))(*batch)
            return term(found, (weights if exact else weights / draws).astype(model.free[0].dtype))

        # The layers' inputs are the same in every draw, and `vmap` works on them once.
        each = jax.vmap(of_draw, axis_name="draws")(jnp.arange(draws, dtype=jnp.int32))
        return jax.tree.map(lambda x: x.sum(axis=0), each)

    with jax.default_matmul_precision("highest"):
        return sum_batches(chunk, chunk.plan, of_batch, total)


@on_devices("blocks", "draws", "exact", donate_argnums=1)
def _add_covariances(
    chunk: Chunk, total: PyTree, model: Objective, seed: Array, **static: PyTree
) -> PyTree:
    def covariance(side: Array, other: Array, weights: Array) -> Array:
        # A position counts by the length of its other side. That also leaves padding out.
        used: Any = 1.0
        if other.ndim == side.ndim:
            used = jnp.sqrt(jax.lax.psum((other**2).sum(axis=3), "draws"))
        side = side * jnp.sqrt(weights[:, None, None] * used)[..., None]
        return jnp.einsum("bspi,bspj->sij", side, side)

    def term(gradients: list[Gradient], weights: Array) -> list:
        return [
            (
                covariance(x.left, x.right, weights) if block.rotated[0] else None,
                covariance(x.right, x.left, weights) if block.rotated[1] else None,
            )
            for x, block in zip(gradients, static["blocks"], strict=True)
        ]

    return _accumulate(chunk, total, model, seed, term, **static)


@compiled(runs="briefly")
def _eigenvectors(covariance: Array) -> Array:
    scale = jnp.abs(covariance).max(axis=(1, 2), keepdims=True)
    return jnp.linalg.eigh(covariance / jnp.where(scale == 0, 1, scale))[1]


@on_devices("blocks", "draws", "exact", donate_argnums=1)
def _add_squares(
    chunk: Chunk, total: PyTree, model: Objective, seed: Array, bases: list[Bases], **static: PyTree
) -> PyTree:
    def squares(block: Block, own: Bases, gradients: Gradient, weights: Array) -> Matrix:
        gradients = jax.vmap(lambda x: x.in_bases(own))(gradients)
        if gradients.is_thin and gradients.rest is None:
            left, right, _ = gradients.squared()
            sides = left, right * weights[:, None, None, None]
            as_positions = (x.swapaxes(0, 1).reshape(x.shape[1], -1, *x.shape[3:]) for x in sides)
            return Gradient(*as_positions).formed(block.shape)

        def add(total: Matrix, group: tuple[Gradient, Array]) -> tuple[Matrix, None]:
            formed = jax.vmap(lambda x: x.formed(block.shape))(group[0])
            return total + (group[1][:, None, None, None] * formed**2).sum(axis=0), None

        size = _FORMED_VALUES // (math.prod(block.shape) * static["draws"])
        groups = trees.in_groups((gradients, weights), size)
        return jax.lax.scan(add, jnp.zeros(block.shape, weights.dtype), groups)[0]

    def term(gradients: list[Gradient], weights: Array) -> tuple:
        each = map(functools.partial(squares, weights=weights), static["blocks"], bases, gradients)
        return list(each), weights.sum() / (static["draws"] if static["exact"] else 1)

    return _accumulate(chunk, total, model, seed, term, **static)


@on_devices("blocks", runs="briefly")
def _penalty(chunk: Chunk, model: Objective, bases: list[Bases], *, blocks: tuple) -> list[Matrix]:
    """The curvature of a penalty on each weight, in the blocks' bases."""
    parts = split_loss(model, chunk.batch(0, 1)[0])
    outputs = parts.outputs(model.free)
    slope = jax.grad(lambda free: parts.criterion(outputs, free)[0])
    (diagonal,) = jax.vjp(slope, model.free)[1](tree.ones_like(model.free))
    with jax.default_matmul_precision("highest"):
        return [
            rotate(jnp.maximum(block.matrix(diagonal), 0), jax.tree.map(jnp.square, own))
            for block, own in zip(blocks, bases, strict=True)
        ]


@compiled(runs="briefly", donate_argnums=0)
def _finish(
    squares: list, weight: Array, penalty: list | None, count: Array
) -> tuple[list, tuple[Array, Array]]:
    """The eigenvalues, and the damping that leaves as many directions as there are predictions.

    A direction with the eigenvalue e counts as e / (e + damping). With more of them, each
    prediction has directions to itself, and the scores say little about retraining.
    """
    fitted = tree.scale(1 / weight, squares)
    values = fitted if penalty is None else tree.add(fitted, penalty)
    strides = [1 + x.size // 2**14 for x in values]
    sample, stiffness = (
        jnp.concatenate([x.ravel()[::n] for x, n in zip(some, strides, strict=True)])
        for some in (fitted, values)
    )
    counts = np.repeat(strides, [-(-x.size // n) for x, n in zip(values, strides, strict=True)])
    top = jnp.where(stiffness.max() == 0, 1, stiffness.max())
    options = top * jnp.logspace(-7, 0, 141, dtype=sample.dtype)
    directions = (counts * sample / (stiffness + options[:, None])).sum(axis=1)
    damping = options[jnp.minimum((directions > count).sum(), 140)]
    # With far more parameters than predictions, that alone would leave plain gradient products.
    most = jnp.maximum(_MOST_DAMPING * tree.sum(values) / float(tree.size(values)), options[0])
    return values, (jnp.minimum(damping, most), _REFINED_DAMPING * damping)
