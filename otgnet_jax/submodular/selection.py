"""Greedy maximisation of score plus coverage."""

import enum
import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from otgnet_jax.submodular.bounds import upper_bound
from otgnet_jax.submodular.coverage import Coverage, as_coverage
from otgnet_jax.submodular.lists import ItemLists
from otgnet_jax.submodular.offsets import without_offset
from otgnet_jax.submodular.rounds import Problem, run_rounds


class InputStatus(enum.IntEnum):
    OK = 0
    BAD_SCORE = 1
    BAD_EMBEDDING = 2
    BAD_ITEM_WEIGHT = 3
    BAD_GAMMA = 4
    BAD_RADIUS = 5
    BAD_CLASS = 6


_MESSAGES = {
    InputStatus.BAD_SCORE: "scores holds NaN or infinity",
    InputStatus.BAD_EMBEDDING: "embeddings holds NaN or infinity",
    InputStatus.BAD_ITEM_WEIGHT: "item_weights must be finite and at least 0",
    InputStatus.BAD_GAMMA: "gamma must be finite and at least 0",
    InputStatus.BAD_RADIUS: "radius must be at least 0",
    InputStatus.BAD_CLASS: "classes must index quotas, and quotas must be at least 0",
}


class Selection(NamedTuple):
    """The picks in the order they were made. Slots that cannot be filled hold -1 and gain 0."""

    indices: Int[Array, " budget"]
    gains: Float[Array, " budget"]  # score plus coverage gain
    coverage_gains: Float[Array, " budget"]  # gamma · share of items newly covered
    count: Int[Array, ""]  # type: ignore[assignment]
    value: Float[Array, ""]
    upper_bound: Float[Array, ""]  # on the value of any selection of `count` candidates
    status: Int[Array, ""]
    radius: Float[Array, ""] | None = None  # from `select`

    @property
    def ok(self) -> Bool[Array, ""]:
        """False if some input was unusable. Outside `jit` and `vmap` that raises instead."""
        return self.status == InputStatus.OK


def greedy(
    coverage: Any,
    budget: int,
    scores: Float[ArrayLike, " candidates"] | None = None,
    gamma: ArrayLike = 1.0,
    *,
    item_weights: Float[ArrayLike, " items"] | None = None,
    valid: Bool[ArrayLike, " candidates"] | None = None,
    classes: Int[ArrayLike, " candidates"] | None = None,
    quotas: ArrayLike | None = None,
) -> Selection:
    """Pick `budget` candidates to maximise Σ scores + gamma · share of items covered.

    Ties go to the lowest index. Works under `jit` and `vmap`, with a static budget.

    Args:
        coverage: which items each candidate covers, as booleans of [candidates, items], as a
            sparse matrix of that shape, as a list of sets, or from `pack`.
        budget: the number of picks.
        scores: each candidate's own worth.
        gamma: the worth of covering everything.
        item_weights: each item's weight in the share; 0 marks padding.
        valid: False marks padding among the candidates, which is never picked.
        classes: each candidate's class, a whole number.
        quotas: the most picks from one class: one number for all, or an array indexed by class.
    """
    coverage = as_coverage(coverage, 0 if item_weights is None else np.size(item_weights))
    candidates, items = coverage.candidates, coverage.items
    budget = checked_budget(budget, candidates, padded=valid is not None)
    scores, offset = without_offset(scores, valid)
    scores, valid, classes, quotas = candidate_arrays(candidates, scores, valid, classes, quotas)
    item_weights = checked_vector("item_weights", item_weights, items, float)
    chosen = maximise(coverage, scores, gamma, item_weights, valid, classes, quotas, budget=budget)
    return raise_on_bad_input(with_offset(chosen, offset), scores=scores, valid=valid)


def with_offset(chosen: Selection, offset: float) -> Selection:
    """Adds back what was taken off every score, which changed no pick."""
    if not offset:
        return chosen
    total = chosen.count * float(offset)
    return chosen._replace(
        gains=chosen.gains + (chosen.indices >= 0) * float(offset),
        value=chosen.value + total,
        upper_bound=chosen.upper_bound + total,
    )


