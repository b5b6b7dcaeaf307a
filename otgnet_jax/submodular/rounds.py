"""The greedy loop. Coverage is counted in integers, so updating it round by round is exact."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from otgnet_jax.submodular.coverage import mass

_WORDS_PER_UPDATE = 8


class Problem(NamedTuple):
    words: UInt32[Array, "words candidates"]
    units: Int[Array, "bit words"] | None  # the items' weights; None for all 1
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
    def one_round(state: tuple, _: None) -> tuple[tuple, tuple]:
        uncovered, masses, scores, room = state
        gains = scores + problem.unit_gain * masses
        allowed = gains if room is None else jnp.where(room > 0, gains, -jnp.inf)
        pick, gain = _first_maximum(allowed)
        found = gain > -jnp.inf
        best_gain = gain if room is None else gains.max()
        record = jnp.where(found, pick, -1), jnp.where(found, masses[pick], 0), best_gain
        fresh = jnp.where(found, problem.words[:, pick] & uncovered, 0)
        if problem.classes is not None:
            room -= problem.classes == problem.classes[pick]
        scores = scores.at[pick].set(-jnp.inf)
        return (uncovered & ~fresh, _without(problem, masses, fresh), scores, room), record

    everything = jnp.full(len(problem.words), 0xFFFFFFFF, jnp.uint32)
    units = None if problem.units is None else problem.units[..., None]
    masses = mass(problem.words, units).sum(axis=0, dtype=jnp.int32)
    state = everything, masses, jnp.where(problem.valid, problem.scores, -jnp.inf), problem.quotas
    state, records = jax.lax.scan(one_round, state, length=budget)
    return Rounds(*records, masses, state[1])


def _first_maximum(values: Array) -> tuple[Array, Array]:
    # Two plain reductions are vectorised on CPU, and `argmax` is not.
    top, last = values.max(), len(values) - 1
    return jnp.where(values == top, jnp.arange(len(values), dtype=jnp.int32), last).min(), top


def _without(problem: Problem, masses: Array, fresh: Array) -> Array:
    """Take the newly covered items off every candidate, reading only the words that hold one."""
    changed_so_far = jnp.cumsum(fresh != 0, dtype=jnp.int32)

    def update(state: tuple[Array, Array]) -> tuple[Array, Array]:
        done, masses = state
        ranks = done + jnp.arange(_WORDS_PER_UPDATE, dtype=jnp.int32)
        rows = (changed_so_far <= ranks[:, None]).sum(axis=1)
        bits = fresh.at[rows].get(mode="fill", fill_value=0)
        for row, bit in zip(rows, bits, strict=True):
            units = None if problem.units is None else problem.units[:, row]
            masses -= mass(problem.words[row] & bit, units)
        return done + _WORDS_PER_UPDATE, masses

    start = jnp.int32(0), masses
    return jax.lax.while_loop(lambda state: state[0] < changed_so_far[-1], update, start)[1]
