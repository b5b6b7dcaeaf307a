"""The `unknown` score. A node of a new class is hard to classify, and so are the nodes like it,
none of which has a label."""

import numpy as np
from scipy.linalg import cho_solve
from scipy.special import entr, expit, softmax

from otgnet_jax.learners import closed_form
from otgnet_jax.learners.plus.committee import Verdict
from otgnet_jax.learners.plus.experts import SAMPLE, votes
from otgnet_jax.learners.plus.sources import Sources
from otgnet_jax.learners.plus.stacking import fit_weights

ENTROPY_FLOOR = 0.05  # less doubt than this says nothing
LACK_WEIGHT = 3.0
PENALTY = 1.0


def unknown(sources: Sources, known: np.ndarray, verdict: Verdict) -> np.ndarray:
    """Between 0 and 1, and about 0.1 for a typical labelled node."""
    doubt = np.log(entr(softmax(verdict.logits, axis=1)).sum(axis=1) + ENTROPY_FLOOR)
    score = doubt + LACK_WEIGHT * _lack_of_labels(sources, known, verdict.trust)
    return expit((score - score[known].mean()) / max(score[known].std(), 0.5) - 2)


def _lack_of_labels(sources: Sources, known: np.ndarray, trust: dict[str, float]) -> np.ndarray:
    """How the log odds that a node has no label rise, going by the other nodes that are like it.

    Where labels lie evenly, no sign earns a weight. A sign counts only as far as its evidence tells
    classes apart: nobody may have labelled the latest month yet, or its new users' items.
    """
    lacks = np.ones(len(sources.order), np.float32)
    lacks[known] = 0
    both = np.stack([1 - lacks, lacks], axis=1)
    signs = {
        kind: np.diff(votes(tokens.weights, both)(slice(None)))[:, 0]
        for kind, tokens in sources.tokens.items()
    }
    if sources.features is not None:
        share = len(known) / len(lacks)
        signs["features"] = _left_out(sources.features, lacks - lacks.mean()) / share
    intercepts = np.ones_like(lacks), -np.ones_like(lacks)  # no weight can be negative
    columns = np.stack([*intercepts, *signs.values()], dtype=np.float32)
    evidence = columns[:, None, :SAMPLE] * np.arange(2, dtype=np.float32)[:, None]
    weights = fit_weights(evidence, lacks[:SAMPLE].astype(int), np.zeros(len(columns)))
    return weights * np.array([0, 0, *(trust[kind] for kind in signs)], np.float32) @ columns


def _left_out(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each node's output from a ridge regression on the other nodes."""
    rows = features[:SAMPLE]
    factor = closed_form.factorise(rows.T @ rows, PENALTY)
    solved = cho_solve((factor, True), rows.T)
    weights, leverage = solved @ targets[:SAMPLE], np.einsum("ij,ji->i", rows, solved)
    outputs = features @ weights
    outputs[:SAMPLE] = (outputs[:SAMPLE] - leverage * targets[:SAMPLE]) / (1 - leverage)
    return outputs
