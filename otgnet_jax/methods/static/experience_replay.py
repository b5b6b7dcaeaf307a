"""ER-GNN (Zhou and Cao, 2021): replay of typical nodes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Array, PRNGKeyArray

from otgnet_jax.graph.history import Task
from otgnet_jax.methods import buffer
from otgnet_jax.methods.learner import Learned, Memory, host_rng
from otgnet_jax.methods.strategy import Plan, Step, Strategy

PAIRS_AT_ONCE = 2**22


@dataclass(frozen=True)
class ExperienceReplay(Strategy):
    def init(self, params: Any, classes: int) -> Memory:
        return {"buffer": buffer.empty()}

    def plan(self, memory: Memory, task: Task) -> Plan:
        """Each set is weighted by the other's share of the nodes, so the smaller counts more."""
        stored = buffer.without_contradicted(memory["buffer"], task.history.label)["nodes"][:, 0]
        share = len(stored) / (len(stored) + len(task.fresh)) if len(stored) else 1
        weights = np.full(len(stored), (1 - share) / max(len(stored), 1))
        return Plan(task.fresh, stored, weights, np.float32(share))

    def batch_loss(self, step: Step, constants: Any) -> Array:
        return constants * super().batch_loss(step, constants)

    def replay_loss(self, step: Step, targets: Any, constants: Any) -> Array:
        return self.class_loss(step) @ targets

    def end_task(self, memory: Memory, model: Any, task: Task, key: PRNGKeyArray) -> Learned:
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
