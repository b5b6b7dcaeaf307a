import numpy as np
import pytest

import otgnet_jax as otg
from experiments.departures import METHODS, misfiled, summary
from otgnet_jax import registry
from tests import small


def test_misfiled_results_equal_a_loop_over_batches():
    rng = np.random.default_rng(0)
    ends, (asked, right) = rng.integers(30, size=(200, 2)), rng.random((2, 30)) < [[0.3], [0.6]]
    tested, filed = ends[asked[ends].any(axis=1)], {}
    for start in range(0, len(tested), 16):
        for side in tested[start : start + 16].T:
            filed |= dict(zip(side, right[side[asked[side]]], strict=False))
    assert sorted(misfiled(tested, asked, right, 16)) == sorted(filed.values())


def test_all_departures_read_no_test_label_and_plain_scoring_is_the_runs(monkeypatch):
    monkeypatch.setitem(registry.METHODS, "theirs", METHODS["all-departures"])
    settings = {"method": "theirs", "tasks": 2, "per_task_heads": True, "calibrate": False}
    edges, nodes, features = small.frames()
    tested = nodes.split == "test"
    moved = nodes.assign(label=nodes.label.mask(tested, np.roll(nodes.label, 1)).fillna(""))
    moved.loc[tested & (moved.label == ""), "label"] = "class_0"
    one, other = (
        otg.run(
            otg.TemporalGraph.from_frames(edges, each, features),
            small.CONFIG.with_settings(**settings),
        )
        for each in (nodes, moved)
    )
    assert one.checkpoint.log[-1]["notes"]["logits"] == other.checkpoint.log[-1]["notes"]["logits"]
    assert "head" not in one.checkpoint.memory["params"]
    assert summary(one)[:2] == pytest.approx(one.task_incremental[:2])
    assert summary(one, misfile=True).matrix != summary(one).matrix
