"""ContinualGNN (Wang et al., 2020): reservoirs and a Fisher penalty."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy
from jaxtyping import PRNGKeyArray
from scipy.sparse import csr_array

from otgnet_jax.data.graph import NO_LABEL
from otgnet_jax.graph.history import Task
from otgnet_jax.methods import buffer
from otgnet_jax.methods.ewc import EWC, fisher
from otgnet_jax.methods.learner import Learned, Memory, host_rng
from otgnet_jax.methods.strategy import Plan


@dataclass(frozen=True)
class ContinualGNN(EWC):
    """Without its change detection: the protocol allows no loss on old nodes outside the buffer."""

    boundary_bias: ClassVar[float] = 0.0  # how much more a node among other classes is kept

    @property
    def strength(self) -> float:
        return self.config.consolidation_weight

    def init(self, params: Any, classes: int) -> Memory:
        reservoirs = {"buffer": buffer.empty(), "seen": np.zeros(classes, np.int64)}
        return super().init(params, classes) | reservoirs

    def plan(self, memory: Memory, task: Task) -> Plan:
        stored = buffer.without_contradicted(memory["buffer"], task.history.label)["nodes"][:, 0]
        constants = {name: memory[name] for name in ("fisher", "anchor")}
        return Plan(np.union1d(task.fresh, stored), constants=constants)

    def end_task(self, memory: Memory, model: Any, task: Task, key: PRNGKeyArray) -> Learned:
        label, seen = task.history.label, memory["seen"].copy()
        stored = buffer.without_contradicted(memory["buffer"], label)
        boost = 1 + self.boundary_bias * scipy.special.expit(
            10 * rival_share(model.graph, label) - 5
        )
        for each in np.unique(label[task.fresh]):
            new, own = task.fresh[label[task.fresh] == each], stored["label"] == each
            budget, rng = self.config.nodes_per_class, host_rng(key, each)
            kept = reservoir(stored["nodes"][own, 0], seen[each], new, boost[new], budget, rng)
            chosen = buffer.entries(kept, each, buffer.SINGLE)
            stored = buffer.join(buffer.take(stored, ~own), chosen)
            seen[each] += len(new)
        penalty = {"fisher": fisher(model, stored["nodes"][:, 0]), "anchor": model.params}
        return Learned({"buffer": stored, "seen": seen} | penalty, {})


def rival_share(graph: csr_array, label: np.ndarray) -> np.ndarray:
    """Per node, neighbours of another class over labelled neighbours plus one."""
    node, neighbour = graph.nonzero()
    known = label[neighbour] != NO_LABEL
    rivals = np.bincount(node, known & (label[neighbour] != label[node]), len(label))
    return rivals / (np.bincount(node, known, len(label)) + 1)


def reservoir(
    held: np.ndarray,
    seen: int,
    new: np.ndarray,
    boost: np.ndarray,
    budget: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Once full, the n-th node replaces a random entry with probability boost · budget / n."""
    free = budget - len(held)
    position, stream = np.arange(len(new)), np.concatenate([held, new])
    enters = (position >= free) & (rng.random(len(new)) * (seen + 1 + position) < boost * budget)
    holder = np.arange(min(budget, len(stream)))  # each entry's place in the stream; the last wins
    np.maximum.at(holder, rng.integers(budget, size=enters.sum()), len(held) + position[enters])
    return stream[holder]
