"""iCaRL (Rebuffi et al., CVPR 2017): herding, distillation, and the nearest exemplar mean."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from otgnet_jax.engine.snapshot import Snapshot
from otgnet_jax.graph.history import Task
from otgnet_jax.methods.distillation import Distilling
from otgnet_jax.methods.herding import unit_rows
from otgnet_jax.methods.learner import Learned, Memory
from otgnet_jax.methods.strategy import Plan
from otgnet_jax.models.backbone import Output
from otgnet_jax.models.layers import MASKED

SHARPNESS = 10.0  # turns cosines into logits; it moves confidences, never a prediction


@dataclass(frozen=True)
class ICaRL(Distilling):
    def init(self, params: Any, classes: int) -> Memory:
        return super().init(params, classes) | {"means": np.zeros((classes, 0), np.float32)}

    def plan(self, memory: Memory, task: Task) -> Plan:
        # The means play no part in training, and their width is unknown before the first task.
        return super().plan(memory | {"means": None}, task)

    def end_task(self, memory: Memory, model: Snapshot, task: Task, key: PRNGKeyArray) -> Learned:
        stored, output = self.refilled(self.stored(memory, task), model, task)
        sums = np.zeros((model.network.classes, output.embedding.shape[1]), np.float32)
        np.add.at(sums, stored["label"], unit_rows(output.embedding))
        memory = {"buffer": stored, "teacher": model.params, "means": unit_rows(sums)}
        return Learned(memory, _head_accuracy(model))

    def logits(self, memory: Memory, output: Output) -> np.ndarray:
        """Between unit vectors, the nearest has the highest cosine."""
        has_mean = memory["means"].any(axis=1)
        if not has_mean.any():  # a budget of zero leaves only the head
            return output.logits
        cosines = unit_rows(output.embedding) @ memory["means"].T
        return np.where(has_mean, SHARPNESS * cosines, MASKED)


def _head_accuracy(model: Snapshot) -> dict[str, float]:
    """What the softmax head alone scores on all validation nodes so far."""
    nodes = np.flatnonzero(model.history.val_label >= 0)
    right = model.read(nodes, training=False).logits.argmax(1) == model.history.val_label[nodes]
    return {"head_val_accuracy": float(100 * right.mean())} if len(nodes) else {}
