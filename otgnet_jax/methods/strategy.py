"""What the compiled loop needs from a strategy. The base class is plain fine-tuning."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from otgnet_jax.config import Config
from otgnet_jax.engine.objective import Step
from otgnet_jax.engine.snapshot import Snapshot
from otgnet_jax.graph.history import Task
from otgnet_jax.methods.learner import Learned, Memory
from otgnet_jax.models.backbone import Output
from otgnet_jax.models.layers import class_loss, masked_mean


class Plan(NamedTuple):
    """How to train on one task. Shapes in `constants` should not change from task to task."""

    trained: np.ndarray  # the nodes whose events add a classification loss
    replayed: np.ndarray = np.zeros(0, np.int32)  # read out beside the batches; triads first
    targets: Any = None  # a pytree with a row per replayed node; None if it never replays
    constants: Any = None


@dataclass(frozen=True)
class Strategy:
    """Frozen and hashable, because it is part of the compiled step. It keeps a `Memory`."""

    config: Config

    def init(self, params: Any, classes: int) -> Memory:
        """The memory before any task. Stored arrays are zero-padded to these shapes."""
        return {}

    def plan(self, memory: Memory, task: Task) -> Plan:
        return Plan(task.fresh)

    def batch_loss(self, step: Step, constants: Any) -> Array:
        return masked_mean(self.class_loss(step), step.scored)

    def replay_loss(self, step: Step, targets: Any, constants: Any) -> Array:
        """The share of some replayed rows; shares are added up. Padding has zero targets."""
        return jnp.zeros((), jnp.float32)

    def warm_up(self, model: Snapshot) -> None:
        """Runs beside the first task's training, to compile what `end_task` and scoring need."""
        model.read(np.zeros(0, np.int32))

    def end_task(self, memory: Memory, model: Snapshot, task: Task, key: PRNGKeyArray) -> Learned:
        return Learned(memory, {})

    def logits(self, memory: Memory, output: Output) -> np.ndarray:
        """The final logits of a readout, on the host."""
        return output.logits

    def class_loss(self, step: Step, logits: Array | None = None) -> Array:
        """Cross-entropy per row, within the row's own task if there is a head per task."""
        logits = step.output.logits if logits is None else logits
        return class_loss(logits, step.label, step.class_task, self.config.per_task_heads)
