"""Events between items, from a log of which user touched which item when."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from otgnet_jax.data.assemble import sort_order
from otgnet_jax.tables.limits import check_size


@dataclass(frozen=True, eq=False)
class Log:
    """Distinct rows, sorted by user, then time, then old before new, then item."""

    user: np.ndarray  # int32 codes
    item: np.ndarray  # int32 codes, in the order of the ids
    time: np.ndarray
    new: np.ndarray  # bool: False for history, which only receives links

    @classmethod
    def sorted(
        cls, user: np.ndarray, item: np.ndarray, time: np.ndarray, history: int = 0
    ) -> "Log":
        """The first `history` rows are old. Of equal rows one is kept, an old one if any."""
        new = np.arange(len(user)) >= history
        moment = user * np.int64(len(user)) + _ranks(time, np.argsort(time))
        order = sort_order(moment, item * np.int64(2) + new)
        order = order[_starts(moment[order]) | _starts(item[order])]
        if history:
            order = order[sort_order(moment[order], new[order] * np.int64(2**31) + item[order])]
        return cls(user[order], item[order], time[order], new[order])

    def previous_touch(self) -> np.ndarray:
        """For each row, the same user's last earlier row on the same item, or -1."""
        count = len(self.item)
        # Sorting item and position as one number is a stable sort, and much faster.
        order = np.sort(self.item * np.int64(count) + np.arange(count)) % max(count, 1)
        again = np.flatnonzero(~(_starts(self.item[order]) | _starts(self.user[order])))
        previous = np.full(count, -1, np.int32)
        previous[order[again]] = order[again - 1]
        return previous


def link_items(
    log: Log, window: float | None, cap: int | None, *, merge: bool = True
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Links each new row's item to the `cap` others that its user touched last, within `window`.

    Returns src, dst and time, sorted by time, src and dst. With `merge`, equal links count once.
    """
    items = int(log.item.max(initial=0)) + 1
    order = sort_order(log.time, log.item)
    starts = _starts(log.time[order]) | _starts(log.item[order])
    touch = np.empty(len(order), np.int64)  # numbers the distinct (time, item) pairs
    touch[order] = np.cumsum(starts) - 1
    parts, count = [np.zeros(0, np.int64)], 0
    for rows, earlier in _recent_rows(log, window, cap):
        count += len(rows)
        check_size("the linked log (lower --links or --window)", "events", count)
        parts.append(touch[rows] * items + log.item[earlier])
    keys = np.concatenate(parts)
    del parts, touch
    keys.sort()
    if merge:
        keys = keys[_starts(keys)]
    dst = (keys % items).astype(np.int32)
    keys //= items
    first = order[starts]
    return log.item[first][keys], dst, log.time[first][keys]


def recent_history(log: Log, window: float | None, cap: int) -> np.ndarray:
    """The rows that a later log may link to, and each user's last, which it may repeat."""
    latest = np.ones(len(log.item), bool)
    previous = log.previous_touch()
    latest[previous[previous >= 0]] = False
    rows = np.flatnonzero(latest)
    following = np.searchsorted(log.user[rows], log.user[rows], "right") - np.arange(len(rows)) - 1
    keep = np.zeros(len(log.item), bool)
    keep[rows[following <= cap]] = True  # one spare, for when the next row repeats an item
    first = _starts(log.user)
    age = log.time[np.roll(first, -1)][np.cumsum(first) - 1] - log.time
    return np.flatnonzero((keep if window is None else keep & (age <= window)) | (age == 0))


def _recent_rows(
    log: Log, window: float | None, cap: int | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For depth 1, 2, ...: new rows, and the row of their user's depth-th latest other item.

    A user's items form a stack with the latest on top. A touch pushes every item above the
    touched one down by one place, so each depth follows from the one above by a running maximum.
    """
    rows = np.arange(len(log.item), dtype=np.int32)
    at_depth, previous = rows, log.previous_touch()
    user, time, new, depth = log.user, log.time, log.new, 0
    while len(rows) and depth != cap:
        above = np.concatenate([[-1], at_depth[:-1]], dtype=np.int32)
        at_depth = np.maximum.accumulate(np.where(previous < above, above, -1))
        linked = new & (at_depth >= 0) & (log.user[at_depth] == user)
        if window is not None:
            linked &= time - log.time[at_depth] <= window
        yield rows[linked], at_depth[linked]
        depth += 1
        # A user with no link at this depth has none below it.
        active = np.zeros(user[-1] + 1, bool)
        active[user[linked]] = True
        keep = active[user]
        rows, at_depth, previous, user, time, new = (
            column[keep] for column in (rows, at_depth, previous, user, time, new)
        )


def _starts(values: np.ndarray) -> np.ndarray:
    """True where a run of equal values begins."""
    starts = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return starts


def _ranks(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    ranks = np.empty(len(values), np.int64)
    ranks[order] = np.cumsum(_starts(values[order])) - 1
    return ranks
