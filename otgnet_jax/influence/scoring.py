"""Influence of training examples: on a target, on each of many targets, and on themselves."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PyTree
from optax import tree

from otgnet_jax.influence import products, trees
from otgnet_jax.influence.arrays import on_any_mesh
from otgnet_jax.influence.curvature import Curvature
from otgnet_jax.influence.examples import Batches, Examples
from otgnet_jax.influence.objective import Loss, Objective
from otgnet_jax.influence.solution import Solution, SolveError

_BLOCK_VALUES = 2**24  # in one block's stack of gradients or of scores
_MAX_BLOCK_SIZE = 64


class Scores(NamedTuple):
    """`values[..., i]` is the score of the example `ids[i]`. Positive helps the target.

    From `top_k`, `ids` has the shape of `values`. Over several solves, `residual` and `steps` are
    the largest, and `converged` says that all did.
    """

    values: Float[Array, "*targets examples"]
    ids: Any
    residual: Array
    steps: Array
    converged: Array
    damping: Array

    def of_groups(self, labels: ArrayLike) -> tuple[np.ndarray, Float[Array, "*targets groups"]]:
        """The distinct `labels`, one per example, and each group's summed score."""
        if np.shape(labels) != np.shape(self.ids) or np.ndim(labels) != 1:
            raise ValueError("of_groups needs all examples' scores, and one label for each.")
        names, group = np.unique(np.asarray(labels), return_inverse=True)
        return names, jax.ops.segment_sum(self.values.T, group, len(names)).T


@on_any_mesh
def scores(
    loss: Loss,
    params: PyTree,
    train: PyTree | Batches,
    target: PyTree | Batches,
    *,
    per_target: bool = False,
    target_loss: Loss | None = None,
    target_weights: ArrayLike | None = None,
    **options: Any,
) -> Scores:
    """∇L(target)ᵀ (H + damping·I)⁻¹ ∇loss_i for every training example i.

    L is the mean of `target_loss` (default: `loss`) over the target's examples. With `per_target`,
    each of them is a target of its own and gets a row. Leaving example i out of n raises L by
    about its score over n. For `options`, see `Curvature` and `SolverSettings`.
    """
    curvature = Curvature(loss, params, train, **options)
    model, targets = _targets(curvature, target, target_loss, target_weights)
    ids: Any = None
    if not per_target:
        solution = curvature.solve(targets.mean(lambda chunk: products.mean_gradient(chunk, model)))
        values, ids = _slopes(curvature, solution.value)
        return Scores(values, ids, *_summary([solution]))

    def all_scores(_: PyTree, solved: PyTree) -> Array:
        nonlocal ids
        values, ids = _slopes(curvature, solved, stacked=True)
        return values

    values, _, summary = _solve_each(curvature, model, targets, all_scores)
    return Scores(values, ids, *summary)


@on_any_mesh
def top_k(
    loss: Loss,
    params: PyTree,
    train: PyTree | Batches,
    target: PyTree | Batches,
    k: int,
    *,
    harmful: bool = False,
    target_loss: Loss | None = None,
    **options: Any,
) -> Scores:
    """For each target example, the `k` training examples that help it most, best first.

    With `harmful`, those that hurt it most. The matrix of all scores is never held.
    """
    curvature = Curvature(loss, params, train, **options)
    model, targets = _targets(curvature, target, target_loss, None)
    whole = curvature.examples.whole
    real = whole.row_weights() != 0 if whole else True
    count = int(jnp.sum(real)) if whole else curvature.examples.count
    if not 1 <= k <= count:
        raise ValueError(f"k must be from 1 to the {count} training examples, not {k}.")
    ids: Any = None

    def best(_: PyTree, solved: PyTree) -> tuple[Array, Array]:
        nonlocal ids
        values, ids = _slopes(curvature, solved, stacked=True)
        _, rows = jax.lax.top_k(jnp.where(real, -values if harmful else values, -jnp.inf), k)
        return jnp.take_along_axis(values, rows, axis=1), rows

    (values, rows), _, summary = _solve_each(curvature, model, targets, best)
    return Scores(values, ids[np.asarray(rows)], *summary)


