"""The nodes whose labels would teach the most, and groups that look like new classes."""

from collections.abc import Callable
from functools import partial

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
NEAREST = 10  # any of this many nodes can stand for a node
OWN_DOUBT = 0.3  # a pick's own doubt counts this much beside that of the nodes it stands for
STRANGE = 0.97  # a group's nodes are stranger than this share of the labelled nodes
# Both as shares of the closeness within a known class:
CLOSENESS = 0.25  # between a node and its group
LEAD = 0.3  # by which a node is closer to its group than to any other group or class
SMALLEST_GROUP = 10
REGROUPINGS = 5
REFERENCE = 1000  # labelled nodes that stand for the known classes

Likeness = Callable[[np.ndarray], np.ndarray]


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
    alike = partial(likeness, sources, memory["trust"])
    group, lead = _groups(alike, unknown, committee.known)
    probabilities = softmax(memory["logits"][order], axis=1)
    best = np.sort(np.pad(probabilities, ((0, 0), (1, 0))), axis=1)
    doubt = 1.001 - (best[:, -1] - best[:, -2])  # never all zero
    # No one group may take more than a quarter of the picks for its novelty.
    typical = (group > 0) & (pd.Series(-lead).groupby(group).rank().to_numpy() <= 1 + count / 4)
    picks = _highest(doubt + typical, (checkpoint.catalogue.truth[order] < 0) & (ids != REMOVED))
    if len(picks):
        roots, worth = np.sqrt(probabilities[picks]), OWN_DOUBT * doubt + typical
        near = alike(picks) * (roots @ roots.T)  # alike, and torn between the same classes
        picks = picks[_cover(near, worth[picks], doubt[picks], count)]
    group = group[picks]
    numbers = {own: f"new {at}" for at, own in enumerate(pd.unique(group[group > 0]), 1)}
    return pd.DataFrame({"node": ids[picks], "group": [numbers.get(own, "") for own in group]})


def likeness(sources: Sources, trust: dict[str, float], nodes: np.ndarray) -> np.ndarray:
    """Inner products of some nodes, less those of a typical node, over the trusted evidence."""
    typical, products = np.arange(min(len(sources.order), POOL)), np.zeros((len(nodes),) * 2, "f")
    for kind, tokens in sources.tokens.items():
        rows, usual = (tokens.take(part).matrix() for part in (nodes, typical))
        mean = usual.mean(axis=0)
        shift = rows @ mean - mean @ mean / 2
        products += trust[kind] * ((rows @ rows.T).toarray() - shift - shift[:, None])
    if sources.features is not None:
        rows = sources.features[nodes] - sources.features[typical].mean(axis=0)
        products += trust["features"] * (rows @ rows.T)
    return products


def _highest(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    nodes = np.flatnonzero(among)
    return nodes[np.argsort(-values[nodes], kind="stable")[:POOL]]


def _cover(alike: np.ndarray, worth: np.ndarray, doubt: np.ndarray, count: int) -> np.ndarray:
    """A pick gains its own worth, and the doubt of the uncovered nodes that have it nearby."""
    nearest = min(NEAREST, len(worth))
    covers = np.zeros(alike.shape, bool)
    np.put_along_axis(covers, np.argpartition(-alike, nearest - 1)[:, :nearest], True, axis=1)
    budget, gamma = min(count, len(worth)), doubt.sum() / nearest
    return np.asarray(submodular.greedy(covers.T, budget, worth, gamma, item_weights=doubt).indices)


def _groups(alike: Likeness, unknown: np.ndarray, known: Labels) -> tuple[np.ndarray, np.ndarray]:
    """Each node's cluster among the strange ones, or 0, and by how much it leads all rivals.

    A cluster counts only if it has too few labels for chance.
    """
    labelled = np.isin(np.arange(len(unknown)), known.nodes)
    group, lead = np.zeros(len(unknown), int), np.zeros(len(unknown))
    nodes = _highest(unknown, unknown > np.quantile(unknown[labelled], STRANGE))
    if len(nodes) < SMALLEST_GROUP:
        return group, lead
    known = known.take(np.arange(len(known.nodes))[:REFERENCE])
    cosines = alike(np.append(nodes, known.nodes))
    length = np.sqrt(cosines.diagonal().clip(1e-9))
    cosines = cosines / length / length[:, None]
    np.fill_diagonal(cosines, 0)
    strange, ordinary = slice(len(nodes)), slice(len(nodes), None)
    own = np.eye(known.classes, dtype=np.float32)[known.label]
    within = (_means(cosines[ordinary, ordinary], own, own) * own).sum(axis=0)
    close = max(np.median(within / known.sizes().clip(1)), 0)
    rivals = _means(cosines[strange, ordinary], own, 0)

    tree = linkage(squareform((1 - cosines[strange, strange]).clip(0), checks=False), "average")
    cluster = fcluster(tree, 1 - CLOSENESS * close, "distance")
    for _ in range(REGROUPINGS):  # each node moves to the closest large cluster, or to none
        large = np.flatnonzero(np.bincount(cluster)[1:] >= SMALLEST_GROUP) + 1
        members = (cluster[:, None] == large).astype(np.float32)
        means = _means(cosines[strange, strange], members, members)
        cluster = np.c_[np.full(len(nodes), CLOSENESS * close), means].argmax(axis=1)
    lead[nodes] = np.diff(np.sort(np.c_[means, rivals, np.zeros(len(nodes))])[:, -2:])[:, 0]
    cluster *= (lead[nodes] > LEAD * close) & (means.max(axis=1, initial=0) > rivals.max(axis=1))
    size, labels = np.bincount(cluster), np.bincount(cluster, labelled[nodes])
    new = (size >= SMALLEST_GROUP) & (bdtr(labels, size, labelled.mean()) < 0.05)
    group[nodes] = cluster * new[cluster]
    return group, lead


def _means(cosines: np.ndarray, members: np.ndarray, itself: np.ndarray | int) -> np.ndarray:
    """[nodes, sets]: each node's mean cosine with the other members of each set."""
    return cosines @ members / (members.sum(axis=0) - itself).clip(1)
