"""Whole runs of backbone-strategy pairs, most of which are in no table. Each part occurs once."""

from typing import NamedTuple

import jax
import numpy as np
import pytest

import otgnet_jax as otg
from otgnet_jax import registry
from otgnet_jax.learners.joint import JointLearner
from otgnet_jax.methods.bic import BiC
from otgnet_jax.methods.derpp import DERPP
from otgnet_jax.methods.ewc import EWC
from otgnet_jax.methods.icarl import ICaRL
from otgnet_jax.methods.learner import Method
from otgnet_jax.methods.strategy import Strategy
from otgnet_jax.methods.triad_replay import TriadReplay
from otgnet_jax.models.gbk import GBK
from otgnet_jax.models.otgnet import Ungated
from otgnet_jax.models.tgat import TGAT
from otgnet_jax.models.tgn import TGN
from otgnet_jax.models.trend import TREND

PAIRS = {
    "tgn+bic": (Method(TGN, BiC), {}),
    "trend+triads": (Method(TREND, TriadReplay), {"layers": 2, "candidates": 32}),
    "tgat+derpp": (Method(TGAT, DERPP), {"attention_heads": 1}),
    "gbk+icarl": (Method(GBK, ICaRL), {}),
    "ungated+ewc": (Method(Ungated, EWC), {"per_task_heads": True}),
    "ungated+joint": (Method(Ungated, Strategy, learner=JointLearner), {}),
}
SMALL = {"width": 8, "head_width": 8, "neighbours": 2, "time_width": 2, "dropout": 0.1}
SHORT = {"epochs": 8, "batch_size": 32, "learning_rate": 0.02, "triads": 2}
SHORT |= {"score_every_end": False, "replay_batch": 96}


class Runs(NamedTuple):
    whole: otg.Result
    first_task: otg.Result
    resumed: otg.Result


def three_periods():
    """Two classes, then only more nodes of those, then two new classes. Features tell the class."""
    rng = np.random.default_rng(0)
    period = np.repeat([0, 1, 2], 60)
    label = np.arange(180) % 2 + 2 * (period == 2)
    time = np.arange(900)
    src, dst = time // 300 * 60 + rng.integers(60, size=(2, 900))
    features = 4 * np.eye(4)[label] + rng.normal(0, 0.5, (180, 4))
    return otg.TemporalGraph.from_arrays(src, dst, time, label, features)


@pytest.fixture(scope="module", params=PAIRS)
def runs(request, tmp_path_factory):
    method, settings = PAIRS[request.param]
    config = otg.Config(method="pair", periods="300,600", **SMALL, **SHORT, **settings)
    graph, folder = three_periods(), tmp_path_factory.mktemp("pair") / "run"
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(registry.METHODS, "pair", method)
        yield Runs(
            otg.run(graph, config),
            otg.run(graph, config.with_settings(tasks=1), out=folder),
            otg.run(graph, config, out=folder, resume=True),
        )


def test_a_pair_learns_and_keeps_what_it_learned(runs):
    checkpoint = runs.whole.checkpoint
    assert checkpoint.history.class_task.tolist() == [0, 0, 2, 2]
    score = "task_incremental" if checkpoint.config.per_task_heads else "class_incremental"
    old, _, new = runs.whole.summary(score).matrix[-1]
    assert min(old, new) > 80


def test_every_parameter_moves(runs):
    before, after = (run.checkpoint.memory["params"] for run in (runs.first_task, runs.whole))
    still = jax.tree.map(np.array_equal, before, after)
    assert not [path for path, same in jax.tree.leaves_with_path(still) if same]


def test_later_tasks_compile_nothing(runs):
    if runs.whole.checkpoint.memory["shapes"][1] > runs.first_task.checkpoint.memory["shapes"][1]:
        assert not runs.whole.checkpoint.memory["strategy"]  # only joint's batches keep growing
        return
    assert [task["compile"] for task in runs.whole.seconds["tasks"][1:]] == [0, 0]


def test_resuming_equals_the_unbroken_run(runs):
    memories = (run.checkpoint.memory for run in (runs.whole, runs.resumed))
    jax.tree.map(np.testing.assert_array_equal, *memories)
