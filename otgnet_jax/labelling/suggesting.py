"""The nodes whose labels would teach the most."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import softmax

from otgnet_jax import submodular
from otgnet_jax.errors import InputError
from otgnet_jax.labelling.fitted import on_every_label
from otgnet_jax.labelling.grouping import POOL, groups, highest, likeness
from otgnet_jax.runs.catalogue import REMOVED
from otgnet_jax.runs.loop import Run, open_checkpoint

MOST_PICKS = POOL
NEAREST = 10  # any of this many nodes can stand for a node
OWN_DOUBT = 0.3  # a pick's own doubt counts this much beside that of the nodes it stands for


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
    group, lead = groups(alike, unknown, committee.known)
    probabilities = softmax(memory["logits"][order], axis=1)
    best = np.sort(np.pad(probabilities, ((0, 0), (1, 0))), axis=1)
    doubt = 1.001 - (best[:, -1] - best[:, -2])  # never all zero
    # No one group may take more than a quarter of the picks for its novelty.
    typical = (group > 0) & (pd.Series(-lead).groupby(group).rank().to_numpy() <= 1 + count / 4)
    picks = highest(doubt + typical, (checkpoint.catalogue.truth[order] < 0) & (ids != REMOVED))
    if len(picks):
        roots, worth = np.sqrt(probabilities[picks]), OWN_DOUBT * doubt + typical
        near = alike(picks) * (roots @ roots.T)  # alike, and torn between the same classes
        picks = picks[_cover(near, worth[picks], doubt[picks], count)]
    group = group[picks]
    numbers = {own: f"new {at}" for at, own in enumerate(pd.unique(group[group > 0]), 1)}
    return pd.DataFrame({"node": ids[picks], "group": [numbers.get(own, "") for own in group]})


def _cover(alike: np.ndarray, worth: np.ndarray, doubt: np.ndarray, count: int) -> np.ndarray:
    """A pick gains its own worth, and the doubt of the uncovered nodes that have it nearby."""
    nearest = min(NEAREST, len(worth))
    covers = np.zeros(alike.shape, bool)
    np.put_along_axis(covers, np.argpartition(-alike, nearest - 1)[:, :nearest], True, axis=1)
    budget, gamma = min(count, len(worth)), doubt.sum() / nearest
    return np.asarray(submodular.greedy(covers.T, budget, worth, gamma, item_weights=doubt).indices)
