"""OTGNet's strategy: store a few influential, diverse triads per class and replay them."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from otgnet_jax import submodular
from otgnet_jax.engine.compiler import compiled
from otgnet_jax.engine.snapshot import Snapshot
from otgnet_jax.graph.batches import GROUP
from otgnet_jax.graph.capacity import pad_rows
from otgnet_jax.graph.history import Task
from otgnet_jax.graph.neighbours import NOBODY
from otgnet_jax.graph.triads import find_triads
from otgnet_jax.methods import buffer
from otgnet_jax.methods.buffer import CLOSED, OPEN, SINGLE, Buffer
from otgnet_jax.methods.learner import Learned, Memory, host_rng
from otgnet_jax.methods.node_influence import helpfulness
from otgnet_jax.methods.strategy import Plan, Step, Strategy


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

    def replay_rows(self, classes: int) -> int:
        # A node is read out once for each triad that it is in.
        return classes * (self.config.nodes_per_class + 2 * GROUP * self.config.triads)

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
        triads = step.output.embedding.reshape(-1, GROUP, step.output.embedding.shape[-1])
        link = optax.sigmoid_binary_cross_entropy(
            (triads[:, 1] * triads[:, 2]).sum(-1), targets["closed"][::GROUP]
        )
        return self.class_loss(step) @ targets["weight"] + link @ targets["link_weight"][::GROUP]

    def end_task(self, memory: Memory, model: Snapshot, task: Task, key: PRNGKeyArray) -> Learned:
        """Fills the free slots of every class that got training nodes in this period."""
        label, classes = task.history.label, len(task.history.class_task)
        stored = buffer.without_contradicted(memory["buffer"], label)
        free = partial(buffer.free_slots, budget=self.config.nodes_per_class, classes=classes)
        if not free(stored)[label[task.fresh]].any():
            return Learned({"buffer": stored}, {})

        scores = np.zeros(len(label))
        scores[task.fresh], notes = self.node_scores(model, task, key)
        candidates = self.candidates(task, scores, key)
        embed = _embedder(model, task)
        quota = min(self.config.triads, -(-self.config.nodes_per_class // (2 * GROUP)))
        for kind in (CLOSED, OPEN):
            held = np.bincount(stored["label"][stored["kind"] == kind], minlength=classes)
            room = np.minimum(quota - held, free(stored) // GROUP)
            for index in np.flatnonzero(room > 0):
                rows = (candidates["label"] == index) & (candidates["kind"] == kind)
                if rows.any():
                    chosen = self.choose(buffer.take(candidates, rows), embed, room[index])
                    stored = buffer.join(stored, chosen)

        spare = np.setdiff1d(task.fresh, stored["nodes"])
        spare = spare[buffer.spread_per_group(label[spare], scores[spare], free(stored))]
        stored = buffer.join(stored, buffer.entries(spare, label[spare], SINGLE, scores[spare]))
        order = np.lexsort((stored["kind"], stored["label"]))
        return Learned({"buffer": buffer.take(stored, order)}, notes)

    def node_scores(self, model: Snapshot, task: Task, key: PRNGKeyArray) -> tuple[Any, dict]:
        """Each fresh node's influence, rescaled to [0, 1] within its class."""
        scores, notes = helpfulness(model, task, key)
        label, classes = task.history.label[task.fresh], len(task.history.class_task)
        low, high = np.full(classes, np.inf), np.full(classes, -np.inf)
        np.minimum.at(low, label, scores)
        np.maximum.at(high, label, scores)
        return (scores - low[label]) / np.where(high > low, high - low, 1)[label], notes

    def triad_scores(self, nodes: np.ndarray, scores: np.ndarray, task: Task, key: Any) -> Any:
        return scores[nodes].mean(axis=1)

    def candidates(self, task: Task, scores: np.ndarray, key: PRNGKeyArray) -> Buffer:
        """The best-scoring triads of each class and kind."""
        nodes, closed = find_triads(task)
        label, kind = task.history.label[nodes[:, 0]], np.where(closed, CLOSED, OPEN)
        merit = self.triad_scores(nodes, scores, task, key)
        best = buffer.best_per_group(2 * label + kind, merit, self.config.candidates)
        return buffer.entries(nodes[best], label[best], kind[best], merit[best])

    def choose(self, candidates: Buffer, embed: Any, room: int) -> Buffer:
        """Greedy on score plus coverage. A smaller budget takes a prefix of the same picks."""
        count, capacity = len(candidates["score"]), self.config.candidates
        points, scores = embed(candidates["nodes"]), candidates["score"]
        chosen = _select(self, pad_rows(points, capacity), pad_rows(scores, capacity), count)
        picks, gains = (
            x[: min(room, count)] for x in jax.device_get((chosen.indices, chosen.coverage_gains))
        )
        return buffer.take(candidates, picks) | {"gain": gains}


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

    def node_scores(self, model: Snapshot, task: Task, key: PRNGKeyArray) -> tuple[Any, dict]:
        return draw_per_class(task.history.label[task.fresh], key, 0), {}

    def triad_scores(self, nodes: np.ndarray, scores: np.ndarray, task: Task, key: Any) -> Any:
        return draw_per_class(task.history.label[nodes[:, 0]], key, 1)


def draw_per_class(label: np.ndarray, key: PRNGKeyArray, stream: int) -> np.ndarray:
    """One uniform draw per row. A class's draws do not depend on the other classes."""
    draws = np.zeros(len(label))
    for index in np.unique(label):
        rows = label == index
        draws[rows] = host_rng(key, stream, index).random(rows.sum())
    return draws


@compiled(static=1)
def _select(strategy: TriadReplay, points: Array, scores: Array, count: Array) -> Any:
    config = strategy.config
    return submodular.select(
        *(points, config.triads, scores, strategy.gamma),
        percentile=config.radius_percentile,
        rescale=False,
        valid=jnp.arange(len(points)) < count,
    )


def _embedder(model: Snapshot, task: Task) -> Any:
    """A triad's embedding is the mean of its nodes' states, or of their readouts if it has none."""
    if model.network.state_width:
        return lambda nodes: model.states(nodes)[..., : model.network.config.width].mean(axis=1)
    readouts = model.read(task.fresh).embedding
    return lambda nodes: readouts[np.searchsorted(task.fresh, nodes)].mean(axis=1)
