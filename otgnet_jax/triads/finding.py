"""Closed and open triads among the nodes of each class."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from otgnet_jax.graph.history import Task
from otgnet_jax.graph.neighbours import NOBODY, Events, Latest, NeighbourIndex, pair_key

WINDOW = 20  # the latest neighbours of a node among which its triads are sought
CENTRES_AT_ONCE = 50_000  # bounds memory: a centre has up to 190 pairs of neighbours


class Triads(NamedTuple):
    nodes: Int[np.ndarray, "triads 3"]  # the centre s, then p < q
    closed: Bool[np.ndarray, " triads"]  # (p, q) had an event after both others; else never

    def take(self, rows: np.ndarray) -> "Triads":
        return Triads(self.nodes[rows], self.closed[rows])


def find(src: Any, dst: Any, time: Any, labels: Any) -> Triads:
    """Every triad once. A triple that closed in several ways keeps its lowest centre.

    `src` and `dst` index `labels`, where -1, None, NaN or "" marks a node that is in no triad.
    """
    events, labels = Events(*map(np.asarray, (src, dst, time))), pd.Series(np.asarray(labels))
    if len({column.shape for column in events}) > 1 or events.src.ndim != 1:
        raise ValueError("src, dst and time must have one entry per event.")
    ends = np.append(events.src, events.dst)
    if ends.size and (ends.dtype.kind not in "iu" or ends.min() < 0 or ends.max() >= len(labels)):
        raise ValueError(f"src and dst must be whole numbers from 0 to {len(labels) - 1}.")
    if pd.isna(events.time).any() or events.time.dtype.kind in "US":
        raise ValueError("time must hold a number or a date for every event.")
    # The last row answers for NOBODY.
    label = np.append(pd.factorize(labels.mask(labels.isin([-1, ""])))[0], NOBODY)
    ranks = np.unique(events.time, return_inverse=True)[1]
    events = Events(events.src.astype(np.int32), events.dst.astype(np.int32), ranks)
    events = events.take(np.argsort(ranks, kind="stable"))
    index = NeighbourIndex(Latest.empty(len(labels), 1), events, np.arange(len(ranks)))
    pair_keys, last_times = _last_events(events, label)
    members, parts = np.flatnonzero(label != NOBODY), []
    for centres in np.array_split(members, len(members) // CENTRES_AT_ONCE + 1):
        nodes, opened = _wedges(index, centres, label)
        keys = _link_key(nodes[:, 1], nodes[:, 2])
        found = np.searchsorted(pair_keys, keys)
        linked = pair_keys[found] == keys
        keep = ~linked | (last_times[found] > opened)
        parts.append((nodes[keep], linked[keep]))
    nodes, closed = map(np.concatenate, zip(*parts, strict=True))
    # An open triple has one possible centre, so only closed ones can repeat.
    _, first = np.unique(np.sort(nodes[closed], axis=1), axis=0, return_index=True)
    keep = ~closed
    keep[np.flatnonzero(closed)[first]] = True
    return Triads(nodes, closed).take(keep)


def of_task(task: Task) -> Triads:
    """The triads among the training nodes that are new in a task."""
    label, stored = np.full(len(task.history.label), NOBODY), task.training.stored
    label[task.fresh] = task.history.label[task.fresh]
    # A node that got its label late has events in earlier periods too.
    row, slot = np.nonzero(stored.nodes[task.fresh] != NOBODY)
    old = task.fresh[row]
    earlier = Events(old, stored.nodes[old, slot], stored.times[old, slot])
    links = pd.DataFrame({"link": _link_key(earlier.src, earlier.dst), "time": earlier.time})
    earlier = earlier.take(~links.duplicated().to_numpy())
    src, dst, time = map(np.append, earlier, task.training.events)
    return find(src, dst, time, label)


def _wedges(
    index: NeighbourIndex, centres: np.ndarray, label: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each centre with two distinct neighbours of its class, and the time both edges existed."""
    window = index.latest(centres, WINDOW)
    row, slot = np.nonzero(
        (label[window.nodes] == label[centres, None]) & (window.nodes != centres[:, None])
    )
    edges = Events(centres[row], window.nodes[row, slot], window.times[row, slot])
    edges = edges.take(np.lexsort((edges.time, edges.dst, edges.src)))
    edges = edges.take(np.unique(pair_key(edges.src, edges.dst), return_index=True)[1])
    position = np.arange(len(edges.src))
    later = np.searchsorted(edges.src, edges.src, side="right") - position - 1
    first = np.repeat(position, later)
    second = first + 1 + np.arange(len(first)) - np.repeat(later.cumsum() - later, later)
    nodes = np.stack([edges.src[first], edges.dst[first], edges.dst[second]], axis=1)
    return nodes.astype(np.int32), np.maximum(edges.time[first], edges.time[second])


def _last_events(events: Events, label: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorted keys of the linked pairs within a class, and each pair's last time."""
    events = events.take((label[events.src] == label[events.dst]) & (label[events.src] != NOBODY))
    events = events.take(slice(None, None, -1))
    keys, last = np.unique(_link_key(events.src, events.dst), return_index=True)
    # The extra key keeps every search in bounds.
    return np.append(keys, np.iinfo(np.int64).max), np.append(events.time[last], 0)


def _link_key(one: np.ndarray, two: np.ndarray) -> np.ndarray:
    return pair_key(np.minimum(one, two), np.maximum(one, two))
