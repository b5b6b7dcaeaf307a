"""ER-GNN (Zhou and Cao, 2021): replay of typical nodes."""

from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray
from scipy.sparse import csr_array

from otgnet_jax.graph.history import Task
from otgnet_jax.methods import buffer
from otgnet_jax.methods.learner import Learned, Memory, host_rng
from otgnet_jax.methods.static.model import Model
from otgnet_jax.methods.static.strategy import Group, Plan, StaticStrategy

PAIRS_AT_ONCE = 2**22


class ExperienceReplay(StaticStrategy):
    def init(self, params: Any, classes: int) -> Memory:
        return {"buffer": buffer.empty()}

    def plan(
        self, memory: Memory, model: Model, old_graph: csr_array, task: Task, key: PRNGKeyArray
    ) -> Plan:
        stored = buffer.without_contradicted(memory["buffer"], task.history.label)
        return Plan(balance(task.fresh, stored["nodes"][:, 0]))

    def end_task(self, memory: Memory, model: Model, task: Task, key: PRNGKeyArray) -> Learned:
        history = task.history
        features, labels = model.features()[task.fresh], history.label[task.fresh]
        if self.config.er_selection == "mean":
            score = -distance_to_class_mean(features, labels)
        else:
            score = -rivals_within(features, labels, self.config.er_radius)
        stored = buffer.without_contradicted(memory["buffer"], history.label)
        free = buffer.free_slots(stored, self.config.nodes_per_class, len(history.class_task))
        # Shuffled, or ties would go to the nodes that arrived first.
        order = host_rng(key).permutation(len(labels))
        best = order[buffer.best_per_group(labels[order], score[order], free)]
        chosen = buffer.entries(task.fresh[best], labels[best], buffer.SINGLE, score[best])
        return Learned({"buffer": buffer.join(stored, chosen)}, {})


def balance(fresh: np.ndarray, stored: np.ndarray) -> tuple[Group, ...]:
    """Each set is weighted by the other's share of the nodes, so the smaller counts for more."""
    if not len(stored):
        return (Group(fresh),)
    share = len(stored) / (len(stored) + len(fresh))
    return Group(fresh, share), Group(stored, 1 - share)


def distance_to_class_mean(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    distance = np.zeros(len(labels))
    for label in np.unique(labels):
        members = features[labels == label].astype(float)
        distance[labels == label] = np.linalg.norm(members - members.mean(axis=0), axis=1)
    return distance


def rivals_within(features: np.ndarray, labels: np.ndarray, radius: float) -> np.ndarray:
    """How many nodes of other classes lie within `radius`, with rows scaled to unit length."""
    unit = features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)
    count, block = np.zeros(len(labels)), max(PAIRS_AT_ONCE // max(len(labels), 1), 1)
    for start in range(0, len(labels), block):
        part = slice(start, start + block)
        near = unit[part] @ unit.T > 1 - radius**2 / 2
        count[part] = (near & (labels[part, None] != labels)).sum(axis=1)
    return count