@on_any_mesh
def self_influence(loss: Loss, params: PyTree, train: PyTree | Batches, **options: Any) -> Scores:
    """∇loss_iᵀ (H + damping·I)⁻¹ ∇loss_i for every example: large for mislabelled and rare ones.

    This is one solve per example, so prefer `solver="exact"` where the parameters are few.
    """
    curvature = Curvature(loss, params, train, **options)
    values, ids, summary = _solve_each(
        curvature, curvature.model, curvature.examples, jax.vmap(tree.vdot)
    )
    return Scores(values, ids, *summary)


@on_any_mesh
def scores_along(
    loss: Loss, params: PyTree, train: PyTree | Batches, direction: PyTree, **options: Any
) -> Float[Array, " examples"]:
    """direction · ∇loss_i for every example: the scores, given a `Solution`'s value."""
    curvature = Curvature(loss, params, train, **options)
    model = curvature.model
    return _slopes(curvature, model.slots.vector("direction", direction, model.free))[0]


def _targets(
    curvature: Curvature, data: PyTree | Batches, loss: Loss | None, weights: ArrayLike | None
) -> tuple[Objective, Examples]:
    model = dataclasses.replace(curvature.model, loss=loss or curvature.model.loss)
    targets = Examples("target", data, weights, curvature.examples.batch_size)
    if loss and curvature.check:
        targets.check_loss(model)
    return model, targets


def _slopes(
    curvature: Curvature, direction: PyTree, stacked: bool = False
) -> tuple[Array, np.ndarray]:
    """Every training example's slope along `direction`, and the ids, in the order of the ids."""
    parts: list[Any] = []
    ids = []
    for chunk, chunk_ids in curvature.examples:
        part = products.slopes(chunk, curvature.model, direction, stacked=stacked)
        parts.append(part if curvature.examples.whole else np.asarray(part))
        ids.append(chunk_ids)
    values, all_ids = parts[0], ids[0]
    if curvature.examples.stream:
        all_ids, order = curvature.examples.sort_ids(ids)
        values = jnp.asarray(np.concatenate(parts, axis=-1)[..., order])
    if curvature.throw and not trees.is_traced(values):
        finite = np.atleast_2d(np.isfinite(np.asarray(values))).all(axis=0)
        if not finite.all():
            raise SolveError(
                f"The score of example {all_ids[finite.argmin()]} is NaN or infinite. Check its "
                "data, the parameters and the direction."
            )
    return values, all_ids


def _solve_each(
    curvature: Curvature,
    model: Objective,
    examples: Examples,
    use: Callable[[PyTree, PyTree], PyTree],
) -> tuple[PyTree, np.ndarray, tuple[Array, ...]]:
    """use(gradients, their solutions) for all `examples`, a block at a time, with one damping."""
    width = max(tree.size(model.free), curvature.examples.count)
    size = min(max(_BLOCK_VALUES // width, 1), _MAX_BLOCK_SIZE)
    damping = jnp.zeros((), tree.dtype(model.free))
    while True:
        results, ids = [], []
        solutions: list[Solution] = []
        for batch, weights, block_ids in _blocks(examples, size):
            gradients = products.example_gradients(model, batch, weights)
            solution = curvature.solve_stack(gradients, damping)
            raised, damping = solution.damping > damping, solution.damping
            if solutions and not trees.is_traced(raised) and raised and solution.converged.all():
                break  # scores of different dampings cannot be compared: start again
            results.append(trees.take(use(gradients, solution.value), slice(len(block_ids))))
            solutions.append(solution._replace(value=None))
            ids.append(block_ids)
        else:
            all_ids, order = examples.sort_ids(ids)
            return trees.take(trees.concatenate(results), order), all_ids, _summary(solutions)


def _blocks(examples: Examples, size: int) -> Iterator[tuple[PyTree, Array, np.ndarray]]:
    """Blocks of rows with their weights and ids. Each chunk's last is padded to the same shape."""
    for chunk, ids in examples:
        length = min(size, chunk.rows)
        for start in range(0, chunk.rows, length):
            batch, weights = products.block(chunk, start, length=length)
            yield batch, weights, ids[start : start + length]


def _summary(solutions: list[Solution]) -> tuple[Array, ...]:
    """Residual, steps, convergence and damping over all solves."""
    last = solutions[-1]
    if len(solutions) == 1 and last.residual.ndim == 0:
        return last.residual, last.steps, last.converged, last.damping
    every = trees.concatenate([jax.tree.map(jnp.atleast_1d, solution) for solution in solutions])
    converged = every.converged.all() & (every.damping == last.damping).all()
    return every.residual.max(), every.steps.max(), converged, last.damping
