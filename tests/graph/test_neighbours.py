import numpy as np
import pytest

from otgnet_jax.graph.neighbours import NOBODY, Events, Latest, NeighbourIndex
from tests import small


def index_of(stored, events):
    return NeighbourIndex(stored, events, 1 + np.arange(len(events.time)))


def slow_neighbours(events, node, before, depth):
    found = []
    for src, dst, time in zip(*events, strict=True):
        for own, other in ((src, dst), (dst, src)):
            if own == node and time < before:
                found.append((other, time))
    return found[::-1][:depth]


def pairs(latest, row):
    return [
        (n, t) for n, t in zip(latest.nodes[row], latest.times[row], strict=True) if n != NOBODY
    ]


@pytest.mark.parametrize("seed", range(5))
def test_equals_a_scan_of_all_periods(seed):
    rng = np.random.default_rng(seed)
    events = Events(*rng.integers(0, 12, (2, 90)), np.sort(rng.integers(-20, 20, 90)))
    table = Latest.empty(13, 4)
    for start, stop in ((-20, -5), (-5, -5), (-5, 8), (8, 20)):
        index = index_of(table, events.take((events.time >= start) & (events.time < stop)))
        nodes, times = rng.integers(0, 13, 40), rng.integers(start, stop + 1, 40)
        found, table = index.before(nodes, times), index.updated()
        for row, (node, time) in enumerate(zip(nodes, times, strict=True)):
            assert pairs(found, row) == slow_neighbours(events, node, time, 4)
            assert pairs(table, node) == slow_neighbours(events, node, stop, 4)


@pytest.mark.parametrize("origin", [0, 1_700_000_000, 1_700_000_000_000_000_000])
@pytest.mark.parametrize("count", [3, 6])
def test_only_strictly_earlier_events(origin, count):
    others = np.arange(1, count + 1)
    index = index_of(Latest.empty(7, 5), Events(0 * others, others, origin + others))
    assert pairs(index.before(np.array([0]), np.array([origin + 2])), 0) == [(1, origin + 1)]


def test_a_hub_keeps_its_early_history():
    times = np.arange(1, 101)
    index = index_of(Latest.empty(101, 5), Events(0 * times, times, times))
    found = index.before(np.array([0, 0]), np.array([10, 1]))
    assert found.times[0].tolist() == [9, 8, 7, 6, 5]
    assert pairs(found, 1) == []


def test_a_stored_event_after_the_query_is_not_returned():
    stored = index_of(Latest.empty(4, 3), Events(*np.array([[0, 0], [1, 2], [1, 9]]))).updated()
    index = index_of(stored, Events(*np.array([[0], [3], [4]])))
    assert pairs(index.before(np.array([0]), np.array([5])), 0) == [(3, 4), (1, 1)]


def test_pseudo_labels_count_training_nodes_over_all_periods():
    first = small.task_of([(3, 0, 1), (3, 1, 2), (4, 3, 3)], [1, 0, 1, -1, -1], held_out=[3])
    assert first.history.guess[3:].tolist() == [0, -1]  # a tie goes to the earliest class
    second = small.task_of([(2, 3, 4)], [1, 0, 1, -1, -1], before=first, held_out=[3])
    assert second.history.guess[3:].tolist() == [1, -1]
    assert len(second.training.events.time) == 0


def test_periods_that_overlap_in_time_keep_the_latest_events():
    rng = np.random.default_rng(0)
    events = Events(*rng.integers(0, 12, (2, 90)), np.arange(90))
    period, table = rng.integers(0, 3, 90), Latest.empty(12, 4)
    for each in range(3):
        table = index_of(table, events.take(period == each)).updated()
        for node in range(12):
            assert pairs(table, node) == slow_neighbours(events.take(period <= each), node, 90, 4)


def test_the_unit_of_time_waits_for_a_first_gap():
    first = small.task_of([(0, 1, 1000)], [0, 0, 0])
    assert small.task_of([(0, 2, 1064)], [0, 0, 0], before=first).history.time_unit == 64


def test_a_column_that_starts_constant_gets_the_others_scale():
    features = np.array([[0, 0, 0], [0, 0.02, 0.02]], np.float32)
    history = small.task_of([(0, 1, 1)], [0, 0], features=features).history
    np.testing.assert_allclose(history.feature_scale, 0.01, rtol=1e-5)
