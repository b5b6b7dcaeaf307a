"""Keeps the experts' statistics up to date, and fits the weights that combine them."""

from dataclasses import dataclass

import numpy as np

from otgnet_jax.config import Config
from otgnet_jax.data.graph import NO_LABEL
from otgnet_jax.graph.history import History, Task
from otgnet_jax.learners import closed_form
from otgnet_jax.learners.plus import content, counts, novelty
from otgnet_jax.learners.plus.experts import DEFAULT_WEIGHTS, consult
from otgnet_jax.learners.plus.messages import Messages
from otgnet_jax.learners.plus.stacking import fit_weights
from otgnet_jax.methods import buffer
from otgnet_jax.methods.learner import (
    Learned,
    Learner,
    Logits,
    Memory,
    Method,
    Recorder,
    host_rng,
)

ROUND_WEIGHTS = np.array([1.0, 0.2, 1.0])  # of the experts, second neighbours and messages
FITTED_CELLS = 250_000  # nodes × classes, of the buffer and of the validation nodes each


@dataclass(frozen=True)
class Parts:
    """What an ablation may leave out."""

    experts: tuple[str, ...] = tuple(DEFAULT_WEIGHTS)
    random_features: int = 3072  # at most
    second_neighbours: bool = True
    messages: bool = True
    rounds: int = 3
    balance: float = 2.0  # the most that a task's odds are raised or lowered for its size


