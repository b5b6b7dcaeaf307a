"""EWC (Kirkpatrick et al., PNAS 2017): pull each parameter back as hard as old tasks need it."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from otgnet_jax.engine.compiler import compiled
from otgnet_jax.engine.snapshot import Readouts, Snapshot
from otgnet_jax.graph.batches import Batch
from otgnet_jax.graph.history import Task
from otgnet_jax.methods.learner import Learned, Memory, host_rng
from otgnet_jax.methods.strategy import Plan, Step, Strategy
from otgnet_jax.models.backbone import Backbone
from otgnet_jax.models.layers import class_loss

FISHER_NODES = 512  # a larger task is sampled


@dataclass(frozen=True)
class EWC(Strategy):
    """L = CE + (λ/2) Σ_j F_j (θ − θ_j)².

    Up to a constant, that sum is one parabola around the F-weighted mean of the θ_j. So the
    memory is one `fisher` and one `anchor`, however many tasks there were.
    """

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
        return self.config.ewc_weight / 2 * jax.tree.reduce(jnp.add, terms)

    def end_task(self, memory: Memory, model: Snapshot, task: Task, key: PRNGKeyArray) -> Learned:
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


def fisher(model: Snapshot, nodes: np.ndarray) -> Any:
    """The mean over `nodes` of each one's squared readout gradient."""
    params, class_task = jax.device_put((model.params, model.class_task))
    total = jax.tree.map(np.zeros_like, model.params)
    for readouts in model.batches(nodes):
        total = _add_squares(model.network, params, class_task, total, _apart(readouts))
    return jax.tree.map(lambda leaf: np.asarray(leaf) / max(len(nodes), 1), total)


def _apart(readouts: Readouts) -> Readouts:
    """Makes every row a batch of its own, so that its gradient costs only the nodes it reads."""
    nodes, batch, labels = readouts
    mentions = batch.queries.mentions()
    local = np.indices(mentions.shape, np.int32)[1]
    queries = jax.tree.map(lambda column: column[:, None], batch.queries.renumbered(local))
    sizes = np.full(len(local), local.shape[1], np.int32)
    nodes = jax.tree.map(lambda column: column[mentions], nodes)
    return Readouts(nodes, Batch(local, sizes, queries), labels[:, None])


@compiled(static=1)
def _add_squares(
    network: Backbone, params: Any, class_task: Array, total: Any, singles: Readouts
) -> Any:
    def loss(params: Any, row: Array) -> Array:
        nodes, batch, labels = jax.tree.map(lambda column: column[row], singles)
        output: Any = network.apply({"params": params}, nodes, batch, class_task)
        return class_loss(output.logits, labels, class_task, network.config.per_task_heads)[0]

    def add_row(row: Array, total: Any) -> Any:
        return jax.tree.map(lambda sum_, slope: sum_ + slope**2, total, jax.grad(loss)(params, row))

    return lax.fori_loop(0, jnp.sum(singles.batch.queries.scored), add_row, total)
