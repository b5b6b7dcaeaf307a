"""Events between items, from a log of which user touched which item when."""

from collections.abc import Iterator

import numpy as np

from otgnet_jax.data.assemble import sort_order
from otgnet_jax.data.changes import run_starts
from otgnet_jax.data.graph import Touches
from otgnet_jax.tables.limits import check_size


def link_items(
    log: Touches, window: float | None, cap: int | None, *, merge: bool = True
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Links each row's item to the `cap` others that its user touched last, within `window`.

    `log` comes from `joined_touches`, with items numbered in the order of their ids. Returns src,
    dst and time, sorted by time, src and dst. With `merge`, equal links count once.
    """
    items = int(log.item.max(initial=0)) + 1
    order = sort_order(log.time, log.item)
    starts = run_starts(log.time[order]) | run_starts(log.item[order])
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
        keys = keys[run_starts(keys)]
    dst = (keys % items).astype(np.int32)
    keys //= items
    first = order[starts]
    return log.item[first][keys], dst, log.time[first][keys]


def _recent_rows(
    log: Touches, window: float | None, cap: int | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For depth 1, 2, ...: rows, and the row of their user's depth-th latest other item.

    A user's items form a stack with the latest on top. A touch pushes every item above the
    touched one down by one place, so each depth follows from the one above by a running maximum.
    """
    rows = np.arange(len(log.item), dtype=np.int32)
    log = log._replace(user=np.cumsum(run_starts(log.user), dtype=np.int32))
    at_depth, previous = rows, _previous_touch(log)
    user, time, depth = log.user, log.time, 0
    while len(rows) and depth != cap:
        above = np.concatenate([[-1], at_depth[:-1]], dtype=np.int32)
        at_depth = np.maximum.accumulate(np.where(previous < above, above, -1))
        linked = (at_depth >= 0) & (log.user[at_depth] == user)
        if window is not None:
            linked &= time - log.time[at_depth] <= window
        yield rows[linked], at_depth[linked]
        depth += 1
        # A user with no link at this depth has none below it.
        active = np.zeros(user[-1] + 1, bool)
        active[user[linked]] = True
        keep = active[user]
        rows, at_depth, previous, user, time = (
            column[keep] for column in (rows, at_depth, previous, user, time)
        )


def _previous_touch(log: Touches) -> np.ndarray:
    """For each row, the same user's last earlier row on the same item, or -1."""
    count = len(log.item)
    # Sorting item and position as one number is a stable sort, and much faster.
    order = np.sort(log.item * np.int64(count) + np.arange(count)) % max(count, 1)
    again = np.flatnonzero(~(run_starts(log.item[order]) | run_starts(log.user[order])))
    previous = np.full(count, -1, np.int32)
    previous[order[again]] = order[again - 1]
    return previous
