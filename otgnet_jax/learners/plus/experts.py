"""The experts. Each gives columns of evidence, which hold one number per node and class."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from otgnet_jax.learners import closed_form
from otgnet_jax.learners.plus.labels import Labels
from otgnet_jax.learners.plus.regression import solve_dual
from otgnet_jax.learners.plus.sources import Sources, Tokens

Rows = np.ndarray | slice
Reader = Callable[[Rows], np.ndarray]
PENALTIES = {"text": 1.0, "users": 1.0, "links": 0.3, "time": 1.0}
SCALE = 5  # brings a regression's outputs to the size of logits
KERNEL_FLOOR = 0.03  # under the outputs' logarithm; smaller outputs are noise
PSEUDO_COUNT = 0.5  # per cell of a class table
VOTE_FLOOR = 0.2  # votes for the classes' overall shares, added to every node's
SAMPLE = 50_000  # nodes that a model is fitted on, where it reads unlabelled ones too
RELUS = 256
SHRINKAGE = 0.25  # of the mean variance, added to each feature's
SMOOTHING = 0.1  # of the mean count, added to each of naive Bayes's counts


class Column(NamedTuple):
    kind: str
    default: float  # its weight before any label is seen
    read: Reader


def from_labels(sources: Sources, fit: Labels, kernel: np.ndarray | None) -> Iterator[Column]:
    """`kernel` holds this fit's kernel regression for every node."""
    one_hot, sizes = fit.one_hot(len(sources.order)), np.log(fit.sizes() + 0.5, dtype=np.float32)
    yield Column("class sizes", 0.3, lambda rows: np.tile(sizes, (len(sources.order[rows]), 1)))
    for kind, tokens in sources.tokens.items():
        yield Column(kind, 0.6 if kind == "text" else 0.2, _ridge(tokens, fit, PENALTIES[kind]))
    if kernel is not None:
        shares = fit.shares()
        yield Column("features", 0.3, lambda rows: SCALE * kernel[rows])
        yield Column(
            "features", 0.3, lambda rows: np.log((kernel[rows] + shares).clip(0) + KERNEL_FLOOR)
        )
    if sources.links is not None:
        yield Column("links", 0.2, _class_table((sources.links @ one_hot).__getitem__, one_hot))
    if sources.gaps is not None:
        yield Column("rhythm", 0.0, _class_table(sources.gaps.__getitem__, one_hot))
    if sources.activity is not None:
        yield Column("rhythm", 0.0, _curved_ridge(sources.activity, fit))


def from_beliefs(sources: Sources, beliefs: np.ndarray) -> Iterator[Column]:
    """Learns from all nodes: a belief is a label, or else the last round's probabilities."""
    for kind, tokens in sources.tokens.items():
        yield Column(kind, 0.2, votes(tokens.weights, beliefs))
        yield Column(kind, 0.2, _naive_bayes(tokens, beliefs))
    if sources.features is not None:
        yield Column("features", 0.0, _discriminant(sources.features, beliefs))
    if (links := sources.links) is not None:
        yield Column("links", 0.0, _class_table(lambda rows: links[rows] @ beliefs, beliefs))


def _ridge(tokens: Tokens, fit: Labels, penalty: float) -> Reader:
    shown = tokens.take(fit.nodes)
    return _linear(tokens, shown.to_pieces(SCALE * solve_dual(shown, fit.targets(), penalty)))


def _curved_ridge(inputs: np.ndarray, fit: Labels) -> Reader:
    """Ridge regression on a few numbers and on ReLUs of fixed projections of them."""
    projections = np.random.default_rng(0).standard_normal((inputs.shape[1], RELUS), np.float32)

    def expanded(rows: Rows) -> np.ndarray:
        return np.hstack([inputs[rows], closed_form.random_features(inputs[rows], projections)])

    shown, mean = expanded(fit.nodes), expanded(slice(SAMPLE)).mean(axis=0)
    shown -= mean
    factor = closed_form.factorise(shown.T @ shown, 1.0)
    weights = SCALE * closed_form.solve(factor, shown.T @ fit.targets())
    return lambda rows: expanded(rows) @ weights - mean @ weights


def _class_table(counts: Callable[[Rows], Any], members: Any) -> Reader:
    """The log-likelihood ratio of a node's counts under the totals of each class's members.

    One node's events are far from independent, so the sum grows only as their square root.
    """
    table = counts(slice(None)).T @ members
    table = table.toarray() if sparse.issparse(table) else table
    overall = (table.sum(axis=1, keepdims=True) + 1) / (table.sum() + len(table))
    table += PSEUDO_COUNT * len(table) * overall
    ratios = np.log(table / table.sum(axis=0) / overall)
    return lambda rows: (own := counts(rows)) @ ratios / np.sqrt(own.sum(axis=1) + 1)[:, None]


def votes(weights: sparse.csr_array, beliefs: np.ndarray) -> Reader:
    """Each of a node's tokens votes with the mean belief of the other nodes that have it."""
    holds = weights.sign()
    part = 1 / np.maximum(holds.sum(axis=0), 1)
    means = holds.T @ beliefs * part[:, None]
    overall = (beliefs.sum(axis=0) + 0.5) / (len(beliefs) + beliefs.shape[1] / 2)

    def read(rows: Rows) -> np.ndarray:
        own = weights[rows].sign()
        cast = (own @ means - (own @ part)[:, None] * beliefs[rows]).clip(0)
        return np.log((cast / overall + VOTE_FLOOR) / (cast.sum(axis=1) + VOTE_FLOOR)[:, None])

    return read


def _naive_bayes(tokens: Tokens, beliefs: np.ndarray) -> Reader:
    counts = tokens.to_pieces(beliefs)
    counts += SMOOTHING * counts.mean()
    log_shares = np.log(counts / counts.sum(axis=0))
    log_shares -= log_shares.mean(axis=1, keepdims=True)
    return _linear(tokens, log_shares / 3)


def _discriminant(features: np.ndarray, beliefs: np.ndarray) -> Reader:
    """Linear discriminant analysis, which does not slight small classes as a regression does."""
    rows, shares = features[:SAMPLE], beliefs[:SAMPLE]
    sizes = shares.sum(axis=0)
    means = rows.T @ shares / (sizes + 1)
    within = (rows.T @ rows - means * sizes @ means.T) / len(rows)
    factor = closed_form.factorise(within, SHRINKAGE * within.diagonal().mean() + 1e-6)
    weights = closed_form.solve(factor, means)
    return lambda rows: features[rows] @ weights - (means * weights).sum(axis=0) / 2


def _linear(tokens: Tokens, by_piece: np.ndarray) -> Reader:
    by_token = tokens.to_tokens(by_piece)
    return lambda rows: tokens.weights[rows] @ by_token
