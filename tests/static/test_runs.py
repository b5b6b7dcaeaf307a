"""Whole runs on a small graph."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import otgnet_jax as otg
from otgnet_jax.data.graph import TEST, TRAIN, VAL
from otgnet_jax.graph.static import adjacency

METHODS = ["er-gat", "twc-gat", "continual-gnn"]
SETTINGS = {"epochs": 3, "batch_size": 16, "width": 16, "neighbours": 2, "buffer_nodes": 10}


def configure(method, **settings):
    return otg.Config(method=method, twp_beta=0, learning_rate=0.01, **SETTINGS | settings)


def same(first, second):
    return jax.tree.all(jax.tree.map(np.array_equal, first, second))


def later(graph, src, dst, labels):
    """Events after the graph's last, between nodes that the run knows."""
    times = np.full(len(src), graph.time.max() + 1)
    nodes = {"node_ids": list(labels), "labels": list(labels.values())}
    return otg.TemporalGraph.from_arrays(src, dst, times, **nodes, partial=True)


@pytest.fixture(scope="module")
def graph():
    return otg.synthesize(nodes=360, events=2000, features=16, homophily=0.9, classes_per_task=2)


@pytest.fixture(scope="module", params=METHODS)
def result(request, graph):
    return otg.run(graph, configure(request.param))


def test_it_learns_and_later_tasks_compile_nothing(result):
    assert result.task_incremental.ap > 80
    assert result.checkpoint.config.method == "twc-gat" or result.class_incremental.ap > 60
    assert result.seconds["tasks"][2]["compile"] == 0


def test_the_buffer_holds_the_shared_budget_of_training_nodes(result):
    stored, catalogue = result.triads, result.checkpoint.catalogue
    expected = [] if result.checkpoint.config.method == "twc-gat" else [10] * 6
    assert stored.groupby("class")["s"].nunique().tolist() == expected
    assert (catalogue.split[np.isin(catalogue.ids, stored["s"])] == TRAIN).all()


def test_the_graphs_hold_each_pair_once_and_training_sees_no_held_out_node(result, graph):
    catalogue, edges = result.checkpoint.catalogue, result.checkpoint.memory["edges"]
    row = {name: index for index, name in enumerate(catalogue.ids)}
    expected = np.zeros((len(row), len(row)))
    for src, dst in zip(graph.node_ids[graph.src], graph.node_ids[graph.dst], strict=True):
        expected[row[src], row[dst]] = expected[row[dst], row[src]] = src != dst
    assert np.array_equal(adjacency(edges["all"], len(row)).toarray(), expected)
    held_out = np.isin(catalogue.split, (VAL, TEST))
    expected[held_out] = expected[:, held_out] = 0
    assert np.array_equal(adjacency(edges["training"], len(row)).toarray(), expected)


def test_resuming_equals_the_unbroken_run(result, graph, tmp_path):
    config = result.checkpoint.config
    otg.run(graph, replace(config, tasks=2), out=tmp_path)
    resumed = otg.run(graph, config, out=tmp_path, resume=True)
    assert same(resumed.checkpoint.memory, result.checkpoint.memory)


def test_a_corrected_label_leaves_the_buffer(result, graph):
    catalogue, stored = result.checkpoint.catalogue, result.triads
    trained = catalogue.ids[(catalogue.split == TRAIN) & (catalogue.truth == 0)]
    node = next(name for name in trained if stored.empty or name in set(stored["s"]))
    other, (old, new) = catalogue.ids[-1], catalogue.class_names[:2]
    updated = otg.update(result, later(graph, [node], [other], {node: new}))
    assert updated.checkpoint.log[-1]["seconds"]["epochs"] == 3
    assert old not in set(updated.triads.query("s == @node")["class"])
    assert (updated.triads.groupby("class").size() <= 10).all()


def test_a_period_of_events_alone_and_predict_both_use_the_new_edges(result, graph):
    catalogue = result.checkpoint.catalogue
    node, others = catalogue.ids[catalogue.split == TEST][0], catalogue.ids[-3:]
    events = later(graph, [node] * 3, others, {node: None})
    before = result.hidden.embeddings[result.predictions["node"] == node]
    assert not np.allclose(otg.predict(result, events).embeddings, before)
    updated = otg.update(result, events)
    assert not np.allclose(updated.hidden.embeddings[updated.predictions["node"] == node], before)


def test_no_features_tiny_classes_no_buffer_and_a_head_per_task():
    src, dst = np.array([[0, 0, 0, 2, 4, 4, 5], [1, 2, 3, 3, 0, 4, 4]])
    graph = otg.TemporalGraph.from_arrays(src, dst, np.arange(7), list("abbbcd"))
    config = configure("continual-gnn", per_task_heads=True, classes_per_task=2, buffer_nodes=0)
    curves = otg.run(graph, config.with_settings(feature_noise=0)).checkpoint.log[0]["curves"]
    assert curves[-1]["loss"] < 0.5 * curves[0]["loss"]  # the hub differs by its degree alone


def test_an_update_can_outgrow_the_room_for_classes(graph):
    first = otg.run(graph, configure("continual-gnn"))
    ids, labels = np.array([f"new {i}" for i in range(30)]), np.arange(30) % 3
    times, features = np.full(27, graph.time.max() + 1), 3 * np.eye(16)[labels]
    names = [f"late {label}" for label in labels]
    more = otg.TemporalGraph.from_arrays(ids[3:], ids[:-3], times, names, features, node_ids=ids)
    updated = otg.update(first, replace(more, feature_recipe=graph.feature_recipe))
    assert len(updated.hidden.classes) == 9
    assert updated.task_incremental.matrix[-1][-1] == 100
    assert updated.task_incremental.ap > 80
