"""The `unknown` score. A node of a new class is hard to classify, and so are the nodes like it,
none of which has a label."""

import numpy as np
from scipy.linalg import cho_solve
from scipy.special import entr, expit, softmax

from otgnet_jax.learners import closed_form
from otgnet_jax.learners.plus import experts
from otgnet_jax.learners.plus.sources import Features, Sources
from otgnet_jax.learners.plus.stacking import fit_weights

SAMPLE = 50_000  # nodes that the regressions are fitted on
ENTROPY_FLOOR = 0.05  # less doubt than this says nothing
LACK_WEIGHT = 3.0
PENALTY = 1.0


def unknown(sources: Sources, known: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Between 0 and 1, and about 0.1 for a typical labelled node."""
    doubt = np.log(entr(softmax(logits, axis=1)).sum(axis=1) + ENTROPY_FLOOR)
    score = doubt + LACK_WEIGHT * _lack_of_labels(sources, known)
    return expit((score - score[known].mean()) / max(score[known].std(), 0.5) - 2)


def _lack_of_labels(sources: Sources, known: np.ndarray) -> np.ndarray:
    """The log odds that a node has no label, going by the other nodes that are like it.

    Where labels lie evenly, no sign earns a weight, and the odds are the same for all nodes.
    """
    lacks = np.ones(len(sources.order), np.float32)
    lacks[known] = 0
    signs = [np.ones_like(lacks), -np.ones_like(lacks)]  # an intercept of either sign
    for kind, tokens in sources.tokens.items():
        if kind != "time":
            votes = experts.votes(tokens.weights, np.stack([1 - lacks, lacks], axis=1))(slice(None))
            signs.append(votes[:, 1] - votes[:, 0])
    if sources.features is not None:
        signs.append(_left_out(sources.features, lacks - lacks.mean()) * len(lacks) / len(known))
    columns = np.stack(signs, dtype=np.float32)
    evidence = columns[:, None, :SAMPLE] * np.arange(2, dtype=np.float32)[:, None]
    return fit_weights(evidence, lacks[:SAMPLE].astype(int), np.zeros(len(signs))) @ columns


def _left_out(features: Features, targets: np.ndarray) -> np.ndarray:
    """Each node's output from a ridge regression on the other nodes."""
    rows = features[:SAMPLE]
    factor = closed_form.factorise(rows.T @ rows, PENALTY)
    solved = cho_solve((factor, True), rows.T)
    weights, leverage = solved @ targets[:SAMPLE], np.einsum("ij,ji->i", rows, solved)
    outputs = np.concatenate([features[b] @ weights for b in closed_form.blocks(len(targets))])
    outputs[:SAMPLE] = (outputs[:SAMPLE] - leverage * targets[:SAMPLE]) / (1 - leverage)
    return outputs
