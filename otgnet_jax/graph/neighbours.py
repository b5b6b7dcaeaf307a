"""Each node's latest neighbours, at any time, from one sort of a period's events."""

from typing import NamedTuple

import numpy as np

NOBODY = -1


def pair_key(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One int64 per ordered pair of nodes, which sorts as the pairs do."""
    return first.astype(np.int64) << 32 | second


class Events(NamedTuple):
    """Events in order. Times stay int64 or float64; only their differences are ever narrowed."""

    src: np.ndarray
    dst: np.ndarray
    time: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Events":
        return Events(self.src[rows], self.dst[rows], self.time[rows])

    def ends(self) -> "Events":
        """Every event twice, once as seen from each end: rows 2i and 2i + 1 are event i."""
        pairs = np.stack([self.src, self.dst], axis=1)
        return Events(pairs.ravel(), pairs[:, ::-1].ravel(), np.repeat(self.time, 2))


class Latest(NamedTuple):
    """Neighbours along the last axis, newest first, padded with NOBODY."""

    nodes: np.ndarray
    times: np.ndarray
    events: np.ndarray  # rows of `History.edge_features`; 0 for an empty slot

    @classmethod
    def empty(cls, rows: int, depth: int) -> "Latest":
        nobody = np.full((rows, depth), NOBODY, np.int32)
        return cls(nobody, np.zeros_like(nobody, np.int64), np.zeros_like(nobody))

    def take(self, nodes: np.ndarray) -> "Latest":
        return Latest(*(column[nodes] for column in self))

    def with_rows(self, rows: int) -> "Latest":
        blank = Latest.empty(rows - len(self.nodes), self.nodes.shape[1])
        return Latest(*map(np.concatenate, zip(self, blank, strict=True)))

    def last_time(self) -> np.ndarray:
        """The time of each row's last event; zero for a row with none."""
        return np.where(self.nodes == NOBODY, self.times[..., :1], self.times).max(axis=-1)


class NeighbourIndex:
    """Looks neighbours up in a period's events, then in what is stored of earlier periods."""

    def __init__(self, stored: Latest, events: Events, numbers: np.ndarray) -> None:
        self.stored = stored
        self.events = events
        self.numbers = numbers  # each event's row of `History.edge_features`
        ends = events.ends()
        order = np.argsort(ends.src, kind="stable")
        self._keys = self._key(ends.src[order], order // 2)
        self._starts = np.append(0, np.bincount(ends.src, minlength=len(stored.nodes)).cumsum())
        # The extra entry gives empty slots something to read.
        self._entries = Latest(
            np.pad(ends.dst[order], (0, 1), constant_values=NOBODY).astype(np.int32),
            np.pad(ends.time[order], (0, 1)).astype(np.result_type(ends.time, stored.times)),
            np.pad(numbers[order // 2], (0, 1)).astype(np.int32),
        )
        # Periods cut by class, and events delivered late, reach back before stored events.
        self._overlaps = bool(
            ((stored.nodes[ends.src, 0] != NOBODY) & (stored.times[ends.src, 0] > ends.time)).any()
        )

    def before(self, nodes: np.ndarray, times: np.ndarray) -> Latest:
        """Each node's latest neighbours strictly before its time."""
        keys = self._key(nodes, np.searchsorted(self.events.time, times))
        too_late = (self.stored.nodes[nodes] != NOBODY) & (
            self.stored.times[nodes] >= times[..., None]
        )
        stops = np.searchsorted(self._keys, keys)
        return self._collect(nodes, stops, too_late.sum(-1), self.stored.nodes.shape[1])

    def latest(self, nodes: np.ndarray, depth: int | None = None) -> Latest:
        """Each node's latest neighbours at the end of the period."""
        depth = depth or self.stored.nodes.shape[1]
        return self._collect(nodes, self._starts[nodes + 1], np.zeros_like(nodes), depth)

    def updated(self) -> Latest:
        """The table to store once the period is over."""
        touched = np.flatnonzero(np.diff(self._starts))
        found = self.latest(touched)
        table = Latest(
            *(old.astype(new.dtype) for old, new in zip(self.stored, found, strict=True))
        )
        table.nodes[touched], table.times[touched], table.events[touched] = found
        return table

    def _key(self, nodes: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return nodes.astype(np.int64) * (len(self.events.time) + 1) + positions

    def _collect(
        self, nodes: np.ndarray, stops: np.ndarray, skipped: np.ndarray, depth: int
    ) -> Latest:
        """The period's entries below `stops`, and the stored ones after the first `skipped`."""
        recent = stops - self._starts[nodes]
        if not self._overlaps:
            return self._chain(nodes, stops, recent, skipped, depth)
        found = self._chain(nodes, stops, np.minimum(recent, depth), skipped, 2 * depth)
        newest = np.lexsort((-found.times, found.nodes == NOBODY))[..., :depth]
        return Latest(*(np.take_along_axis(column, newest, axis=-1) for column in found))

    def _chain(
        self,
        nodes: np.ndarray,
        stops: np.ndarray,
        recent: np.ndarray,
        skipped: np.ndarray,
        depth: int,
    ) -> Latest:
        slots, recent = np.arange(depth), recent[..., None]
        found = self._entries.take(np.where(slots < recent, stops[..., None] - 1 - slots, -1))
        columns = slots - recent + skipped[..., None]
        older = np.nonzero((slots >= recent) & (columns < self.stored.nodes.shape[1]))
        source = nodes[older[:-1]], columns[older]
        for column, stored in zip(found, self.stored, strict=True):
            column[older] = stored[source]
        return found
