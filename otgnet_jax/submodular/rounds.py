"""The greedy loop. Coverage is counted in integers, so updating it round by round is exact."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from otgnet_jax.submodular.coverage import Coverage, by_bit
from otgnet_jax.submodular.lists import ItemLists

_WORDS_AT_ONCE = 16
_FEW_WORDS = 32  # reading this many is quicker than finding the changed ones


class Problem(NamedTuple):
    coverage: Coverage | ItemLists
    units: Int[Array, " items"] | None  # the items' weights; None for all 1
    unit_gain: Float[Array, ""]  # gamma over the weight of all items
    scores: Float[Array, " candidates"]
    valid: Bool[Array, " candidates"]
    classes: Int[Array, " candidates"] | None
    quotas: Int[Array, " candidates"] | None  # of each candidate's class


class Rounds(NamedTuple):
    indices: Int[Array, " budget"]  # -1 once no candidate is left
    covered: Int[Array, " budget"]  # weight that each pick newly covers
    best_gains: Float[Array, " budget"]  # of any unpicked candidate, quotas aside
    first_masses: Int[Array, " candidates"]  # weight that each candidate would add, at the start
    last_masses: Int[Array, " candidates"]  # and at the end


def run_rounds(problem: Problem, budget: int) -> Rounds:
    start = _from_bits if isinstance(problem.coverage, Coverage) else _from_lists
    everything, masses, cover = start(problem.coverage, problem.units)

    def one_round(state: tuple, _: None) -> tuple[tuple, tuple]:
        uncovered, masses, scores, room = state
        gains = scores + problem.unit_gain * masses
        allowed = gains if room is None else jnp.where(room > 0, gains, -jnp.inf)
        pick, gain = _first_maximum(allowed)
        found = gain > -jnp.inf
        best_gain = gain if room is None else gains.max()
        record = jnp.where(found, pick, -1), jnp.where(found, masses[pick], 0), best_gain
        if problem.classes is not None:
            room -= problem.classes == problem.classes[pick]
        scores = scores.at[pick].set(-jnp.inf)
        return (*cover(pick, found, uncovered, masses), scores, room), record

    state = everything, masses, jnp.where(problem.valid, problem.scores, -jnp.inf), problem.quotas
    state, (indices, covered, best_gains) = jax.lax.scan(one_round, state, length=budget)
    return Rounds(indices, covered, best_gains, masses, state[1])


def _from_lists(lists: Any, units: Array | None) -> tuple[Array, Array, Callable]:
    """What is uncovered at first, the candidates' masses, and how a pick changes the two."""
    if units is None:
        return jnp.ones(lists.items, jnp.int32), jnp.diff(lists.members.starts), lists.cover
    return units, lists.masses(units), lists.cover


def _from_bits(coverage: Any, units: Array | None) -> tuple[Array, Array, Callable]:
    overlaps = functools.partial(
        _overlaps, coverage.words, None if units is None else by_bit(units)
    )

    def cover(pick: Array, found: Array, uncovered: Array, masses: Array) -> tuple[Array, Array]:
        fresh = jnp.where(found, coverage.words[:, pick] & uncovered, 0)
        return uncovered & ~fresh, masses - overlaps(fresh)

    everything = jnp.full(len(coverage.words), 0xFFFFFFFF, jnp.uint32)
    return everything, overlaps(everything), cover


def _first_maximum(values: Array) -> tuple[Array, Array]:
    # Two plain reductions are vectorised on CPU, and `argmax` is not.
    top, last = values.max(), len(values) - 1
    return jnp.where(values == top, jnp.arange(len(values), dtype=jnp.int32), last).min(), top


def _overlaps(
    words: Array, units: Any, items: UInt32[Array, " words"]
) -> Int[Array, " candidates"]:
    """The weight of `items` that each candidate covers, reading only the words that hold one."""

    def count(rows: Any, bits: Array) -> Any:
        overlaps = (words[row] & mask for row, mask in zip(rows, bits, strict=True))
        if units is None:
            return sum(jax.lax.population_count(hit).astype(jnp.int32) for hit in overlaps)
        weights = units[jax.lax.population_count(bits - 1), rows]
        return sum(jnp.where(hit != 0, w, 0) for hit, w in zip(overlaps, weights, strict=True))

    def count_some(state: tuple[Array, Array]) -> tuple[Array, Array]:
        left, total = state
        ranks = jnp.arange(_WORDS_AT_ONCE)
        rows = jnp.searchsorted(jnp.cumsum(left != 0), ranks + 1, method="compare_all")
        bits = left.at[rows].get(mode="fill", fill_value=0)
        if units is not None:
            bits &= -bits  # weights differ, so take one item from each word
        return left.at[rows].subtract(bits, mode="drop"), total + count(rows, bits)

    if units is None and len(items) <= _FEW_WORDS:
        return count(range(len(items)), items)
    start = items, jnp.zeros(words.shape[1], jnp.int32)
    return jax.lax.while_loop(lambda state: state[0].any(), count_some, start)[1]
