import numpy as np
import pytest

import otgnet_jax as otg
from otgnet_jax.data.graph import TEST, TRAIN, UNASSIGNED, VAL
from otgnet_jax.graph.batches import Layout, training_layout, unstacked
from otgnet_jax.graph.protocol import draw_split
from otgnet_jax.graph.queries import Reach, readouts
from otgnet_jax.runs.catalogue import schedule_for
from otgnet_jax.runs.scoring import summarise
from tests import small


def chain(times, labels, **options):
    """Event i joins nodes i and i + 1."""
    ends = np.arange(len(times))
    return otg.TemporalGraph.from_arrays(ends, ends + 1, times, list(labels), **options)


def schedule(graph, **settings):
    return schedule_for(graph, otg.Config(**settings))


def test_each_class_is_split_on_its_own():
    ids = np.array([f"n{i}" for i in range(132)], object)
    labels, unplaced = np.repeat([0, 1, 2], [100, 30, 2]), np.full(132, UNASSIGNED)
    split = draw_split(ids, labels, unplaced, 0)
    counts = [[(split[labels == c] == s).sum() for s in (TRAIN, VAL, TEST)] for c in range(3)]
    assert counts == [[80, 10, 10], [24, 3, 3], [2, 0, 0]]
    assert (draw_split(ids[100:], labels[100:], unplaced[100:], 0) == split[100:]).all()
    assert (draw_split(ids, labels, unplaced, 1) != split).any()


def test_a_period_starts_at_its_first_training_node():
    split = ["train", "test", "train", "train", "train"]
    found = schedule(chain([1, 2, 3, 4], "zbzbz", split=split), classes_per_task=1)
    assert found.event_period.tolist() == [0, 0, 1, 1]  # the test node of b opens nothing
    assert found.node_period.tolist() == [0, 0, 0, 1, 1]
    assert found.class_order.tolist() == [1, 0]


def test_classes_that_appear_at_one_instant_share_a_task():
    assert schedule(chain([1, 1, 2], "abcd"), classes_per_task=1).class_task.tolist() == [
        0,
        0,
        0,
        1,
    ]


def test_months_may_bring_no_class():
    times = ["2020-01-05", "2020-01-31", "2020-02-01", "2020-05-01"]
    found = schedule(chain(times, "aabac"), periods="Month")
    assert (found.event_period.tolist(), found.class_task.tolist()) == ([0, 0, 1, 2], [0, 0, 2])
    cut = schedule(chain(times, "aabac"), periods="2020-02-01")
    assert cut.event_period.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("unit", "expected"),
    [
        ("day", [0, 0, 1, 2, 3, 4, 5]),
        ("week", [0, 0, 0, 1, 2, 2, 3]),  # from Monday to Sunday
        ("month", [0, 0, 1, 1, 2, 3, 4]),
        ("quarter", [0, 0, 1, 1, 1, 2, 2]),
        ("year", [0, 0, 1, 1, 1, 1, 1]),
    ],
)
def test_calendar_periods(unit, expected):
    days = ["2019-12-31", "2019-12-31T23:59:59", "2020-01-05", "2020-01-06", "2020-03-31"]
    times = np.array([*days, "2020-04-01", "2020-06-30"], "M8[s]")
    for given in (times, times.astype(np.int64), times.astype(np.int64) + 0.5):
        assert schedule(chain(given, "a" * 8), periods=unit).event_period.tolist() == expected


def test_numbers_that_are_no_dates_never_silently_give_one_period():
    years = chain([2010, 2010, 2012, 2019], "aabbc")
    assert schedule(years, periods="year").event_period.tolist() == [0, 0, 1, 2]
    for graph, unit in ((years, "month"), (years, "day"), (chain([1, 2, 3], "aabb"), "year")):
        with pytest.raises(otg.InputError, match=f"as Unix seconds, all in one {unit}"):
            schedule(graph, periods=unit)
    with pytest.warns(otg.InputWarning, match="there is one period"):
        schedule(chain([1_700_000_000, 1_700_000_060], "aab"), periods="month")


def test_data_that_names_no_tasks_is_one_task():
    graph = chain(range(7), "abcdefgh")
    assert schedule(graph).periods == 1
    assert (
        schedule(graph, classes_per_task=3).periods == schedule(graph, periods="class").periods == 3
    )


def test_milliseconds_are_not_cut_into_months_as_seconds():
    with pytest.raises(otg.InputError, match="too large"):
        schedule(chain([1_700_000_000_000, 1_700_020_000_000], "aab"), periods="month")


def test_tasks_that_overlap_need_periods_by_class():
    graph = chain([1, 2, 3], "baab", tasks=[1, 0, 0, 1])
    with pytest.raises(otg.InputError, match=r"'b' starts no later.*--periods class"):
        schedule(graph)
    assert schedule(graph, periods="class").event_period.tolist() == [1, 0, 1]


def test_an_empty_first_period_is_refused():
    with pytest.raises(otg.InputError, match="no training node arrives in the first period"):
        schedule(chain([1, 2], "aba", tasks=[0, 1, 0]), periods="class")


def test_a_class_without_a_training_node_is_refused():
    with pytest.raises(otg.InputError, match="'b' has no training node"):
        schedule(chain([1], "ab", split=["train", "test"]))


def test_only_fresh_nodes_add_loss_and_each_adds_some():
    first = small.task_of([(0, 1, 1)], [0, 0])
    events = [(0, 2, 2), (2, 4, 3), (3, 5, 4)]  # node 3 has an event with a test node only
    task = small.task_of(events, [0, 0, 1, 1, -1, -1], before=first, held_out=[5])
    batch = unstacked(training_layout(task, task.fresh, 10, Reach(), True).stacked(8, 8))[0]
    assert batch.nodes[batch.queries.centre[batch.queries.scored]].tolist() == [2, 2, 3]
    assert 5 not in batch.nodes


def test_readouts_keep_their_order():
    graph = otg.synthesize(nodes=3000, events=20000, tasks=1)
    history = next(small.tasks(graph, otg.Config(neighbours=5))).history
    nodes = np.random.default_rng(0).integers(0, len(history.label), 1000)
    queries = readouts(history.latest, nodes, history.time_unit, Reach())
    layout = Layout.in_order(queries, 192)
    stack = layout.stacked(*layout.most())
    centres = np.take_along_axis(stack.nodes, stack.queries.centre, axis=1)
    assert centres[stack.queries.scored].tolist() == nodes.tolist()


def test_ap_and_af():
    assert summarise([[80], [90, 70], [60, 50, 100]])[:2] == (70, 25)
    assert summarise([[80]])[:2] == (80, None)
    assert summarise([[None], [50, None], [40, None, 60]])[:2] == (50, 10)
