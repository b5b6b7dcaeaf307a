"""DER++ (Buzzega et al., NeurIPS 2020): replay labels, and the logits that nodes once had."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from otgnet_jax.engine.snapshot import Snapshot
from otgnet_jax.graph.history import Task
from otgnet_jax.methods import buffer
from otgnet_jax.methods.learner import Learned, Memory
from otgnet_jax.methods.node_replay import NodeReplay, node_entries, replay_targets
from otgnet_jax.methods.strategy import Plan, Step
from otgnet_jax.methods.triad_replay import draw_per_class


@dataclass(frozen=True)
class DERPP(NodeReplay):
    """L = CE(batch) + α MSE(logits, recorded logits) + β CE(buffer)."""

    def plan(self, memory: Memory, task: Task) -> Plan:
        stored = self.stored(memory, task)
        return Plan(task.fresh, stored["nodes"][:, 0], replay_targets(stored, 1.0))

    def replay_loss(self, step: Step, targets: Any, constants: Any) -> Array:
        recorded = targets["recorded"]
        gaps = jnp.where(recorded, step.output.logits - targets["logits"], 0)
        drift = (gaps**2).sum(-1) / jnp.maximum(recorded.sum(-1), 1)
        losses = self.config.derpp_alpha * drift + self.config.derpp_beta * self.class_loss(step)
        return losses @ targets["weight"]

    def end_task(self, memory: Memory, model: Snapshot, task: Task, key: PRNGKeyArray) -> Learned:
        stored, label = self.stored(memory, task), task.history.label
        nodes = self.candidates(stored, task)
        draws = draw_per_class(label[nodes], key, 0)
        nodes = nodes[buffer.best_per_group(label[nodes], draws, self.free_slots(stored, task))]
        classes = len(task.history.class_task)
        added = node_entries(nodes, label[nodes], model.read(nodes).logits, classes)
        return Learned({"buffer": buffer.join(stored, added)}, {})
