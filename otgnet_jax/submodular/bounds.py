"""A certified upper bound on the best value of one instance.

For any set S, coverage is submodular, so every selection T satisfies

    F(T) ≤ cover(S) + Σ_{i∈T} (score_i + cover(i | S)).

The bound is the least right-hand side over the sets S that greedy passed through.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from otgnet_jax.submodular.rounds import Problem, Rounds


def upper_bound(problem: Problem, rounds: Rounds, gamma: Array) -> Float[Array, ""]:
    """No selection that keeps the quotas and has as many picks as greedy's is worth more."""
    picked = rounds.indices >= 0
    count, budget = picked.sum(), len(picked)
    covers = problem.unit_gain * rounds.covered

    def largest_sum(values: Array) -> Array:
        values = jnp.where(problem.valid, values, -jnp.inf)
        if problem.classes is not None:
            values = _within_quotas(values, problem)
        top = jax.lax.top_k(values, min(budget, len(values)))[0]
        return jnp.where(jnp.arange(len(top)) < count, top, 0).sum()

    at_start = largest_sum(problem.scores + problem.unit_gain * rounds.first_masses)
    at_end = covers.sum() + largest_sum(problem.scores + problem.unit_gain * rounds.last_masses)
    all_covered = gamma + largest_sum(problem.scores)
    # In between, the round's best gain stands in for every unpicked candidate's.
    kept = jnp.where(picked, jnp.maximum(problem.scores[rounds.indices], 0) + covers, 0)
    between = jnp.cumsum(kept) - kept + count * jnp.maximum(rounds.best_gains, 0)
    bound = jnp.stack([at_start, at_end, all_covered, between.min(initial=jnp.inf)]).min()

    magnitude = jnp.abs(bound) + jnp.where(picked, jnp.abs(problem.scores[rounds.indices]), 0).sum()
    slack = (4 + jnp.sqrt(budget)) * jnp.finfo(bound.dtype).eps * magnitude
    if problem.units is not None:
        slack += problem.unit_gain * problem.units.size  # each weight was rounded to a whole unit
    return bound + slack


def _within_quotas(values: Array, problem: Problem) -> Array:
    """Keep each class's largest values, as many as its quota."""
    assert problem.classes is not None and problem.quotas is not None
    order = jnp.lexsort((-values, problem.classes))
    classes = problem.classes[order]
    rank = jnp.arange(len(values)) - jnp.searchsorted(classes, classes)
    return jnp.where(rank < problem.quotas[order], values[order], -jnp.inf)
