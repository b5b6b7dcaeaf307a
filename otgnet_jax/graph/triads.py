"""Closed and open triads among one period's training nodes of each class."""

from typing import NamedTuple

import numpy as np

from otgnet_jax.graph.history import Task
from otgnet_jax.graph.neighbours import NOBODY, Events, pair_key

WINDOW = 20  # the latest neighbours of a node among which its triads are sought
CENTRES_AT_ONCE = 50_000  # bounds memory: a centre has up to 190 pairs of neighbours


class Triads(NamedTuple):
    nodes: np.ndarray  # [triads, 3]: the centre s, then p < q
    closed: np.ndarray  # (p, q) had an event after (s, p) and (s, q); else it never had one


def find_triads(task: Task) -> Triads:
    """Every triad once. A triple that closed in several ways keeps its lowest centre."""
    label = np.full(len(task.history.label) + 1, NOBODY)  # the last row answers for NOBODY
    label[task.fresh] = task.history.label[task.fresh]
    pair_keys, last_times = _last_events(task, label)
    parts = []
    for centres in np.array_split(task.fresh, len(task.fresh) // CENTRES_AT_ONCE + 1):
        nodes, opened = _wedges(task, centres, label)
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
    return Triads(nodes[keep], closed[keep])


def _wedges(task: Task, centres: np.ndarray, label: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each centre with two distinct neighbours of its class, and the time both edges existed."""
    window = task.training.latest(centres, WINDOW)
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


def _last_events(task: Task, label: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorted keys of the linked pairs within a class, and each pair's last time."""
    stored, events = task.training.stored, task.training.events
    # A node that got its label late has events in earlier periods too.
    row, slot = np.nonzero(stored.nodes[task.fresh] != NOBODY)
    old = task.fresh[row]
    earlier = old, stored.nodes[old, slot], stored.times[old, slot]
    events = Events(*map(np.concatenate, zip(earlier, events, strict=True)))
    events = events.take((label[events.src] == label[events.dst]) & (label[events.src] != NOBODY))
    events = events.take(np.argsort(events.time, kind="stable")[::-1])
    keys, last = np.unique(_link_key(events.src, events.dst), return_index=True)
    # The extra key keeps every search in bounds.
    return np.append(keys, np.iinfo(np.int64).max), np.append(events.time[last], 0)


def _link_key(one: np.ndarray, two: np.ndarray) -> np.ndarray:
    return pair_key(np.minimum(one, two), np.maximum(one, two))
