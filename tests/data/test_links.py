import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from otgnet_jax.data.build.links import link_items
from otgnet_jax.data.changes import find_events, joined_touches
from otgnet_jax.data.graph import Touches

ROWS = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 5), st.integers(0, 20)), max_size=60)
WINDOWS = st.none() | st.integers(0, 10)
quick = settings(max_examples=200, deadline=None, derandomize=True)


def log_of(rows):
    user, item, time = np.array(rows, np.int32).reshape(-1, 3).T
    return joined_touches(Touches(user, item, time.astype(np.int64)))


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
@given(ROWS, ROWS, ROWS)
def test_equal_events_pair_off_in_order(start, events, stored):
    events, stored = start + events, start + stored
    left = dict(enumerate(stored))
    expected = []
    for event in events:
        expected.append(next((at for at, other in left.items() if other == event), -1))
        left.pop(expected[-1], None)
    columns = (np.array(rows, np.int32).reshape(-1, 3).T for rows in (events, stored))
    assert find_events(*columns).tolist() == expected
