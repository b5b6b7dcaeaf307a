"""OTGNet's strategy: store a few influential, diverse triads per class and replay them."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from otgnet_jax import triads
from otgnet_jax.engine.shapes import GROUP
from otgnet_jax.engine.snapshot import Snapshot
from otgnet_jax.graph.history import Task
from otgnet_jax.graph.neighbours import NOBODY
from otgnet_jax.methods import buffer, calibration
from otgnet_jax.methods.buffer import CLOSED, OPEN, SINGLE, Buffer
from otgnet_jax.methods.learner import Learned, Memory, host_rng
from otgnet_jax.methods.strategy import Plan, Step, Strategy
from otgnet_jax.triads import scoring


@dataclass(frozen=True)
class TriadReplay(Strategy):
    """L = ½ CE(batch) + ½ CE(replayed nodes) + ρ L_link."""

    @property
    def gamma(self) -> float:
        return self.config.gamma

    @property
    def rho(self) -> float:
        return self.config.rho

    def init(self, params: Any, classes: int) -> Memory:
        return {"buffer": buffer.empty()}

    def plan(self, memory: Memory, task: Task) -> Plan:
        stored = buffer.without_contradicted(memory["buffer"], task.history.label)
        stored = buffer.take(stored, np.argsort(stored["kind"] == SINGLE, kind="stable"))
        counts = np.bincount(stored["kind"], minlength=3)
        # The paper's form: the two kinds' means are added, then divided by the closed triads.
        # Where few triads close, that divisor would blow the term up, so the open ones stand in.
        link = self.rho / np.maximum(counts * counts[[CLOSED, OPEN]].max(), 1)
        link[SINGLE] = 0
        present = stored["nodes"] != NOBODY
        kind = stored["kind"][np.nonzero(present)[0]]
        targets = {
            "weight": np.full(len(kind), 0.5 / max(len(kind), 1)),
            "link_weight": link[kind],
            "closed": kind == CLOSED,
        }
        batch_weight = np.float32(0.5 if len(kind) else 1)
        return Plan(task.fresh, stored["nodes"][present], targets, batch_weight)

    def batch_loss(self, step: Step, constants: Any) -> Array:
        return constants * super().batch_loss(step, constants)

    def replay_loss(self, step: Step, targets: Any, constants: Any) -> Array:
        states = step.output.embedding.reshape(-1, GROUP, step.output.embedding.shape[-1])
        link = optax.sigmoid_binary_cross_entropy(
            (states[:, 1] * states[:, 2]).sum(-1), targets["closed"][::GROUP]
        )
        return self.class_loss(step) @ targets["weight"] + link @ targets["link_weight"][::GROUP]

    def warm_up(self, model: Snapshot) -> None:
        if self.config.nodes_per_class:
            if type(self).scores is TriadReplay.scores:
                scoring.warm_up(model)
            TriadReplay.choose(self, buffer.entries(np.zeros((1, GROUP)), 0, OPEN), model)
        super().warm_up(model)

    def end_task(self, memory: Memory, model: Snapshot, task: Task, key: PRNGKeyArray) -> Learned:
        stored = buffer.without_contradicted(memory["buffer"], task.history.label)
        stored, notes = self.refilled(stored, model, task, key)
        fitted = calibration.calibrate(model, host_rng(key)) if self.config.calibrate else {}
        return Learned({"buffer": stored, "calibration": fitted}, notes)

    def refilled(
        self, stored: Buffer, model: Snapshot, task: Task, key: PRNGKeyArray
    ) -> tuple[Buffer, dict]:
        """Fills the free slots of every class that got training nodes in this period."""
        config, label, classes = self.config, task.history.label, len(task.history.class_task)
        free = partial(buffer.free_slots, budget=config.nodes_per_class, classes=classes)
        if not free(stored)[label[task.fresh]].any():
            return stored, {}

        found = triads.of_task(task)
        scores, merit, notes = self.scores(found, model, task, key)
        owner, kinds = label[found.nodes[:, 0]], np.where(found.closed, CLOSED, OPEN)
        best = buffer.best_per_group(2 * owner + kinds, merit, config.candidates)
        candidates = buffer.entries(found.nodes[best], owner[best], kinds[best], merit[best])
        quota = min(config.triads, -(-config.nodes_per_class // (2 * GROUP)))
        for kind in (CLOSED, OPEN):
            held = np.bincount(stored["label"][stored["kind"] == kind], minlength=classes)
            room = np.minimum(quota - held, free(stored) // GROUP)
            for index in np.flatnonzero(room > 0):
                rows = (candidates["label"] == index) & (candidates["kind"] == kind)
                if rows.any():
                    chosen = self.choose(buffer.take(candidates, rows), model)
                    stored = buffer.join(stored, buffer.take(chosen, slice(room[index])))

        spare = np.setdiff1d(task.fresh, stored["nodes"])
        spare = spare[buffer.spread_per_group(label[spare], scores[spare], free(stored))]
        stored = buffer.join(stored, buffer.entries(spare, label[spare], SINGLE, scores[spare]))
        return buffer.take(stored, np.lexsort((stored["kind"], stored["label"]))), notes

    def scores(
        self, found: triads.Triads, model: Snapshot, task: Task, key: PRNGKeyArray
    ) -> tuple[np.ndarray, np.ndarray, dict]:
        """Each node's score, each triad's, and notes."""
        influence = triads.node_influence(model, task, host_rng(key))
        return (
            influence.scaled,
            triads.score(found, influence.scaled),
            {"influence": influence.solve},
        )

    def choose(self, candidates: Buffer, model: Snapshot) -> Buffer:
        picks = triads.select(
            *(triads.embed(model, candidates["nodes"]), candidates["score"], self.config.triads),
            gamma=self.gamma,
            radius_percentile=self.config.radius_percentile,
            candidates=self.config.candidates,
        )
        return buffer.take(candidates, picks.rows) | {"gain": picks.coverage_gains}


@dataclass(frozen=True)
class WithoutDiversity(TriadReplay):
    @property
    def gamma(self) -> float:
        return 0.0


@dataclass(frozen=True)
class WithoutPattern(TriadReplay):
    @property
    def rho(self) -> float:
        return 0.0


@dataclass(frozen=True)
class RandomTriads(WithoutDiversity):
    """Scores are uniform draws, so the best are a random sample."""

    def scores(
        self, found: triads.Triads, model: Snapshot, task: Task, key: PRNGKeyArray
    ) -> tuple[np.ndarray, np.ndarray, dict]:
        label, scores = task.history.label, np.zeros(len(task.history.label))
        scores[task.fresh] = draw_per_class(label[task.fresh], key, 0)
        return scores, draw_per_class(label[found.nodes[:, 0]], key, 1), {}


def draw_per_class(label: np.ndarray, key: PRNGKeyArray, stream: int) -> np.ndarray:
    """One uniform draw per row. A class's draws do not depend on the other classes."""
    draws = np.zeros(len(label))
    for index in np.unique(label):
        rows = label == index
        draws[rows] = host_rng(key, stream, index).random(rows.sum())
    return draws