class PlusLearner(Learner):
    """Its memory holds `content`, `gaps`, `tables`, the `buffer`, and what `_fit` adds."""

    refits = True

    def __init__(self, method: Method, config: Config) -> None:
        super().__init__(method, config)
        self.parts: Parts = method.strategy

    def learn(self, memory: Memory | None, task: Task, record: Recorder) -> Learned:
        history, classes = task.history, len(task.history.class_task)
        start_rng, sample_rng, buffer_rng = map(host_rng, self.keys(task))
        memory = self.advance(memory or self._start(history, start_rng), task)
        memory["content"], factor = content.learn(memory["content"], task)
        memory["tables"] = {
            "labels": counts.class_table(history.label_counts, history.label, classes),
            "gaps": counts.class_table(memory["gaps"]["training"], history.label, classes),
        }
        memory["buffer"] = self._refill(memory["buffer"], task, buffer_rng)
        memory |= self._fit(memory, history, factor, sample_rng)
        notes = {key: memory[key].astype(float).round(3).tolist() for key in ("weights", "rounds")}
        return Learned(memory, notes)

    def advance(self, memory: Memory, task: Task) -> Memory:
        nodes, unit = len(task.history.label), task.history.time_unit
        gaps = {
            view: counts.add_gaps(memory["gaps"][view], index.events, nodes, unit)
            for view, index in (("all", task.stream), ("training", task.training))
        }
        return memory | {"gaps": gaps}

    def score(self, memory: Memory, history: History, nodes: np.ndarray) -> Logits:
        members = np.union1d(np.flatnonzero(history.label == NO_LABEL), nodes)
        direct, distance = self._direct(memory, history, members)
        messages, logits = Messages(history, members, memory["tables"]["labels"]), direct
        for weights in memory["rounds"]:
            logits = self._round(direct, messages, logits) @ weights
        rows = np.searchsorted(members, nodes)
        signs = novelty.signs(logits[rows], distance[rows], history.label_counts[nodes])
        logits = logits[rows] + self._balance(memory, history)
        return Logits(logits, logits, novelty.unknown(memory["known"], signs))

    def buffer(self, memory: Memory) -> Memory:
        return memory["buffer"]

    def _start(self, history: History, rng: np.random.Generator) -> Memory:
        gaps = np.zeros((0, counts.GAP_BINS), np.int32)
        return {
            "content": content.start(history.features.shape[1], self.parts.random_features, rng),
            "gaps": {"all": gaps, "training": gaps},
            "buffer": buffer.empty(),
        }

    def _refill(self, stored: Memory, task: Task, rng: np.random.Generator) -> Memory:
        """A uniform sample of each class: the nodes with the highest random draws so far."""
        label, fresh = task.history.label, task.fresh
        stored = buffer.join(
            buffer.without_contradicted(stored, label),
            buffer.entries(fresh, label[fresh], buffer.SINGLE, rng.random(len(fresh))),
        )
        budget = self.config.nodes_per_class
        return buffer.take(stored, buffer.best_per_group(stored["label"], stored["score"], budget))

    def _fit(
        self, memory: Memory, history: History, factor: np.ndarray, rng: np.random.Generator
    ) -> Memory:
        """Fits on the buffer and the validation nodes, as they are now."""
        experts, stored = self.parts.experts, memory["buffer"]
        sizes = content.class_sizes(memory["content"])
        replayed, validation = (
            np.sort(rng.permutation(nodes)[: FITTED_CELLS // len(sizes)])
            for nodes in (
                stored["nodes"][sizes[stored["label"]] > 1, 0],
                np.flatnonzero(history.val_label != NO_LABEL),
            )
        )
        labels = history.label[replayed]
        # The buffer is balanced, so its nodes are weighted back to their classes' sizes.
        importance = sizes[labels] / np.bincount(labels)[labels]
        importance *= importance.sum() / max(importance @ importance, 1)
        replay = consult(experts, memory, history, replayed, factor)
        weights = fit_weights(
            np.concatenate([replay.columns, consult(experts, memory, history, validation).columns]),
            np.append(labels, history.val_label[validation]),
            np.concatenate([DEFAULT_WEIGHTS[name] for name in experts]),
            np.append(importance, np.ones(len(validation))),
        )
        rounds, signs = self._calibrate(memory | {"weights": weights}, history, validation)
        met = history.label_counts[replayed]
        known = np.hstack([signs, novelty.signs(replay.columns @ weights, replay.distance, met)])
        return {"weights": weights, "rounds": rounds, "known": known}

    def _calibrate(
        self, memory: Memory, history: History, validation: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each round's weights, and the validation nodes' signs of novelty.

        Replayed nodes cannot serve here: their labels would echo back from their neighbours.
        """
        members = np.flatnonzero(history.label == NO_LABEL)
        rows, labels = np.searchsorted(members, validation), history.val_label[validation]
        direct, distance = self._direct(memory, history, members)
        messages, logits = Messages(history, members, memory["tables"]["labels"]), direct
        rounds = np.zeros((self.parts.rounds, len(ROUND_WEIGHTS)), np.float32)
        for weights in rounds:
            columns = self._round(direct, messages, logits)
            weights[:] = fit_weights(columns[rows], labels, ROUND_WEIGHTS, np.ones(len(rows)))
            logits = columns @ weights
        return rounds, novelty.signs(logits[rows], distance[rows], history.label_counts[validation])

    def _direct(
        self, memory: Memory, history: History, nodes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The experts' logits, before any message, and `Evidence.distance`."""
        logits = np.empty((len(nodes), len(history.class_task)), np.float32)
        distance = np.empty(len(nodes), np.float32)
        for part in closed_form.blocks(len(nodes)):
            columns, distance[part] = consult(self.parts.experts, memory, history, nodes[part])
            logits[part] = columns @ memory["weights"]
        return logits, distance

    def _balance(self, memory: Memory, history: History) -> np.ndarray:
        """AP counts every task alike, so a small task's classes get better odds, within bounds."""
        sizes = np.bincount(history.class_task, content.class_sizes(memory["content"]))
        relative = (sizes + 1) / (sizes[np.unique(history.class_task)].mean() + 1)
        bounded = relative.clip(1 / self.parts.balance, self.parts.balance)
        return -np.log(bounded[history.class_task], dtype=np.float32)

    def _round(self, direct: np.ndarray, messages: Messages, logits: np.ndarray) -> np.ndarray:
        second = messages.second * self.parts.second_neighbours
        return np.stack([direct, second, messages.heard(logits) * self.parts.messages], axis=-1)
