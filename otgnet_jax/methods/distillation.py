"""Replay of herded exemplars while the previous model teaches, shared by iCaRL and BiC."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from otgnet_jax.engine.snapshot import Snapshot
from otgnet_jax.graph.history import Task
from otgnet_jax.methods import buffer
from otgnet_jax.methods.buffer import Buffer
from otgnet_jax.methods.herding import herd_classes
from otgnet_jax.methods.learner import Memory
from otgnet_jax.methods.node_replay import NodeReplay, node_entries, replay_targets
from otgnet_jax.methods.strategy import Plan, Step
from otgnet_jax.models.backbone import Output
from otgnet_jax.models.layers import MASKED, masked_mean, masked_softmax

TEMPERATURE = 2.0


def distillation_loss(
    logits: Float[Array, "rows classes"],
    taught: Float[Array, "rows classes"],
    old: Bool[Array, " classes"],
) -> Float[Array, " rows"]:
    """Cross-entropy between two softened softmaxes over the old classes; zero with none."""
    student = jax.nn.log_softmax(jnp.where(old, logits / TEMPERATURE, MASKED))
    return -(masked_softmax(taught / TEMPERATURE, old) * student).sum(-1)


@dataclass(frozen=True)
class Distilling(NodeReplay):
    """A mix of CE and KD, on the batch and on the exemplars, which weigh half each.

    The teacher's logits of the exemplars are recorded at each task's end, so only the batch
    passes through both models.
    """

    def init(self, params: Any, classes: int) -> Memory:
        teacher = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), params)
        return super().init(params, classes) | {"teacher": teacher}

    def mix(self, old_classes: int, classes: int) -> tuple[float, float]:
        """The weights of CE and of KD."""
        return 1.0, 1.0

    def corrected(self, logits: Any, memory: Memory) -> Any:
        """What both models' logits pass through before any loss."""
        return logits

    def plan(self, memory: Memory, task: Task) -> Plan:
        stored, class_task = self.stored(memory, task), task.history.class_task
        stored = buffer.take(stored, ~stored["held_out"])
        old = int((class_task < task.index).sum())
        share = 0.5 if len(stored["label"]) else 0.0
        constants = {name: value for name, value in memory.items() if name != "buffer"} | {
            "old": np.arange(stored["logits"].shape[1]) < old,
            "mix": np.array(self.mix(old, len(class_task)), np.float32),
            "batch_weight": np.float32(1 - share),
        }
        return Plan(task.fresh, stored["nodes"][:, 0], replay_targets(stored, share), constants)

    def batch_loss(self, step: Step, constants: Any) -> Array:
        step, imitation = self.compared(step, step.rerun(constants["teacher"]).logits, constants)
        terms = super().batch_loss(step, constants), masked_mean(imitation, step.scored)
        return constants["batch_weight"] * constants["mix"] @ jnp.stack(terms)

    def replay_loss(self, step: Step, targets: Any, constants: Any) -> Array:
        step, imitation = self.compared(step, targets["logits"], constants)
        return constants["mix"] @ jnp.stack([self.class_loss(step), imitation]) @ targets["weight"]

    def compared(self, step: Step, taught: Array, constants: Any) -> tuple[Step, Array]:
        """The step with corrected logits, and each row's KD."""
        logits, taught = (self.corrected(each, constants) for each in (step.output.logits, taught))
        step = step._replace(output=step.output._replace(logits=logits))
        return step, distillation_loss(logits, taught, constants["old"])

    def refilled(self, stored: Buffer, model: Snapshot, task: Task) -> tuple[Buffer, Output]:
        """Herds into the free slots and records every row's logits anew. Gives the readouts too."""
        label, nodes = task.history.label, self.candidates(stored, task)
        picks = herd_classes(
            model.read(nodes).embedding, label[nodes], self.free_slots(stored, task)
        )
        nodes = np.concatenate([stored["nodes"][:, 0], nodes[picks]])
        output = model.read(nodes)
        held_out = np.pad(stored["held_out"], (0, len(picks)))
        stored = node_entries(nodes, label[nodes], output.logits, len(task.history.class_task))
        return stored | {"held_out": held_out}, output
