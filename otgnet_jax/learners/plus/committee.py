"""Fits the experts with and without each fold, and weighs them on the labels they did not see."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from otgnet_jax.engine import heap
from otgnet_jax.learners.plus import experts
from otgnet_jax.learners.plus.experts import Column, Rows
from otgnet_jax.learners.plus.labels import Labels
from otgnet_jax.learners.plus.regression import KernelRidge
from otgnet_jax.learners.plus.sources import Sources
from otgnet_jax.learners.plus.stacking import fit_weights

WEIGHED_CELLS = 120_000  # nodes × classes that the weights are fitted on
OWN_CONTENT = ("class sizes", "text", "features")
ERAS = (0, 0.5, 0.75, 0.9, 1)  # the recencies that each have their own scale of the logits
CAUTION = 0.85  # scales the logits until labels show that more or less is right
FIRMNESS = 4  # the scales stay this many times closer to that than weights to their defaults
TRUST_SAMPLE = 2000  # nodes
THREADS = 2
BLOCK_CELLS = 1 << 20  # nodes × classes that are combined at once


class Verdict(NamedTuple):
    """A labelled node's rows come from the fit that had its fold hidden."""

    logits: np.ndarray  # [nodes, classes]
    baseline: np.ndarray  # [nodes, classes], from each node's own text and features alone
    weights: list[np.ndarray]  # per round, [fits, columns]: on all labels, then without each fold
    sharpness: np.ndarray  # [nodes]: the factor from a node's weighed evidence to its logits
    trust: dict[str, float]  # how much each kind of evidence sways the logits; the most is 1


class Member:
    """The experts on one set of labels. Each round adds what the last one's beliefs say."""

    def __init__(self, sources: Sources, fit: Labels, kernel: np.ndarray | None) -> None:
        self._sources, self.fit = sources, fit
        self.direct = self.columns = list(experts.from_labels(sources, fit, kernel))

    def believe(self, weights: np.ndarray) -> None:
        beliefs = combine_all(self.columns, weights, len(self._sources.order), self.fit.classes)
        beliefs = softmax(beliefs, axis=1)
        beliefs[self.fit.nodes] = 0
        beliefs[self.fit.nodes, self.fit.label] = 1
        self.columns = self.direct  # frees the last round's tables first
        self.columns = [*self.direct, *experts.from_beliefs(self._sources, beliefs)]


class Committee:
    def __init__(self, sources: Sources, known: Labels) -> None:
        self.sources, self.known = sources, known

    def kernel(self) -> KernelRidge | None:
        features = self.sources.features
        return None if features is None else KernelRidge(features, self.known)

    def members(self, fits: Sequence[Labels], kernel: KernelRidge | None) -> list[Member]:
        nodes = len(self.sources.order)
        outputs = kernel.predict(fits, nodes) if kernel else [None] * len(fits)
        return in_threads(partial(Member, self.sources), fits, outputs)

    def judge(self, rounds: int) -> Verdict:
        folds = Folds(self.known, len(self.sources.order))
        members = self.members(folds.fits, self.kernel())
        own = [[c for c in member.direct if c.kind in OWN_CONTENT] for member in members]
        baseline = folds.merged(own, folds.weigh(own))
        weights = [folds.weigh([member.columns for member in members])]
        for _ in range(rounds):
            heap.trim()
            in_threads(Member.believe, members, weights[-1])
            weights.append(folds.weigh([member.columns for member in members]))
        logits = folds.merged([member.columns for member in members], weights[-1])
        trust = _trust(members[0].columns, weights[-1][0])
        sharpness = _sharpness(folds, self.sources.recency, logits)
        return Verdict(logits * sharpness, baseline, weights, sharpness[:, 0], trust)


class Folds:
    """Lists of columns and weights are per fit: on all labels, then without each fold."""

    def __init__(self, known: Labels, nodes: int) -> None:
        fold, self._shape = known.folds(), (nodes, known.classes)
        numbers = range(fold.max() + 1)
        self.fits = [known, *(known.take(fold != each) for each in numbers)]
        self._hidden = [known.nodes[fold == each] for each in numbers]
        # A class's only node cannot show how well that class is recognised.
        useful = np.flatnonzero(known.sizes()[known.label] > 1)[: WEIGHED_CELLS // known.classes]
        self._samples = [known.take(useful[fold[useful] == each]) for each in numbers]

    def weigh(self, columns: Sequence[list[Column]]) -> np.ndarray:
        """Weights from all folds' hidden nodes, then for each fold from the other folds' alone."""
        samples, defaults = self._samples, np.array([column.default for column in columns[0]])
        parts = [
            np.stack([column.read(sample.nodes).T for column in own], dtype=np.float32)
            for own, sample in zip(columns[1:], samples, strict=True)
        ]
        evidence = np.concatenate(parts, axis=2)
        labels = np.concatenate([sample.label for sample in samples])
        fold = np.repeat(np.arange(len(samples)), [len(sample.nodes) for sample in samples])
        whole = fit_weights(evidence, labels, defaults)
        others = (fold != each for each in range(len(samples)))
        rest = [fit_weights(evidence.compress(o, 2), labels[o], defaults, whole) for o in others]
        return np.stack([whole, *rest])

    def merged(self, columns: Sequence[list[Column]], weights: np.ndarray) -> np.ndarray:
        logits = combine_all(columns[0], weights[0], *self._shape)
        for nodes, own, weight in zip(self._hidden, columns[1:], weights[1:], strict=True):
            logits[nodes] = combine(own, weight, nodes)
        return logits


def in_threads(work: Callable, *arguments: Iterable) -> list[Any]:
    """Sparse products use one core each. More threads would hold more tables at once."""
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(work, *arguments))


def combine(columns: Sequence[Column], weights: np.ndarray, rows: Rows) -> np.ndarray:
    logits = weights[0] * columns[0].read(rows)
    for column, weight in zip(columns[1:], weights[1:], strict=True):
        if weight:
            logits += weight * column.read(rows)
    return logits


def combine_all(
    columns: Sequence[Column], weights: np.ndarray, nodes: int, classes: int
) -> np.ndarray:
    step = max(BLOCK_CELLS // max(classes, 20), 1)
    return np.concatenate(
        [combine(columns, weights, slice(at, at + step)) for at in range(0, nodes, step)]
    )


def _trust(columns: list[Column], weights: np.ndarray) -> dict[str, float]:
    sway = {}
    for kind in dict.fromkeys(column.kind for column in columns):
        said = combine(columns, weights * [c.kind == kind for c in columns], slice(TRUST_SAMPLE))
        sway[kind] = float((said - said.mean(axis=0)).std(axis=1).mean())
    return {kind: own / max(*sway.values(), 1e-9) for kind, own in sway.items()}


def _sharpness(folds: Folds, recency: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """[nodes, 1]. New nodes are often harder than old ones, and one scale would flatter them."""

    def times(values: np.ndarray) -> list[list[Column]]:
        def column(era: np.ndarray) -> Column:
            part = np.interp(recency, ERAS, era).astype(np.float32)[:, None] / FIRMNESS
            return Column("", CAUTION * FIRMNESS, lambda rows: part[rows] * values[rows])

        return [list(map(column, np.eye(len(ERAS))))] * len(folds.fits)

    scales = folds.merged(times(np.ones_like(logits[:, :1])), folds.weigh(times(logits)))
    return scales.clip(0.01)  # zero would tie all classes
