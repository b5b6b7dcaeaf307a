"""How much each training node helps the task: one solve, then one forward-mode pass.

Vectors in parameter space are flat, which halves the time to compile the solver.
"""

from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray

from otgnet_jax import influence
from otgnet_jax.engine.compiler import compiled
from otgnet_jax.engine.snapshot import Readouts, Snapshot
from otgnet_jax.errors import TrainingError
from otgnet_jax.graph.batches import READOUT_ROWS, Batches
from otgnet_jax.graph.capacity import pad_rows
from otgnet_jax.graph.history import Task
from otgnet_jax.influence.solution import raise_on_failure
from otgnet_jax.methods.learner import host_rng
from otgnet_jax.models.backbone import Backbone
from otgnet_jax.models.layers import class_loss

# The Hessian is taken on a random sample of this many batches of readouts, about 1,000 nodes.
CURVATURE_BATCHES = 8
# Damping follows from these: the least with which LiSSA reaches `tol` in `max_steps` products.
SOLVE: dict[str, Any] = {
    "solver": "lissa",
    "tol": 0.02,
    "max_steps": 30,
    "spectrum_steps": 10,
    "retries": 6,
}


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Static:
    network: Backbone


class _Fixed(NamedTuple):
    """What the loss needs besides the parameters that influence varies."""

    static: _Static
    side_params: Any
    class_task: Any


def helpfulness(model: Snapshot, task: Task, key: PRNGKeyArray) -> tuple[np.ndarray, dict]:
    """∇L(task)ᵀ (H + damping·I)⁻¹ ∇L(node) for each fresh node, and notes on the solve."""
    network, history = model.network, task.history
    free = dict(model.params)
    side = {name: free.pop(name) for name in network.side_networks}
    free, fixed = jax.device_put((free, _Fixed(_Static(network), side, model.class_task)))

    on_validation = network.config.influence_target == "val" and len(task.validation) > 0
    if on_validation:
        targets = model.batches(task.validation, training=False, labels=history.val_label)
    else:
        targets = model.batches(task.fresh)
    gradient = np.zeros(sum(leaf.size for leaf in jax.tree.leaves(free)), np.float32)
    for target in targets:
        gradient = _add_gradient(fixed, free, gradient, target)
    count = len(task.validation if on_validation else task.fresh)

    drawn = host_rng(key).permutation(task.fresh)[: READOUT_ROWS * CURVATURE_BATCHES]
    sample = list(islice(model.batches(drawn), CURVATURE_BATCHES))
    stack = jax.tree.map(lambda *parts: pad_rows(np.stack(parts), CURVATURE_BATCHES), *sample)
    solution = _solve(fixed, free, Batches(stack, len(sample)), gradient)
    try:
        raise_on_failure(solution)
    except influence.SolveError as error:
        raise TrainingError(f"task {task.index + 1}, influence: {error}") from None

    scores = model.map(partial(_slopes, fixed, free, solution.value), task.fresh) / count
    notes = {name: getattr(solution, name).item() for name in ("damping", "residual", "steps")}
    return scores, {"influence": notes}


def _losses(fixed: _Fixed, free: Any, readouts: Readouts) -> Array:
    """One readout loss per row, without dropout; zero for padding."""
    nodes, batch, labels = readouts
    network = fixed.static.network
    with jax.default_matmul_precision("highest"):
        output: Any = network.apply(
            {"params": free | fixed.side_params}, nodes, batch, fixed.class_task
        )
    losses = class_loss(output.logits, labels, fixed.class_task, network.config.per_task_heads)
    return jnp.where(batch.queries.scored, losses, 0)


@compiled()
def _add_gradient(fixed: _Fixed, free: Any, total: Array, readouts: Readouts) -> Array:
    gradient = jax.grad(lambda free: _losses(fixed, free, readouts).sum())(free)
    return total + ravel_pytree(gradient)[0]


@compiled()
def _solve(fixed: _Fixed, free: Any, sample: Batches, vector: Array) -> influence.Solution:
    product = jax.tree_util.Partial(_hessian_product, fixed, free, sample)
    return influence.solve(product, vector, throw=False, **SOLVE)


def _hessian_product(fixed: _Fixed, free: Any, sample: Batches, vector: Array) -> Array:
    direction = ravel_pytree(free)[1](vector)

    def add_batch(index: Array, total: Array) -> Array:
        gradient = jax.grad(lambda free: _losses(fixed, free, sample.at(index)).sum())
        return total + ravel_pytree(jax.jvp(gradient, (free,), (direction,))[1])[0]

    total = lax.fori_loop(0, sample.count, add_batch, jnp.zeros_like(vector))
    return total / sample.stack.batch.queries.scored.sum()


@compiled()
def _slopes(fixed: _Fixed, free: Any, vector: Array, readouts: Readouts) -> Array:
    direction = ravel_pytree(free)[1](vector)
    return jax.jvp(lambda free: _losses(fixed, free, readouts), (free,), (direction,))[1]