@functools.partial(jax.jit, static_argnames="budget")
def maximise(
    coverage: Coverage | ItemLists,
    scores: Array | None,
    gamma: Array,
    item_weights: Array | None,
    valid: Array | None,
    classes: Array | None,
    quotas: Array | None,
    *,
    real_items: Array | None = None,
    budget: int,
) -> Selection:
    """The traceable core of `greedy`. Unusable values are left out, and set the status.

    `real_items` counts the items that are not padding, if some are and no candidate covers them.
    """
    candidates = coverage.candidates
    scores = jnp.zeros(candidates) if scores is None else scores
    valid = jnp.ones(candidates, bool) if valid is None else valid
    faults = {
        InputStatus.BAD_SCORE: (valid & ~jnp.isfinite(scores)).any(),
        InputStatus.BAD_GAMMA: ~_non_negative(gamma),
    }
    gamma = jnp.where(_non_negative(gamma), gamma, 0).astype(scores.dtype)
    valid &= jnp.isfinite(scores)

    units, total = None, coverage.items if real_items is None else real_items
    if item_weights is not None:
        faults[InputStatus.BAD_ITEM_WEIGHT] = ~_non_negative(item_weights).all()
        units = _whole_units(jnp.where(_non_negative(item_weights), item_weights, 0))
        total = units.sum()
    if classes is not None and quotas is not None:
        if quotas.ndim:
            quotas = quotas.at[classes].get(mode="fill", fill_value=-1, wrap_negative_indices=False)
        quotas = jnp.broadcast_to(quotas, classes.shape)
        faults[InputStatus.BAD_CLASS] = (valid & (quotas < 0)).any()
    status = jnp.select(list(faults.values()), list(faults), InputStatus.OK).astype(jnp.int32)

    if candidates == 0 or budget == 0:
        nothing, zero = jnp.zeros(budget, scores.dtype), jnp.zeros((), scores.dtype)
        indices = jnp.full(budget, -1, jnp.int32)
        return Selection(indices, nothing, nothing, jnp.int32(0), zero, zero, status)
    unit_gain = gamma / jnp.maximum(total, 1)
    problem = Problem(coverage, units, unit_gain, scores, valid, classes, quotas)
    rounds = run_rounds(problem, budget)
    picked, covers = rounds.indices >= 0, unit_gain * rounds.covered
    gains = jnp.where(picked, scores[rounds.indices], 0) + covers
    bound = upper_bound(problem, rounds, gamma)
    count = picked.sum(dtype=jnp.int32)
    return Selection(rounds.indices, gains, covers, count, gains.sum(), bound, status)


def _non_negative(values: Array) -> Array:
    return jnp.isfinite(values) & (values >= 0)


def _whole_units(weights: Array) -> Array:
    """Integers in proportion to `weights` that sum to about 2³⁰ at most.

    The factor is a power of two, so whole weights stay exact and their ties stay ties.
    """
    _, exponent = jnp.frexp(weights.sum())
    return jnp.round(jnp.ldexp(weights, 30 - exponent)).astype(jnp.int32)


def checked_budget(budget: int, candidates: int, padded: bool) -> int:
    budget = operator.index(budget)
    if budget < 0:
        raise ValueError(f"budget must be at least 0, not {budget}.")
    if budget > candidates and not padded:
        raise ValueError(
            f"budget is {budget}, but there are only {candidates} candidates. Lower it, or pass "
            "valid= to have the spare slots filled with -1."
        )
    return budget


def checked_vector(name: str, values: Any, length: int, dtype: type) -> Any:
    if values is None:
        return None
    values = values if isinstance(values, jax.Array) else np.asarray(values)
    if values.shape != (length,):
        raise ValueError(f"{name} must have shape ({length},), not {values.shape}.")
    if length and not np.can_cast(values.dtype, dtype, "same_kind"):
        raise ValueError(f"{name} must be of type {dtype.__name__}, not {values.dtype}.")
    wanted = jax.dtypes.canonicalize_dtype(dtype)
    return values if values.dtype == wanted else values.astype(wanted)


def candidate_arrays(count: int, scores: Any, valid: Any, classes: Any, quotas: Any) -> tuple:
    """Check the arguments that `greedy` and `select` share."""
    if (classes is None) != (quotas is None):
        raise ValueError("classes and quotas go together: pass both or neither.")
    if quotas is not None:
        quotas = jnp.asarray(quotas)
        if quotas.ndim > 1 or not quotas.size or not jnp.issubdtype(quotas.dtype, jnp.integer):
            raise ValueError("quotas must be one whole number, or one for each class.")
        quotas = quotas.astype(int)
    return (
        checked_vector("scores", scores, count, float),
        checked_vector("valid", valid, count, bool),
        checked_vector("classes", classes, count, int),
        quotas,
    )


def raise_on_bad_input(chosen: Selection, valid: Any, **inputs: Any) -> Selection:
    if isinstance(chosen.status, jax.core.Tracer):
        return chosen
    status = InputStatus(int(chosen.status))
    if status == InputStatus.OK:
        return chosen
    message = _MESSAGES[status]
    culprit = inputs.get(message.split()[0])
    if culprit is not None:
        bad = ~np.isfinite(np.asarray(culprit)).reshape(len(culprit), -1).all(axis=1)
        message += f", first at candidate {np.argmax(bad if valid is None else bad & valid)}"
    raise ValueError(f"{message}.")
