"""TWP (Liu, Yang and Wang, 2021): holds the weights that old losses and attention rest on."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from otgnet_jax.engine.compiler import compiled
from otgnet_jax.engine.static_snapshot import Exact
from otgnet_jax.graph.history import Task
from otgnet_jax.methods.ewc import EWC, consolidate
from otgnet_jax.methods.learner import Learned, Memory
from otgnet_jax.methods.strategy import Step
from otgnet_jax.models.layers import class_loss, masked_mean
from otgnet_jax.models.neighbourhoods import Bands, whole_graph
from otgnet_jax.models.static import StaticBackbone


@dataclass(frozen=True)
class TopologyPreserving(EWC):
    """EWC's penalty, with another importance than Fisher's. Needs a backbone with `attention`."""

    @property
    def strength(self) -> float:
        return 2.0  # `twp_weight` is part of the stored importance

    def batch_loss(self, step: Step, constants: Memory) -> Array:
        def plain_loss(params: PyTree) -> Array:
            return masked_mean(self.class_loss(step, step.rerun(params).logits), step.scored)

        loss = super().batch_loss(step, constants)
        if self.config.twp_beta:
            slopes = jax.tree.leaves(jax.grad(plain_loss)(step.params))
            loss += self.config.twp_beta * sum(jnp.abs(leaf).sum() for leaf in slopes)
        return loss

    def end_task(self, memory: Memory, model: Any, task: Task, key: PRNGKeyArray) -> Learned:
        if not len(task.fresh):
            return Learned(memory, {})
        network, params = model.network, model.params
        fresh = model.exact(task.fresh, task.history.label)
        gradients = (
            loss_gradient(network, params, fresh),
            attention_gradient(network, params, fresh.features, whole_graph(model.graph)),
        )
        weight = self.config.twp_weight
        importance = jax.tree.map(lambda a, b: weight * (a**2 + b**2), *jax.device_get(gradients))
        return Learned(consolidate(memory, importance, params), {})


@compiled(static=1)
@partial(jax.grad, argnums=1)
def loss_gradient(network: StaticBackbone, params: PyTree, nodes: Exact) -> Any:
    logits, per_task = nodes.output(network, params).logits, network.config.per_task_heads
    losses = class_loss(logits, nodes.labels, nodes.class_task, per_task)
    return masked_mean(losses, nodes.labels >= 0)


@compiled(static=1)
@partial(jax.grad, argnums=1)
def attention_gradient(
    network: StaticBackbone, params: PyTree, features: Array, hood: Bands
) -> Any:
    """Of ‖A‖₂ over every edge, self-loop and head."""
    weights: Any = network.apply({"params": params}, features, hood, method="attention")
    return jnp.sqrt((weights**2).sum())
