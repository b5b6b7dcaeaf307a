"""ContinualGNN (Wang et al., 2020): change detection, reservoirs and a Fisher penalty."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from scipy.sparse import csr_array
from scipy.special import expit, log_softmax

from otgnet_jax.data.graph import NO_LABEL
from otgnet_jax.engine.compiler import compiled
from otgnet_jax.graph.capacity import pad_rows
from otgnet_jax.graph.history import Task
from otgnet_jax.methods import buffer
from otgnet_jax.methods.learner import Learned, Memory, host_rng
from otgnet_jax.methods.static.model import Drawable, Model
from otgnet_jax.methods.static.strategy import Group, Plan, StaticStrategy, weighted_distance
from otgnet_jax.models.static import StaticBackbone

FISHER_ROWS = 32  # gradients held at once


class ContinualGNN(StaticStrategy):
    """The protocol allows no loss on an old node outside the buffer, so detection adds no node.

    It still runs, and the notes say how many labels the paper's method would have reused.
    """

    boundary_bias: ClassVar[float] = 0.0  # how much more a node among other classes is kept

    def init(self, params: Any, classes: int) -> Memory:
        return {"buffer": buffer.empty(), "seen": np.zeros(classes, np.int64)}

    def plan(
        self, memory: Memory, model: Model, old_graph: csr_array, task: Task, key: PRNGKeyArray
    ) -> Plan:
        label, class_task = task.history.label, task.history.class_task
        stored = buffer.without_contradicted(memory["buffer"], label)["nodes"][:, 0]
        allowed = np.union1d(task.fresh, stored)
        old_classes = class_task[class_task < task.index]
        previous = model._replace(history=task.history._replace(class_task=old_classes))
        detected = np.zeros(0, int)
        if len(old_classes) and self.config.detect_share:
            scores = diffuse(model.graph, change(previous, old_graph))
            detected = detect(scores, label, self.config.detect_share)
        notes = {"detected": len(detected), "withheld": len(np.setdiff1d(detected, allowed))}
        return Plan((Group(allowed),), (model.params, fisher(previous, stored, key)), notes)

    def penalty(self, params: Any, gradient: Any, constants: Any) -> Array:
        return self.config.consolidation_weight / 2 * weighted_distance(params, *constants)

    def end_task(self, memory: Memory, model: Model, task: Task, key: PRNGKeyArray) -> Learned:
        label, seen = task.history.label, memory["seen"].copy()
        stored = buffer.without_contradicted(memory["buffer"], label)
        boost = 1 + self.boundary_bias * expit(10 * rival_share(model.graph, label) - 5)
        for each in np.unique(label[task.fresh]):
            new, own = task.fresh[label[task.fresh] == each], stored["label"] == each
            budget, rng = self.config.nodes_per_class, host_rng(key, each)
            kept = reservoir(stored["nodes"][own, 0], seen[each], new, boost[new], budget, rng)
            chosen = buffer.entries(kept, each, buffer.SINGLE)
            stored = buffer.join(buffer.take(stored, ~own), chosen)
            seen[each] += len(new)
        return Learned({"buffer": stored, "seen": seen}, {})


def change(model: Model, old_graph: csr_array) -> np.ndarray:
    """Per training node with a new edge, the L1 change in its log-probabilities; else zero."""
    gained = np.diff(model.graph.indptr) > np.diff(old_graph.indptr)
    touched = np.flatnonzero(gained & (model.history.label != NO_LABEL))
    before, after = (
        log_softmax(model._replace(graph=graph).read(touched).logits, axis=1)
        for graph in (old_graph, model.graph)
    )
    delta = np.zeros(len(gained))
    delta[touched] = np.abs(after - before).sum(axis=1)
    return delta


def diffuse(graph: csr_array, delta: np.ndarray) -> np.ndarray:
    """P²Δ, where P takes the mean over a node and its neighbours."""
    for _ in range(2):
        delta = (graph @ delta + delta) / (np.diff(graph.indptr) + 1)
    return delta


def detect(scores: np.ndarray, label: np.ndarray, share: float) -> np.ndarray:
    """The top share of the training nodes that a change reaches."""
    reached = np.flatnonzero((scores > 0) & (label != NO_LABEL))
    return reached[np.argsort(-scores[reached], kind="stable")[: int(share * len(reached))]]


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


def fisher(model: Model, nodes: np.ndarray, key: PRNGKeyArray) -> Any:
    """The mean over `nodes` of each one's squared gradient, without dropout."""
    graph, params = model.drawable(), jax.device_put(model.params)
    total = jax.device_put(jax.tree.map(np.zeros_like, model.params))
    for start in range(0, len(nodes), FISHER_ROWS):
        part = nodes[start : start + FISHER_ROWS].astype(np.int32)
        weight = np.full(len(part), 1 / len(nodes), np.float32)
        batch = pad_rows(part, FISHER_ROWS), pad_rows(weight, FISHER_ROWS)
        total = _add_squares(model.network, params, graph, *batch, key, total)
    return total


@compiled(static=1)
def _add_squares(
    network: StaticBackbone,
    params: Any,
    graph: Drawable,
    nodes: Array,
    weight: Array,
    key: PRNGKeyArray,
    total: Any,
) -> Any:
    def loss(params: Any, node: Array) -> Array:
        return graph.losses(network, params, node[None], jax.random.fold_in(key, node), False)[0]

    grads = jax.vmap(jax.grad(loss), (None, 0))(params, nodes)
    return jax.tree.map(lambda old, grad: old + jnp.tensordot(weight, grad**2, 1), total, grads)
