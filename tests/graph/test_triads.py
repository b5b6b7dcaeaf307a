from itertools import combinations

import numpy as np
import pytest

from otgnet_jax.triads import find, of_task
from otgnet_jax.triads.finding import WINDOW
from tests import small


def slow_triads(events, label):
    found = {}
    for s in np.flatnonzero(label >= 0):
        window = [(b, t) for u, v, t in events for a, b in ((u, v), (v, u)) if a == s][-WINDOW:]
        for (p, p_time), (q, q_time) in combinations(window, 2):
            if len({s, p, q}) == 3 and label[s] == label[p] == label[q]:
                times = [t for u, v, t in events if {u, v} == {p, q}]
                if not times or max(times) > max(p_time, q_time):
                    found.setdefault(frozenset((s, p, q)), (s, *sorted((p, q)), bool(times)))
    return sorted(found.values())


@pytest.mark.parametrize(("seed", "count"), [(0, 0), (1, 30), (2, 80), (3, 250)])
def test_equals_a_loop_over_pairs(seed, count):
    rng = np.random.default_rng(seed)
    label = np.append(rng.integers(-1, 2, 17), -1)
    events = np.c_[rng.integers(0, 18, (count, 2)), np.sort(rng.integers(0, 60, count))]
    triads = of_task(small.task_of(events, label, held_out=[17]))
    found = [(*nodes, closed) for nodes, closed in zip(*triads, strict=True)]
    assert sorted(found) == slow_triads([e for e in events if 17 not in e[:2]], label)


def test_older_training_nodes_are_in_no_triad():
    first = small.task_of([(0, 1, 1)], [0, 0])
    events = [(2, 0, 2), (2, 3, 3), (2, 4, 4), (3, 4, 5)]
    triads = of_task(small.task_of(events, [0] * 5, before=first))
    assert (triads.nodes.tolist(), triads.closed.tolist()) == ([[2, 3, 4]], [True])


def test_plain_arrays_in_any_order_with_labels_of_any_kind():
    days = np.array(["2024-01-03", "2024-01-01", "2024-01-02", "2024-01-04"], "M8[D]")
    found = find([1, 0, 0, 0], [2, 1, 2, 3], days, ["tea", "tea", "tea", None])
    assert (found.nodes.tolist(), found.closed.tolist()) == ([[0, 1, 2]], [True])
    assert find([0, 0], [1, 2], [1, 2], [-1, -1, -1]).nodes.shape == (0, 3)
    assert find([], [], [], [0]).nodes.shape == (0, 3)


@pytest.mark.parametrize(
    "events", [([0], [3], [1]), ([-1], [0], [1]), ([0], [1], [np.nan]), ([0, 1], [1], [1])]
)
def test_bad_events_are_refused(events):
    with pytest.raises(ValueError, match="must"):
        find(*events, [0, 0, 0])
