"""Why `otgnet-plus` gave a node its class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import softmax

from otgnet_jax.data.graph import NO_LABEL
from otgnet_jax.errors import InputError
from otgnet_jax.learners.plus.committee import Committee, Member, in_threads
from otgnet_jax.learners.plus.experts import PENALTIES
from otgnet_jax.learners.plus.labels import FOLDS, Labels
from otgnet_jax.learners.plus.learner import PlusLearner, class_columns
from otgnet_jax.learners.plus.regression import KernelRidge, solve_dual
from otgnet_jax.registry import make_learner
from otgnet_jax.report.markup import shortened
from otgnet_jax.runs.loop import Run, open_checkpoint

REFITS_PER_NODE = 3  # influence proposes this many candidates for each node that is shown
MOST_NODES = 50


@dataclass(frozen=True, eq=False)
class Explanation:
    """Weights are log odds of `predicted` against `runner_up`; a negative one speaks against it."""

    node: str
    title: str
    label: str | None  # which the explanation does not use
    predicted: str
    confidence: float
    runner_up: str
    evidence: pd.Series  # the weight of each kind of evidence; together they give the odds
    nodes: pd.DataFrame  # node, label, title, and the weight that a refit without the label loses

    def __str__(self) -> str:
        nodes = self.nodes.assign(title=[shortened(title, 70) for title in self.nodes.title])
        nodes = nodes if (nodes.title != "").any() else nodes.drop(columns="title")
        label = "" if self.label is None else f" Its label, {self.label}, was not used."
        lines = [
            f"{self.node}  {shortened(self.title, 200)}",
            f"Predicted: {self.predicted}, with {self.confidence:.0%} confidence.{label}",
            f"Weights are log odds for {self.predicted} against {self.runner_up}, the next best.",
            "",
            "Evidence",
            *(f"  {kind:<12}{weight:+6.2f}" for kind, weight in self.evidence.items()),
            "",
            "Labelled nodes that weigh most, each measured by a refit without its label",
            *(f"  {weight:+6.2f}  {'  '.join(rest)}" for weight, *rest in nodes.to_numpy()),
        ]
        # A control character must not reach the terminal.
        return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)


def explain(run: Run, node: object, count: int = 5) -> Explanation:
    """The evidence for a node's class, and the `count` labelled nodes that weigh most."""
    if not 0 <= count <= MOST_NODES:
        raise InputError(f"--count must lie between 0 and {MOST_NODES}, not {count}")
    checkpoint = open_checkpoint(run)
    learner, history = make_learner(checkpoint.config), checkpoint.history
    if not isinstance(learner, PlusLearner):
        method = checkpoint.config.method
        raise InputError(f"explain needs a run with --method otgnet-plus, and this one is {method}")
    ids, truth = checkpoint.catalogue.ids, checkpoint.catalogue.truth
    if not (found := np.flatnonzero(ids == str(node))).size:
        raise InputError(f"the run has no node {str(node)!r}")
    memory = learner.solved(checkpoint.memory, history)
    committee = learner.committee(history, memory["ends"])
    order, known, column = committee.sources.order, committee.known, class_columns(history)
    row = np.flatnonzero(order == found[0])
    logits = np.empty((len(order), known.classes), np.float32)
    logits[:, column] = memory["logits"][order]
    probabilities = softmax(logits, axis=1)
    first, second = np.resize(np.argsort(-logits[row[0]], kind="stable"), 2)

    # A labelled node was classified by the fit that had its fold hidden.
    fold = known.folds()[known.nodes == row].max(initial=-1)
    fit = known.take(known.folds() != fold)
    weights = [memory["weights"][str(at)][1 + fold] for at in range(len(memory["weights"]))]
    sharpness = memory["sharpness"][found[0]]

    def odds(member: Member) -> pd.Series:
        for own in weights[:-1]:
            member.believe(own)
        said = np.array([each.read(row)[0] for each in member.columns], float)
        parts = pd.Series(sharpness * weights[-1] * (said[:, first] - said[:, second]))
        return parts.groupby([each.kind for each in member.columns]).sum()

    kernel = committee.kernel()
    [member] = committee.members([fit], kernel)
    evidence = odds(member)
    trust = pd.Series(weights[-1]).groupby([each.kind for each in member.columns]).sum()
    surprise = np.eye(known.classes, dtype=np.float32)[fit.label] - probabilities[fit.nodes] / 2
    influence = _reliance(committee, kernel, fit, row, trust) * (
        surprise[:, first] - surprise[:, second]
    )
    tried = np.argsort(-np.abs(influence), kind="stable")[: REFITS_PER_NODE * count]
    lost = [
        evidence.sum() - each.sum()
        for start in range(0, len(tried), FOLDS)
        for each in in_threads(
            odds, committee.members(_without(fit, tried[start:][:FOLDS]), kernel)
        )
    ]
    names, rows = np.array(checkpoint.catalogue.class_names, object), order[fit.nodes[tried]]
    texts = np.full(len(ids), "", object) if history.facts.texts is None else history.facts.texts
    nodes = pd.DataFrame(
        {"weight": lost, "node": ids[rows], "label": names[truth[rows]], "title": texts[rows]}
    )
    predicted, runner_up = names[np.argsort(column)[[first, second]]]
    return Explanation(
        str(node),
        texts[found[0]],
        None if truth[found[0]] == NO_LABEL else names[truth[found[0]]],
        predicted,
        float(probabilities[row[0], first]),
        runner_up,
        evidence.sort_values(key=np.abs, ascending=False),
        nodes.sort_values("weight", key=np.abs, ascending=False, ignore_index=True)[:count],
    )


def _reliance(
    committee: Committee, kernel: KernelRidge | None, fit: Labels, row: np.ndarray, trust: pd.Series
) -> np.ndarray:
    """The influence function of ridge regression: each label's share in one node's output."""
    total = np.zeros(len(fit.nodes))
    for kind, tokens in committee.sources.tokens.items():
        shown = tokens.take(fit.nodes)
        alike = shown.weights @ tokens.to_tokens(tokens.take(row).to_pieces(np.ones((1, 1), "f")))
        total += trust[kind] * solve_dual(shown, alike, PENALTIES[kind])[:, 0]
    if kernel is not None:
        fitted = np.isin(committee.known.nodes, fit.nodes)
        total += trust["features"] * kernel.reliance(row)[fitted]
    return total


def _without(fit: Labels, places: np.ndarray) -> Sequence[Labels]:
    return [fit.take(np.arange(len(fit.nodes)) != place) for place in places]
