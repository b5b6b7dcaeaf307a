"""EWC (Kirkpatrick et al., PNAS 2017): pull each parameter back as hard as old tasks need it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from otgnet_jax.engine.compiler import compiled
from otgnet_jax.graph.history import Task
from otgnet_jax.methods.learner import Learned, Memory, host_rng
from otgnet_jax.methods.strategy import Plan, Step, Strategy

FISHER_NODES = 512  # a larger task is sampled


@dataclass(frozen=True)
class EWC(Strategy):
    """L = CE + (λ/2) Σ_j F_j (θ − θ_j)².

    Up to a constant, that sum is one parabola around the F-weighted mean of the θ_j. So the
    memory is one `fisher` and one `anchor`, however many tasks there were.
    """

    @property
    def strength(self) -> float:
        return self.config.ewc_weight

    def init(self, params: Any, classes: int) -> Memory:
        zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), params)
        return {"fisher": zeros, "anchor": zeros}

    def plan(self, memory: Memory, task: Task) -> Plan:
        return Plan(task.fresh, constants=memory)

    def batch_loss(self, step: Step, constants: Memory) -> Array:
        return super().batch_loss(step, constants) + self.penalty(step.params, constants)

    def penalty(self, params: Any, memory: Memory) -> Array:
        terms = jax.tree.map(
            lambda param, weight, anchor: (weight * (param - anchor) ** 2).sum(),
            *(params, memory["fisher"], memory["anchor"]),
        )
        return self.strength / 2 * jax.tree.reduce(jnp.add, terms)

    def end_task(self, memory: Memory, model: Any, task: Task, key: PRNGKeyArray) -> Learned:
        nodes = host_rng(key).permutation(task.fresh)[:FISHER_NODES]
        return Learned(consolidate(memory, fisher(model, nodes), model.params), {})


def consolidate(memory: Memory, weights: Any, params: Any) -> Memory:
    """Adds the parabola with these weights around `params` to the stored one."""

    def move(anchor: np.ndarray, param: np.ndarray, weight: Any, total: Any) -> np.ndarray:
        return np.asarray(anchor + weight / np.where(total > 0, total, 1) * (param - anchor))

    totals = jax.tree.map(lambda old, new: np.asarray(old + new), memory["fisher"], weights)
    return {
        "fisher": totals,
        "anchor": jax.tree.map(move, memory["anchor"], params, weights, totals),
    }


def fisher(model: Any, nodes: np.ndarray) -> PyTree:
    """The mean over `nodes` of each one's squared gradient, for a temporal or a static snapshot."""
    fixed = model.losses, model.network, *jax.device_put((model.params, model.context))
    total = jax.device_put(jax.tree.map(np.zeros_like, model.params))
    for chunk in model.examples(nodes):
        total = _add_squares(*fixed, total, chunk)
    return jax.tree.map(lambda leaf: np.asarray(leaf) / max(len(nodes), 1), total)


@compiled(static=2)
def _add_squares(
    losses: Callable, network: Any, params: PyTree, context: Any, total: PyTree, chunk: PyTree
) -> PyTree:
    def add(total: PyTree, row: PyTree) -> tuple[PyTree, None]:
        slopes = jax.grad(lambda params: losses(network, params, context, row)[0])(params)
        return jax.tree.map(lambda old, slope: old + slope**2, total, slopes), None

    return jax.lax.scan(add, total, jax.tree.map(lambda column: column[:, None], chunk))[0]
