"""Both closed-form methods through `run`, `update` and `predict`."""

from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest

import otgnet_jax as otg
from otgnet_jax.data.graph import TEST, TRAIN, UNASSIGNED
from otgnet_jax.graph.protocol import draw_split

GRAPH = otg.synthesize(nodes=360, events=2000, features=8, labelled=0.9, late_share=0.2)
both = pytest.mark.parametrize("method", ["otgnet-plus", "ridge"])


def run(graph, method="otgnet-plus", out=None, resume=False, **settings):
    config = otg.Config(method=method, ridge_features=64, **settings)
    return otg.run(graph, config, out=out, resume=resume)


def arrays(src, dst, labels, ids=None, start=0, **options):
    features = np.random.default_rng(0).normal(size=(len(labels), 8))
    time = start + np.arange(len(src))
    return otg.TemporalGraph.from_arrays(src, dst, time, labels, features, node_ids=ids, **options)


@both
def test_resuming_repeats_the_run_bit_for_bit(method, tmp_path):
    whole = run(GRAPH, method)
    run(GRAPH, method, tmp_path / "run", tasks=2)
    resumed = run(GRAPH, method, tmp_path / "run", resume=True)
    jax.tree.map(np.testing.assert_array_equal, whole.checkpoint.memory, resumed.checkpoint.memory)
    pd.testing.assert_frame_equal(whole.predictions, resumed.predictions, check_exact=True)


@both
def test_test_labels_change_no_prediction(method):
    split = draw_split(GRAPH.node_ids, GRAPH.labels, GRAPH.split, 0)
    graph = replace(GRAPH, split=split)
    shifted = replace(graph, labels=np.where(split == TEST, (graph.labels + 1) % 9, graph.labels))
    np.testing.assert_array_equal(*(run(g, method).hidden.probabilities for g in (graph, shifted)))


@both
@pytest.mark.parametrize(
    ("changes", "settings"),
    [
        ({"features": GRAPH.features[:, :0]}, {}),
        ({"features": np.ones_like(GRAPH.features)}, {}),
        ({}, {"per_task_heads": True}),
        ({}, {"periods": "1000000,2000000,2592000,4000000,5184000,7000000"}),
    ],
    ids=["no features", "constant features", "heads", "periods with no new class"],
)
def test_learns_under_other_conditions(method, changes, settings):
    assert run(replace(GRAPH, **changes), method, **settings).class_incremental.ap > 70


@both
def test_learns_without_validation_nodes(method):
    split = np.where(GRAPH.split == UNASSIGNED, TRAIN, GRAPH.split).astype(np.int8)
    split[(split == TRAIN) & (np.arange(len(split)) % 5 == 4)] = TEST
    assert run(replace(GRAPH, split=split), method).class_incremental.ap > 80


@both
@pytest.mark.parametrize("labels", [["a", None, "b", None], ["a", None, "a", None], list("aabb")])
def test_tiny_classes(method, labels):
    result = run(arrays([0, 2], [1, 3], labels), method, classes_per_task=1)
    assert len(result.predictions) == labels.count(None)
    np.testing.assert_allclose(result.hidden.probabilities.sum(axis=1), 1, rtol=1e-5)


@both
def test_update_and_predict_leave_the_run_as_it_was(method):
    result = run(GRAPH, method)
    before = jax.tree.map(np.copy, result.checkpoint.memory)
    ids = [f"new {number}" for number in range(12)]
    src, dst = np.array(ids)[np.array(np.triu_indices(12, 1))]
    asked = otg.predict(result, arrays(src, dst, [None] * 12, ids, 10**8, partial=True))
    assert set(ids) <= set(asked.table.node)
    updated = otg.update(result, arrays(src, dst, [None] + ["novel"] * 11, ids, 10**8))
    assert updated.predictions.set_index("node").predicted["new 0"] == "novel"
    jax.tree.map(np.testing.assert_array_equal, before, result.checkpoint.memory)


def test_finds_a_class_that_shows_only_in_timing():
    graph = otg.synthesize(timing_class=True)
    assert run(graph).class_incremental.ap > 90 > 80 > run(graph, "ridge").class_incremental.ap


def test_confidence_matches_accuracy():
    graph = otg.synthesize(nodes=6000, events=6000, homophily=0.4, features=8)
    result = run(graph)
    table = result.predictions.query("split == 'test'")
    truth = pd.Series(np.array(graph.class_names)[graph.labels], graph.node_ids)
    accuracy = (table.predicted.to_numpy() == truth[table.node].to_numpy()).mean()
    assert accuracy < 0.9 and abs(table.confidence.mean() - accuracy) < 0.05
