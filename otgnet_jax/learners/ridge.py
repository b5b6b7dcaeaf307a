"""Analytic ridge: a closed-form classifier on propagated features and neighbours' labels."""

from functools import partial

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.special import log_softmax

from otgnet_jax.data.graph import NO_LABEL
from otgnet_jax.graph import static
from otgnet_jax.graph.history import History, Task
from otgnet_jax.learners import closed_form
from otgnet_jax.methods.learner import Learned, Learner, Logits, Memory, Recorder

PENALTIES = (10.0, 1.0, 100.0)  # the first wins a tie, and serves without validation nodes
FEATURE_LIMIT = 1024  # the Gram matrix holds three times as many columns
SCALES = 2.0 ** np.arange(0, 6.1, 0.25)  # tried for turning the regression's outputs into logits
DEFAULT_SCALE = 8.0


class Propagation:
    """g = x ‖ Px ‖ P²x ‖ PY on one list of edges. Labels come last, as their number grows."""

    def __init__(self, pairs: np.ndarray, history: History) -> None:
        links = static.adjacency(pairs, len(history.label))
        known = np.flatnonzero(history.label != NO_LABEL)
        labels = csr_array(
            (np.ones(len(known), np.float32), (known, history.label[known])),
            shape=(len(history.label), len(history.class_task)),
        )
        self.mean = _row_means(links)
        self.own = closed_form.narrowed(history.features, FEATURE_LIMIT)
        self.near = self.mean @ self.own
        self.labels = _row_means(links @ labels)
        self.width = 3 * self.own.shape[1] + len(history.class_task)

    def __call__(self, nodes: np.ndarray) -> np.ndarray:
        far, labels = self.mean[nodes] @ self.near, self.labels[nodes].toarray()
        return np.hstack([self.own[nodes], self.near[nodes], far, labels])


class RidgeLearner(Learner):
    """Its memory holds the `edges`, the random `directions`, the `moments` and their `weights`."""

    refits = True

    def learn(self, memory: Memory | None, task: Task, record: Recorder) -> Learned:
        history, memory = task.history, memory or {"edges": static.no_edges()}
        memory = self.advance(memory, task)
        memory |= self._add_task(memory, task)
        weights, penalty = self._best_weights(memory, history)
        stored = sum(array.size for array in memory["moments"].values())
        return Learned(memory | {"weights": weights}, {"gamma": penalty, "stored_numbers": stored})

    def advance(self, memory: Memory, task: Task) -> Memory:
        return memory | {"edges": static.with_period(memory["edges"], task)}

    def score(self, memory: Memory, history: History, nodes: np.ndarray) -> Logits:
        inputs = Propagation(memory["edges"]["all"], history)(nodes)
        return Logits(_outputs(memory["directions"], inputs, memory["weights"]), inputs)

    def _add_task(self, memory: Memory, task: Task) -> Memory:
        history, count = task.history, self.config.ridge_features
        propagate = Propagation(memory["edges"]["training"], history)
        known = memory.get("directions", np.zeros((0, count), np.float32))
        shape = propagate.width - len(known), count
        new = self.rng(task).standard_normal(shape, np.float32)
        directions = np.concatenate([known, new])
        moments = closed_form.grown(
            memory.get("moments"), 1 + count + propagate.width, len(history.class_task)
        )
        labels = history.label[task.fresh]
        closed_form.add_rows(
            moments,
            lambda nodes: expand(directions, propagate(nodes)),
            task.fresh,
            labels,
            1 / _task_sizes(history.label, history)[history.class_task[labels]],
        )
        return {"directions": directions, "moments": moments}

    def _best_weights(self, memory: Memory, history: History) -> tuple[np.ndarray, float]:
        """By validation AP. The weights are then scaled, so that their softmax is calibrated."""
        moments, sizes = memory["moments"], _task_sizes(history.label, history)
        # Each task's rows weigh 1 in all; γ is meant for rows that weigh 1 on average.
        row_weight = 1 / sizes[sizes > 0].mean() if sizes.any() else 1.0
        factorise = partial(closed_form.factorise, moments["gram"])
        fits = [closed_form.solve(factorise(p * row_weight), moments["cross"]) for p in PENALTIES]
        nodes = np.flatnonzero(history.val_label != NO_LABEL)
        if not len(nodes):
            return fits[0] * DEFAULT_SCALE, PENALTIES[0]

        inputs = Propagation(memory["edges"]["all"], history)(nodes)
        outputs = np.split(_outputs(memory["directions"], inputs, np.hstack(fits)), len(fits), 1)
        truth = history.val_label[nodes]
        own_task = history.class_task[truth]
        allowed = (history.class_task == own_task[:, None]) | (not self.config.per_task_heads)
        right = [np.where(allowed, each, -np.inf).argmax(axis=1) == truth for each in outputs]
        best = int(np.argmax(right @ (1 / _task_sizes(truth, history)[own_task])))
        rows = np.arange(len(nodes))
        fit = [log_softmax(scale * outputs[best], axis=1)[rows, truth].sum() for scale in SCALES]
        return fits[best] * np.float32(SCALES[np.argmax(fit)]), PENALTIES[best]


def expand(directions: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """z = 1 ‖ ReLU(Rg) ‖ g."""
    ones = np.ones((len(inputs), 1), np.float32)
    return np.hstack([ones, closed_form.random_features(inputs, directions), inputs])


def _outputs(directions: np.ndarray, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    parts = closed_form.blocks(len(inputs))
    return np.concatenate([expand(directions, inputs[part]) @ weights for part in parts])


def _task_sizes(labels: np.ndarray, history: History) -> np.ndarray:
    return np.bincount(history.class_task[labels[labels != NO_LABEL]])


def _row_means(counts: csr_array) -> csr_array:
    return csr_array(diags_array(1 / np.maximum(counts.sum(axis=1), 1)) @ counts)
