"""Replay of single nodes along with their logits, shared by iCaRL, BiC and DER++."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from otgnet_jax.graph.history import Task
from otgnet_jax.methods import buffer
from otgnet_jax.methods.buffer import SINGLE, Buffer
from otgnet_jax.methods.learner import Memory
from otgnet_jax.methods.strategy import Strategy


@dataclass(frozen=True)
class NodeReplay(Strategy):
    def init(self, params: Any, classes: int) -> Memory:
        return {"buffer": node_entries(np.zeros(0), np.zeros(0), np.zeros((0, classes)), 0)}

    def stored(self, memory: Memory, task: Task) -> Buffer:
        return buffer.without_contradicted(memory["buffer"], task.history.label)

    def free_slots(self, stored: Buffer, task: Task) -> np.ndarray:
        return buffer.free_slots(stored, self.config.nodes_per_class, len(task.history.class_task))

    def candidates(self, stored: Buffer, task: Task) -> np.ndarray:
        """The period's training nodes that are not stored, in classes with a free slot."""
        nodes = np.setdiff1d(task.fresh, stored["nodes"])
        return nodes[self.free_slots(stored, task)[task.history.label[nodes]] > 0]


def node_entries(
    nodes: np.ndarray, label: np.ndarray, logits: np.ndarray, classes: int, held_out: bool = False
) -> Buffer:
    """Buffer rows whose `logits` were recorded when there were `classes` classes."""
    return buffer.entries(nodes, label, SINGLE) | {
        "logits": logits.astype(np.float32),
        "classes": np.full(len(nodes), classes, np.int32),
        "held_out": np.full(len(nodes), held_out),
    }


def replay_targets(stored: Buffer, total_weight: float) -> dict[str, np.ndarray]:
    """Per row: an equal part of `total_weight`, the recorded logits, and which of them count."""
    count, room = stored["logits"].shape
    return {
        "weight": np.full(count, total_weight / max(count, 1)),
        "logits": stored["logits"],
        "recorded": np.arange(room) < stored["classes"][:, None],
    }
