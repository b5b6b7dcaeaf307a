"""Influence of training examples: on a target, on each of many targets, and on themselves."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PyTree
from optax import tree

from otgnet_jax.influence import gradients, layerwise, products, trees
from otgnet_jax.influence.arrays import on_any_mesh
from otgnet_jax.influence.chunks import Chunk, activation_bytes, batch_limit
from otgnet_jax.influence.curvature import Curvature
from otgnet_jax.influence.examples import Batches, Examples
from otgnet_jax.influence.factors import Names
from otgnet_jax.influence.limits import progress, require_memory
from otgnet_jax.influence.objective import Loss, Objective
from otgnet_jax.influence.solution import Solution, SolveError, approximation

_BLOCK_BYTES, _MAX_BLOCK_SIZE = 2**29, 64  # of targets that are solved together
_DIRECT_BLOCK_BYTES = 2**31


class Scores(NamedTuple):
    """`values[..., i]` is the score of the example `ids[i]`. Positive helps the target.

    From `top_k`, `ids` has the shape of `values`. Over several solves, `residual` and `steps` are
    the largest, and `converged` says that all did. EK-FAC's scores are `approximate`, with a
    residual of NaN unless it was measured. `diagonal` names the parameters for which its factors
    hold only a diagonal.
    """

    values: Float[Array, "*targets examples"]
    ids: Any
    residual: Array
    steps: Array
    converged: Array
    damping: Array
    approximate: Any = False
    diagonal: Names = Names()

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
        gradient = targets.mean(lambda chunk: products.mean_gradient(chunk, model), model)
        solution = curvature.solve(gradient, ranks=True)
        values, ids = _slopes(curvature, solution.value)
        return Scores(values, ids, *_summary(curvature, [solution]))

    size = 2 * targets.count * curvature.examples.count * model.free[0].dtype.itemsize
    require_memory("The matrix of scores", size, "Use top_k, or pass fewer targets at a time.")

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
    count = int(curvature.examples.real_count)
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

    Except for `solver="ekfac"`, this is one solve per example.
    """
    curvature = Curvature(loss, params, train, **options)
    if curvature.is_direct:
        model, factors, damping = curvature.model, curvature.factors, curvature.factor_damping
        values, ids = _each_example(
            curvature, lambda chunk: layerwise.self_scores(chunk, model, factors, damping)
        )
        return Scores(values, ids, *_summary(curvature, [approximation(None, damping)]))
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
    model = curvature.model
    if stacked and curvature.uses_factors:
        return _each_example(curvature, lambda chunk: layerwise.slopes(chunk, model, direction))
    copies = len(direction[0]) if stacked else 1
    return _each_example(
        curvature,
        lambda chunk: products.slopes(chunk, model, direction, stacked=stacked),
        lambda model, data: copies * activation_bytes(model, data),
    )


def _each_example(
    curvature: Curvature, score: Callable[[Chunk], Array], row_bytes: Callable = gradients.row_bytes
) -> tuple[Array, np.ndarray]:
    """Every training example's scores along the last axis, and the ids, in the order of the ids."""
    examples, model, parts, ids = curvature.examples, curvature.model, [], []
    for chunk, chunk_ids in examples.batches("scores", model, functools.partial(row_bytes, model)):
        part: Any = score(chunk)
        if not examples.whole or len(chunk_ids) < examples.whole.rows:
            part = (part if trees.is_traced(part) else np.asarray(part))[..., : len(chunk_ids)]
        parts.append(part)
        ids.append(chunk_ids)
    values, all_ids = parts[0], ids[0]
    if examples.stream or len(parts) > 1:
        all_ids, order = examples.sort_ids(ids)
        values = jax.device_put(trees.concatenate(parts, axis=-1)[..., order])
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
) -> tuple[PyTree, np.ndarray, tuple[Any, ...]]:
    """use(gradients, their solutions) for all `examples`, a block at a time, with one damping."""
    most, room = _MAX_BLOCK_SIZE, _BLOCK_BYTES
    if curvature.is_direct:  # larger blocks, since each costs a backward pass over all examples
        most = min(batch_limit(model, gradients.row_bytes(model, examples.first.data)), 256)
        room = _DIRECT_BLOCK_BYTES
    size = min(room // max(curvature.solve_bytes, 16 * curvature.examples.count), most)
    damping: Any = np.zeros((), tree.dtype(model.free))
    if curvature.uses_factors:
        _ = curvature.factors  # fitted now, so that they do not count in the estimate of time
    while True:
        results, ids = [], []
        solutions: list[Solution] = []
        with progress("targets", examples.count, curvature.examples.shows_progress) as bar:
            for batch, weights, block_ids in _blocks(examples, size):
                vectors, solution = curvature.solve_rows(model, batch, weights, damping)
                if solutions and _was_raised(solution, damping):
                    damping = solution.damping
                    break  # scores of different dampings cannot be compared: start again
                damping = solution.damping
                result = use(vectors, solution.value)
                padded = len(block_ids) < len(weights)
                results.append(trees.take(result, slice(len(block_ids))) if padded else result)
                solutions.append(solution._replace(value=None))
                ids.append(block_ids)
                del vectors, solution
                bar.update(len(block_ids))
            else:
                all_ids, order = examples.sort_ids(ids)
                joined = trees.take(trees.concatenate(results), order)
                return jax.device_put(joined), all_ids, _summary(curvature, solutions)


def _was_raised(solution: Solution, damping: Any) -> bool:
    if trees.is_traced(solution):
        return False
    return float(solution.damping) > float(damping) and bool(np.all(solution.converged))


def _blocks(examples: Examples, size: int) -> Iterator[tuple[PyTree, Array, np.ndarray]]:
    """Blocks of rows with their weights and ids. Each chunk's last is padded to the same shape."""
    for chunk, ids in examples:
        length = trees.balanced(chunk.rows, size)[1]
        for start in range(0, chunk.rows, length):
            batch, weights = products.block(chunk, start, length=length)
            yield batch, weights, ids[start : start + length]


def _summary(curvature: Curvature, solutions: list[Solution]) -> tuple:
    """The fields of `Scores` from `residual` on, over all solves."""
    fields = (solution._replace(value=None) for solution in solutions)
    every = trees.concatenate([jax.tree.map(_flat, solution) for solution in fields])
    damping = solutions[-1].damping
    converged = every.converged.all() & (every.damping == every.damping[-1]).all()
    numbers = jax.device_put((every.residual.max(), every.steps.max(), converged))
    diagonal = curvature.factors.diagonal if curvature.is_ekfac else Names()
    return *numbers, damping, curvature.is_ekfac & ~converged, diagonal


def _flat(array: Array) -> Any:
    return (array if trees.is_traced(array) else np.asarray(array)).reshape(-1)
