"""The nodes whose labels would teach the most, and groups that look like new classes."""

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from scipy.special import bdtr, softmax

from otgnet_jax import submodular
from otgnet_jax.errors import InputError
from otgnet_jax.labelling.fitted import on_every_label
from otgnet_jax.learners.plus.labels import Labels
from otgnet_jax.learners.plus.sources import Sources
from otgnet_jax.runs.catalogue import REMOVED
from otgnet_jax.runs.loop import Run, open_checkpoint

MOST_PICKS = POOL = 5000  # the most doubtful nodes, which are compared with each other
NEAREST = 10  # a pick stands for this many nodes
LIKENESS = {"text": 1.0, "users": 0.3, "links": 1.0}  # beside 1 for the features
STRANGE = 0.985  # a group's nodes are stranger than this share of the labelled nodes
CLOSENESS = 0.3  # of a group's halves, as a share of the closeness within a known class
SMALLEST_GROUP = 10


def suggest(run: Run, count: int = 100) -> pd.DataFrame:
    """`node` and `group` for the unlabelled nodes to label next, the most useful first.

    Nodes that look like one new class share a group: "new 1", "new 2" and so on. Others have "".
    """
    if not 1 <= count <= MOST_PICKS:
        raise InputError(f"--count must lie between 1 and {MOST_PICKS:,}, not {count}")
    checkpoint = open_checkpoint(run)
    learner, history, memory = on_every_label(checkpoint)
    committee = learner.committee(history, memory["ends"])
    sources, order = committee.sources, committee.sources.order
    ids, unknown = checkpoint.catalogue.ids[order], memory["unknown"][order]
    best = np.sort(np.pad(softmax(memory["logits"][order], axis=1), ((0, 0), (1, 0))), axis=1)
    worth = 1 - (best[:, -1] - best[:, -2]) + unknown
    pool = _highest(worth, (checkpoint.catalogue.truth[order] < 0) & (ids != REMOVED))
    picks = pool[_cover(likeness(sources, pool), worth[pool], count)] if len(pool) else pool
    group = _groups(sources, unknown, committee.known)[picks]
    numbers = {own: f"new {at}" for at, own in enumerate(pd.unique(group[group > 0]), 1)}
    return pd.DataFrame({"node": ids[picks], "group": [numbers.get(own, "") for own in group]})


def likeness(sources: Sources, nodes: np.ndarray) -> np.ndarray:
    """Inner products of some nodes' features, words and users, less those of a typical node."""
    typical, products = np.arange(min(len(sources.order), POOL)), np.zeros((len(nodes),) * 2, "f")
    for kind in sorted(LIKENESS.keys() & sources.tokens.keys()):
        rows, usual = (sources.tokens[kind].take(part).matrix() for part in (nodes, typical))
        mean = usual.mean(axis=0)
        shift = rows @ mean - mean @ mean / 2
        products += LIKENESS[kind] * ((rows @ rows.T).toarray() - shift - shift[:, None])
    if sources.features is not None:
        rows = sources.features[nodes] - sources.features[typical].mean(axis=0)
        products += rows @ rows.T
    return products


def _highest(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    nodes = np.flatnonzero(among)
    return nodes[np.argsort(-values[nodes], kind="stable")[:POOL]]


def _cover(alike: np.ndarray, worth: np.ndarray, count: int) -> np.ndarray:
    """A pick gains its own doubt, and the mean doubt of its nearest nodes that no pick covers."""
    nearest = min(NEAREST, len(worth))
    covers = np.zeros(alike.shape, bool)
    np.put_along_axis(covers, np.argpartition(-alike, nearest - 1)[:, :nearest], True, axis=1)
    budget, gamma = min(count, len(worth)), worth.sum() / nearest
    return np.asarray(submodular.greedy(covers, budget, worth, gamma, item_weights=worth).indices)


def _groups(sources: Sources, unknown: np.ndarray, known: Labels) -> np.ndarray:
    """Each node's cluster among the strange ones, if it has too few labels for chance; else 0."""
    group, labelled = np.zeros(len(unknown), int), np.isin(np.arange(len(unknown)), known.nodes)
    nodes = _highest(unknown, unknown > np.quantile(unknown[labelled], STRANGE))
    if len(nodes) < SMALLEST_GROUP:
        return group
    distance = squareform((1 - _cosines(sources, nodes)).clip(0), checks=False)
    least = CLOSENESS * _closeness(sources, known.take(np.arange(len(known.nodes))[:2000]))
    cluster = fcluster(linkage(distance, "average"), 1 - least, "distance")
    size, labels = np.bincount(cluster), np.bincount(cluster, labelled[nodes])
    new = (size >= SMALLEST_GROUP) & (bdtr(labels, size, labelled.mean()) < 0.05)
    group[nodes] = cluster * new[cluster]
    return group


def _cosines(sources: Sources, nodes: np.ndarray) -> np.ndarray:
    alike = likeness(sources, nodes)
    length = np.sqrt(alike.diagonal().clip(1e-9))
    return alike / length / length[:, None]


def _closeness(sources: Sources, known: Labels) -> float:
    """The mean cosine between two nodes of one class, in the median class."""
    one, other = np.nonzero(np.triu(known.label[:, None] == known.label, 1))
    within = pd.Series(_cosines(sources, known.nodes)[one, other]).groupby(known.label[one]).mean()
    return max(within.median(), 0) if len(within) else 0
