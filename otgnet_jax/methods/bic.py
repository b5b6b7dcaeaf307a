"""BiC (Wu et al., CVPR 2019): replay with distillation, then a fix for the new classes' bias."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from otgnet_jax.engine.snapshot import Snapshot
from otgnet_jax.graph.history import Task
from otgnet_jax.methods import buffer, calibration
from otgnet_jax.methods.buffer import Buffer
from otgnet_jax.methods.distillation import Distilling
from otgnet_jax.methods.learner import Learned, Memory
from otgnet_jax.methods.node_replay import node_entries
from otgnet_jax.methods.strategy import Plan
from otgnet_jax.models.backbone import Output

SHRINKAGE = 0.05  # towards (α, β) = (1, 0)


@dataclass(frozen=True)
class BiC(Distilling):
    def init(self, params: Any, classes: int) -> Memory:
        return super().init(params, classes) | calibration.no_correction(classes)

    def mix(self, old_classes: int, classes: int) -> tuple[float, float]:
        # With no new class, the paper's weight would leave nothing to the period's labels.
        rho = old_classes / classes if old_classes < classes else 0.5
        return 1 - rho, rho

    def corrected(self, logits: Any, memory: Memory) -> Any:
        return calibration.corrected(logits, memory)

    def logits(self, memory: Memory, output: Output) -> np.ndarray:
        return self.corrected(output.logits, memory)

    def plan(self, memory: Memory, task: Task) -> Plan:
        held = self.hold_out(self.stored(memory, task), task)
        return super().plan(memory, task)._replace(trained=np.setdiff1d(task.fresh, held))

    def hold_out(self, stored: Buffer, task: Task) -> np.ndarray:
        """The period's nodes that are set aside, evenly spaced in each class's order of arrival."""
        nodes, free = self.candidates(stored, task), self.free_slots(stored, task)
        label = task.history.label[nodes]
        sizes = np.bincount(label, minlength=len(free))
        held = np.bincount(stored["label"][stored["held_out"]], minlength=len(free))
        counts = np.minimum.reduce(
            [_tenth(self.config.nodes_per_class) - held, _tenth(sizes), free]
        )
        picks = [
            nodes[label == index][(2 * np.arange(count) + 1) * sizes[index] // (2 * count)]
            for index, count in enumerate(counts)
            if count > 0
        ]
        return np.concatenate([nodes[:0], *picks])

    def end_task(self, memory: Memory, model: Snapshot, task: Task, key: PRNGKeyArray) -> Learned:
        stored, history = self.stored(memory, task), task.history
        held = self.hold_out(stored, task)
        blank = np.zeros((len(held), model.network.classes))
        stored = buffer.join(stored, node_entries(held, history.label[held], blank, 0, True))
        stored, _ = self.refilled(stored, model, task)
        memory = memory | {"buffer": stored, "teacher": model.params}

        held_out, new = buffer.take(stored, stored["held_out"]), model.class_task == task.index
        of_new_class = new[held_out["label"]]
        if of_new_class.all() or not of_new_class.any():  # no two sides to balance
            return Learned(memory, {})
        logits = self.corrected(held_out["logits"], memory)
        alpha, beta = fit_correction(logits, held_out["label"], new)
        memory["stretch"] = np.where(new, alpha - 1, memory["stretch"])
        memory["shift"] = np.where(new, beta, memory["shift"])
        return Learned(memory, {"correction": {"alpha": alpha, "beta": beta}})


def fit_correction(logits: np.ndarray, label: np.ndarray, new: np.ndarray) -> tuple[float, float]:
    """The α and β on the `new` columns that minimise the cross-entropy, classes weighing alike."""
    weight = 1 / np.bincount(label)[label] / len(np.unique(label))
    inputs = logits, label, weight, np.zeros((*logits.shape, 0))
    found = calibration.fit_correction(*inputs, new[None], new[None], SHRINKAGE)
    return 1 + float(found["stretch"][new][0]), float(found["shift"][new][0])


def _tenth(count: Any) -> Any:
    """Rounded so that two nodes spare one, and a lone node is trained on."""
    return (count + 8) // 10
