"""What the loop needs from a strategy on the static graph. The base class is fine-tuning."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from scipy.sparse import csr_array

from otgnet_jax.config import Config
from otgnet_jax.graph.capacity import Capacity
from otgnet_jax.graph.history import Task
from otgnet_jax.methods.learner import Learned, Memory
from otgnet_jax.methods.static.model import Model


class Group(NamedTuple):
    """The loss has `weight` times the mean cross-entropy of `nodes`."""

    nodes: np.ndarray
    weight: float = 1.0


class Plan(NamedTuple):
    groups: tuple[Group, ...]  # at most two; they share each batch equally
    constants: Any = None  # for `penalty`; shapes should not change from task to task
    notes: dict[str, Any] | None = None


@dataclass(frozen=True)
class StaticStrategy:
    """Frozen and hashable, because it is part of the compiled step. It keeps a `Memory`."""

    config: Config

    def init(self, params: Any, classes: int) -> Memory:
        """The memory before any task. Stored arrays are zero-padded to these shapes."""
        return {}

    def reserve(self, graph: csr_array, task: Task, capacity: Capacity) -> None:
        """Grows `capacity` to what the strategy's own passes over the training graph need."""

    def plan(
        self, memory: Memory, model: Model, old_graph: csr_array, task: Task, key: PRNGKeyArray
    ) -> Plan:
        """`model` has the last task's parameters and this task's training graph."""
        return Plan((Group(task.fresh),))

    def penalty(self, params: Any, gradient: Any, constants: Any) -> Array:
        """Added to a batch's cross-entropy, whose `gradient` can itself be differentiated."""
        return jnp.zeros(())

    def end_task(self, memory: Memory, model: Model, task: Task, key: PRNGKeyArray) -> Learned:
        return Learned(memory, {})


def weighted_distance(params: Any, anchor: Any, importance: Any) -> Array:
    """Σ importance · (params − anchor)²."""
    parts = jax.tree.map(lambda p, a, i: (i * (p - a) ** 2).sum(), params, anchor, importance)
    return sum(jax.tree.leaves(parts), jnp.zeros(()))
