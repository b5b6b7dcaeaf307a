"""What must not change a run, and what must."""

import json

import jax
import numpy as np
import pandas as pd
import pytest

import otgnet_jax as otg
from otgnet_jax.engine import steps
from otgnet_jax.runs import checkpoint
from tests import small


def run(edges, nodes, features, **settings):
    graph = otg.TemporalGraph.from_frames(edges, nodes, features)
    return otg.run(graph, small.CONFIG.with_settings(**settings))


def assert_same(result, reference):
    pd.testing.assert_frame_equal(result.predictions, reference.predictions, check_exact=True)
    pd.testing.assert_frame_equal(result.triads, reference.triads, check_exact=True)
    jax.tree.map(
        np.testing.assert_array_equal, result.checkpoint.memory, reference.checkpoint.memory
    )


def test_test_labels_change_no_prediction(reference):
    edges, nodes, features = small.frames()
    test = nodes.split == "test"
    nodes.loc[test, "label"] = np.random.default_rng(0).permutation(nodes.label[test].tolist())
    result = run(edges, nodes, features)
    assert_same(result, reference)
    assert result.class_incremental.ap < reference.class_incremental.ap


@pytest.mark.parametrize(
    "change", [lambda t: t + 1_700_000_000_000_000_000, lambda t: t * 1024, lambda t: t / 64]
)
def test_the_origin_and_unit_of_time_change_nothing(reference, change):
    edges, nodes, features = small.frames()
    assert_same(run(edges.assign(time=change(edges.time)), nodes, features), reference)


def test_the_order_of_rows_changes_nothing(reference):
    edges, nodes, features = small.frames()
    order = np.random.default_rng(0).permutation(len(nodes))
    assert_same(
        run(edges.sample(frac=1, random_state=0), nodes.iloc[order], features[order]), reference
    )


def test_a_later_task_changes_nothing_in_an_earlier_one():
    edges, nodes, features = small.frames()
    before = run(edges, nodes, features, tasks=2)
    later = ~nodes.node.isin(before.checkpoint.catalogue.ids).to_numpy()
    features = np.where(later[:, None], 5 - features, features)
    last_events = edges.time > before.checkpoint.history.facts.events.time[-1]
    edges.loc[last_events, "time"] *= 3
    nodes.loc[later, "label"] = nodes.label[later].replace(
        {"class_7": "class_8", "class_8": "class_7"}
    )
    assert_same(run(edges, nodes, features, tasks=2), before)


def test_the_seed_alone_fixes_the_files(data, reference, tmp_path):
    for name, hash_seed, seed in (("same", "123", 0), ("other", "456", 1)):
        arguments = "run", data, "--seed", seed, "--out", tmp_path / name, *small.FLAGS
        assert small.otgnet(*arguments, PYTHONHASHSEED=hash_seed).returncode == 0
        result = json.loads((tmp_path / name / "result.json").read_text())
        assert result["seed"] == seed
        same = [
            (tmp_path / name / file).read_bytes() == (reference.folder / file).read_bytes()
            for file in ("predictions.csv", "triads.csv", "curves.jsonl")
        ]
        same.append(result["class_incremental"]["matrix"] == reference.class_incremental.matrix)
        assert same == [seed == 0] * 4
    assert (
        checkpoint.load(tmp_path / "other").catalogue.split == reference.checkpoint.catalogue.split
    ).all()


def test_scoring_changes_nothing(reference):
    again = otg.Result(checkpoint.load(reference.folder), {})
    assert_same(again, reference)
    assert_same(otg.Result(again.checkpoint, {}), reference)


def test_one_compilation_serves_all_tasks():
    steps.train_call.jitted.clear_cache()
    result = otg.run(small.graph(), small.CONFIG)
    assert steps.train_call.jitted._cache_size() == 1
    assert [task["compile"] for task in result.seconds["tasks"][1:]] == [0, 0]
