"""TWP (Liu, Yang and Wang, 2021): holds the weights that old losses and attention rest on."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from scipy.sparse import csr_array

from otgnet_jax.engine.compiler import compiled
from otgnet_jax.graph.capacity import Capacity
from otgnet_jax.graph.history import Task
from otgnet_jax.methods.ewc import consolidate
from otgnet_jax.methods.learner import Learned, Memory
from otgnet_jax.methods.static.model import Exact, Model
from otgnet_jax.methods.static.strategy import Group, Plan, StaticStrategy, weighted_distance
from otgnet_jax.models.layers import class_loss, masked_mean
from otgnet_jax.models.neighbourhoods import Bands, two_hops, whole_graph
from otgnet_jax.models.static import StaticBackbone

FRESH = "static_fresh"  # the name of its capacities


class TopologyPreserving(StaticStrategy):
    """Needs a backbone with an `attention` method. It stores no nodes.

    Its memory has the form of EWC's, with the summed importance in place of the Fisher.
    """

    def init(self, params: Any, classes: int) -> Memory:
        zeros = jax.tree.map(np.zeros_like, params)
        return {"anchor": zeros, "fisher": zeros}

    def reserve(self, graph: csr_array, task: Task, capacity: Capacity) -> None:
        two_hops(graph, task.fresh, capacity, FRESH)

    def plan(
        self, memory: Memory, model: Model, old_graph: csr_array, task: Task, key: PRNGKeyArray
    ) -> Plan:
        return Plan((Group(task.fresh),), memory)

    def penalty(self, params: Any, gradient: Any, constants: Any) -> Array:
        penalty = weighted_distance(params, constants["anchor"], constants["fisher"])
        if self.config.twp_beta:
            size = sum(jnp.abs(leaf).sum() for leaf in jax.tree.leaves(gradient))
            penalty += self.config.twp_beta * size
        return penalty

    def end_task(self, memory: Memory, model: Model, task: Task, key: PRNGKeyArray) -> Learned:
        if not len(task.fresh):
            return Learned(memory, {})
        network, params = model.network, model.params
        fresh = model.exact(task.fresh, task.history.label, FRESH)
        hood = whole_graph(model.graph, model.capacity)
        gradients = (
            loss_gradient(network, params, fresh),
            attention_gradient(network, params, fresh.features, hood),
        )
        weight = self.config.twp_weight
        importance = jax.tree.map(lambda a, b: weight * (a**2 + b**2), *jax.device_get(gradients))
        return Learned(consolidate(memory, importance, params), {})


@compiled(static=1)
@partial(jax.grad, argnums=1)
def loss_gradient(network: StaticBackbone, params: Any, nodes: Exact) -> Any:
    logits, per_task = nodes.logits(network, params), network.config.per_task_heads
    return masked_mean(class_loss(logits, nodes.labels, nodes.class_task, per_task), nodes.real)


def attention_norm(network: StaticBackbone, params: Any, features: Array, hood: Bands) -> Array:
    """‖A‖₂ over every edge, self-loop and head."""
    weights: Any = network.apply({"params": params}, features, hood, method="attention")
    return jnp.sqrt((weights**2).sum())


attention_gradient = compiled(static=1)(jax.grad(attention_norm, argnums=1))
