"""An epoch's batches of nodes, and the compiled loop over them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from otgnet_jax.engine.compiler import compiled
from otgnet_jax.engine.fitting import Rates, Trainee, Validation, descend, tally
from otgnet_jax.graph.capacity import Capacity, pad_rows
from otgnet_jax.methods.static.model import Drawable, Exact
from otgnet_jax.methods.static.strategy import Group, StaticStrategy
from otgnet_jax.models.static import StaticBackbone

MAX_ROWS = 128  # nodes in a batch
MIN_STEPS = 16  # in an epoch, so that a small task converges in as many epochs as a large one


class Epoch(NamedTuple):
    nodes: Any  # [room for steps, rows]
    weight: Any  # [rows]
    steps: Any


def batch_rows(batch_size: int) -> int:
    """Even, so that two groups can share a batch."""
    return min(batch_size + batch_size % 2, MAX_ROWS)


def count_steps(nodes: int, rows: int) -> int:
    return max(-(-nodes // rows), MIN_STEPS)


def shuffle(groups: list[Group], rows: int, capacity: Capacity, rng: np.random.Generator) -> Epoch:
    """A row per node or more. Each group fills its share by cycling through a random order."""
    steps = count_steps(sum(len(group.nodes) for group in groups), rows)
    share = rows // len(groups)
    parts = [np.resize(rng.permutation(group.nodes), (steps, share)) for group in groups]
    nodes = pad_rows(np.hstack(parts, dtype=np.int32), capacity.fit("static_steps", steps))
    weight = np.repeat([group.weight / share for group in groups], share)
    return Epoch(nodes, weight.astype(np.float32), np.int32(steps))


@compiled(static=2)
def train_epoch(
    network: StaticBackbone,
    strategy: StaticStrategy,
    graph: Drawable,
    constants: Any,
    epoch: Epoch,
    trainee: Trainee,
    rates: Rates,
    key: PRNGKeyArray,
) -> tuple[Trainee, dict[str, Array]]:
    keys = jax.random.split(key, len(epoch.nodes))

    def class_loss(params: Any, index: Array) -> Array:
        return epoch.weight @ graph.losses(network, params, epoch.nodes[index], keys[index], True)

    def objective(params: Any, index: Array) -> tuple[Array, Array]:
        # The compiler drops this gradient for a penalty that does not read it.
        loss, gradient = jax.value_and_grad(class_loss)(params, index)
        penalty = strategy.penalty(params, gradient, constants)
        return loss + penalty, jnp.stack([loss, penalty])

    def step(index: Array, carry: tuple) -> tuple:
        trainee, totals = carry
        grads, terms = jax.grad(objective, has_aux=True)(trainee.params, index)
        return descend(trainee, grads, rates, ()), totals + terms

    trainee, totals = lax.fori_loop(0, epoch.steps, step, (trainee, jnp.zeros(2)))
    return trainee, dict(zip(("loss", "auxiliary"), totals / epoch.steps, strict=True))


@compiled(static=1)
def validate(network: StaticBackbone, nodes: Exact, params: Any) -> Validation:
    logits, per_task = nodes.logits(network, params), network.config.per_task_heads
    return Validation(tally(logits, nodes.labels, nodes.real, nodes.class_task, per_task))
