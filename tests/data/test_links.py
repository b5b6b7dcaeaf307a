import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from otgnet_jax.data.build.links import Log, link_items, recent_history

ROWS = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 5), st.integers(0, 20)), max_size=60)
WINDOWS = st.none() | st.integers(0, 10)
quick = settings(max_examples=200, deadline=None, derandomize=True)


def log_of(rows, history=0):
    user, item, time = np.array(rows, np.int32).reshape(-1, 3).T
    return Log.sorted(user, item, time.astype(np.int64), history)


def links(log, window, cap, merge=True):
    src, dst, time = link_items(log, window, cap, merge=merge)
    return list(zip(time.tolist(), src.tolist(), dst.tolist(), strict=True))


def slow_links(rows, window, cap):
    found, touched = [], {}
    for time, item, user in sorted({(time, item, user) for user, item, time in rows}):
        last = touched.setdefault(user, {})
        last.pop(item, None)
        near = [other for other in reversed(last) if window is None or time - last[other] <= window]
        found += [(time, item, other) for other in near[:cap]]
        last[item] = time
    return sorted(found)


@quick
@given(ROWS, WINDOWS, st.none() | st.integers(1, 4))
def test_links_equal_a_loop(rows, window, cap):
    expected = slow_links(rows, window, cap)
    assert links(log_of(rows), window, cap, merge=False) == expected
    assert links(log_of(rows), window, cap) == sorted(set(expected))


@quick
@given(ROWS, WINDOWS, st.integers(1, 4), st.integers(0, 20))
def test_history_is_enough_to_go_on(rows, window, cap, cut):
    rows = [*rows, (0, 0, cut)]
    first = log_of([row for row in rows if row[2] <= cut])
    kept = recent_history(first, window, cap)
    history = np.c_[first.user, first.item, first.time][kept].tolist()
    overlapping = [row for row in rows if row[2] >= cut]
    second = log_of(history + overlapping, len(history))
    assert links(first, window, cap) + links(second, window, cap) == links(
        log_of(rows), window, cap
    )
