from itertools import combinations

import numpy as np
import pytest

from otgnet_jax.data.graph import NO_LABEL
from otgnet_jax.data.load import load
from otgnet_jax.data.synth import PERIOD, synthesize
from otgnet_jax.errors import InputError


def ends(graph):
    """Each event from both sides: node, neighbour, time."""
    return np.r_[graph.src, graph.dst], np.r_[graph.dst, graph.src], np.tile(graph.time, 2)


def neighbour_mean(graph, values):
    node, neighbour, _ = ends(graph)
    total = np.zeros_like(values)
    np.add.at(total, node, values[neighbour])
    return total / np.bincount(node)[:, None]


def probe(inputs, labels):
    """Held-out accuracy of a least-squares classifier."""
    inputs = np.c_[inputs, np.ones(len(inputs))]
    weights = np.linalg.lstsq(inputs[::2], np.eye(labels.max() + 1)[labels[::2]])[0]
    return np.mean((inputs[1::2] @ weights).argmax(axis=1) == labels[1::2])


def arrival_period(graph):
    node, _, time = ends(graph)
    first = np.full(len(graph.node_ids), time.max())
    np.minimum.at(first, node, time)
    return first // PERIOD


def test_the_seed_fixes_the_graph():
    assert load("demo").fingerprint() == synthesize().fingerprint()
    assert synthesize(seed=1).fingerprint() != synthesize().fingerprint()


@pytest.mark.parametrize("homophily", [0.1, 0.5, 0.95])
@pytest.mark.parametrize("options", [{}, {"late_share": 0.4, "hub_events": 2000}, {"nodes": 27}])
def test_sizes_and_homophily_hold(homophily, options):
    graph = synthesize(homophily=homophily, **options)
    assert (len(graph.node_ids), len(graph.src)) == (options.get("nodes", 900), 6000)
    assert np.mean(graph.labels[graph.src] == graph.labels[graph.dst]) == pytest.approx(homophily)
    assert (graph.src != graph.dst).all()


def test_tasks_have_their_own_periods_and_link_back():
    graph = synthesize()
    task = graph.class_task[graph.labels]
    assert np.array_equal(arrival_period(graph), task)
    assert np.mean(task[graph.src] != task[graph.dst]) > 0.03


def test_every_class_has_closed_triads():
    graph = synthesize(homophily=0.1)
    within = graph.labels[graph.src] == graph.labels[graph.dst]
    near = [set() for _ in graph.node_ids]
    for src, dst in zip(graph.src[within], graph.dst[within], strict=True):
        near[src].add(dst)
        near[dst].add(src)
    closed = [any(q in near[p] for p, q in combinations(others, 2)) for others in near]
    assert set(graph.labels[closed]) == set(range(9))


def test_neighbours_add_to_the_features():
    graph = synthesize(nodes=2700, events=18_000)
    alone = probe(graph.features, graph.labels)
    helped = probe(np.c_[graph.features, neighbour_mean(graph, graph.features)], graph.labels)
    assert 0.4 < alone < 0.75
    assert helped > alone + 0.2


def test_late_and_labelled_shares():
    graph = synthesize(late_share=0.3)
    late = arrival_period(graph) > graph.class_task[graph.labels]
    assert np.bincount(graph.labels, late).tolist() == [30] * 6 + [0] * 3
    labels = synthesize(labelled=0.3).labels
    assert np.bincount(labels[labels != NO_LABEL]).tolist() == [30] * 9


def test_a_hub_has_exactly_its_events():
    assert np.bincount(ends(synthesize(hub_events=1500))[0]).max() == 1500


def test_a_timing_class_shows_only_in_time():
    graph = synthesize(nodes=3000, events=20_000, tasks=1, timing_class=True)
    twins = graph.labels > 0
    node, _, time = ends(graph)
    degree = np.bincount(node)
    near = neighbour_mean(graph, np.c_[graph.features, np.eye(3)[graph.labels]])
    assert probe(np.c_[graph.features, near, degree][twins], graph.labels[twins]) < 0.56
    offset = np.abs(time - (np.bincount(node, time) / degree)[node])
    assert probe((np.bincount(node, offset) / degree)[twins], graph.labels[twins]) > 0.95


@pytest.mark.parametrize(
    "options", [{"homophily": 1.5}, {"nodes": 5}, {"tasks": 0}, {"labelled": np.nan}, {"seed": -1}]
)
def test_bad_options_are_named(options):
    with pytest.raises(InputError, match=f"--{next(iter(options))} must be"):
        synthesize(**options)


def test_an_oversized_graph_is_refused():
    with pytest.raises(InputError, match="past the limit"):
        synthesize(events=10**12)
