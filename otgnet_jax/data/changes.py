"""The one rule for what a delivery changes, which builds and runs share.

An event or a touch is new unless an equal one is stored, whatever its time. A value that is given
replaces the stored one, and a blank erases nothing.
"""

import hashlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from otgnet_jax.data.assemble import sort_order
from otgnet_jax.data.graph import Touches
from otgnet_jax.data.nodes import as_seen

UNIX_LIKE = 1e8  # a smaller time may count from the data's own start, and grow by any factor
UNIT_STEP = 300  # units differ by 1,000, and clocks by far less


def keys(ids: Iterable[str]) -> np.ndarray:
    """A 64-bit hash of each id. Folders and checkpoints store these, so it must never change."""
    digests = [hashlib.blake2b(each.encode(), digest_size=8).digest() for each in ids]
    return np.frombuffer(b"".join(digests), "<u8")


def find_events(events: Sequence[np.ndarray], stored: Sequence[np.ndarray]) -> np.ndarray:
    """Each event's position among the stored ones, or -1. Both are (src, dst, time).

    Equal events pair off in order, so a third copy is new where two are stored.
    """
    # Most deliveries only append, and then nothing needs sorting.
    shared = min(len(events[0]), len(stored[0]))
    differs = np.any(
        [a[:shared] != b[:shared] for a, b in zip(events, stored, strict=True)], axis=0
    )
    same = int(differs.argmax()) if differs.any() else shared
    found = np.full(len(events[0]), -1, np.int32)
    found[:same] = np.arange(same)
    if same < shared:
        rest = _pair_off([each[same:] for each in events], [each[same:] for each in stored])
        found[same:] = np.where(rest < 0, -1, rest + same)
    return found


def _pair_off(events: Sequence[np.ndarray], stored: Sequence[np.ndarray]) -> np.ndarray:
    held = len(stored[0])
    src, dst, time = map(np.concatenate, zip(stored, events, strict=True))
    pair = src.astype(np.int64) << 32 | dst
    order = sort_order(time, pair)
    starts = run_starts(time[order]) | run_starts(pair[order])
    group = np.cumsum(starts) - 1
    order = np.sort(group * len(order) + order) % len(order)  # stored copies first
    place = np.flatnonzero(order >= held)
    first = np.flatnonzero(starts)[group[place]]
    copies = np.bincount(group, order < held).astype(np.int64)[group[place]]
    found = np.empty(len(place), np.int64)
    found[order[place] - held] = np.where(place - first < 2 * copies, order[place - copies], -1)
    return found


def joined_touches(*logs: Touches) -> Touches:
    """Their distinct rows, sorted by user, time and item."""
    both = Touches(*map(np.concatenate, zip(*logs, strict=True)))
    with ThreadPoolExecutor(2) as pool:
        users, times = pool.map(ranks, (both.user, both.time))
    moment = users * len(users) + times
    order = sort_order(moment, both.item)
    return both.take(order[run_starts(moment[order]) | run_starts(both.item[order])])


def overwrite(stored: np.ndarray, rows: np.ndarray, given: np.ndarray, blank: object) -> np.ndarray:
    """Puts `given` in these rows of `stored`, but for blanks. Returns the rows that changed."""
    cells = tuple(range(1, given.ndim))
    changed = (given != blank).any(axis=cells) & (given != stored[rows]).any(axis=cells)
    stored[rows[changed]] = given[changed]
    return rows[changed]


def respelt(names: Iterable[str], stored: Iterable[str]) -> tuple[str, str] | None:
    """A class name and the stored one that it differs from only in letter case or spacing."""
    spellings = {as_seen(name): name for name in stored}
    pairs = ((name, spellings.get(as_seen(name), name)) for name in names)
    return next((pair for pair in pairs if pair[0] != pair[1]), None)


def in_another_unit(times: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """Which numbers cannot be on the stored ones' clock, as with milliseconds after seconds."""
    stored = stored[stored > 0]  # exports write 0 or -1 for an unknown time, in any unit
    if not len(stored) or stored.min() < UNIX_LIKE:
        return np.zeros(len(times), bool)
    too_small = (times > 0) & (times < stored.min() / UNIT_STEP)
    return too_small | (times > UNIT_STEP * float(stored.max()))


def run_starts(values: np.ndarray) -> np.ndarray:
    """True where a run of equal values begins."""
    starts = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return starts


def ranks(values: np.ndarray) -> np.ndarray:
    """Each value's position among the distinct ones."""
    order, result = np.argsort(values), np.empty(len(values), np.int64)
    result[order] = np.cumsum(run_starts(values[order])) - 1
    return result
