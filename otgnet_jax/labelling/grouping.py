"""Groups of nodes that look like new classes."""

from collections.abc import Callable

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from scipy.special import bdtr

from otgnet_jax.learners.plus.labels import Labels
from otgnet_jax.learners.plus.sources import Sources

POOL = 5000  # nodes that are compared with each other
STRANGE = 0.985  # a group's nodes are stranger than this share of the labelled nodes
# Both as shares of the closeness within a known class:
CLOSENESS = 0.2  # between a node and its group
LEAD = 0.3  # by which a node is closer to its group than to any other group or class
SMALLEST_GROUP = 10
REGROUPINGS = 5
REFERENCE = 1000  # labelled nodes that stand for the known classes

Likeness = Callable[[np.ndarray], np.ndarray]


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


def highest(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    nodes = np.flatnonzero(among)
    return nodes[np.argsort(-values[nodes], kind="stable")[:POOL]]


def groups(alike: Likeness, unknown: np.ndarray, known: Labels) -> tuple[np.ndarray, np.ndarray]:
    """Each node's cluster among the strange ones, or 0, and by how much it leads all rivals.

    A cluster counts only if it has too few labels for chance.
    """
    labelled = np.isin(np.arange(len(unknown)), known.nodes)
    group, lead = np.zeros(len(unknown), int), np.zeros(len(unknown))
    nodes = highest(unknown, unknown > np.quantile(unknown[labelled], STRANGE))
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
