"""Seeds trained together, on one device or several, against the same seeds trained alone."""

import shutil
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import pytest

import otgnet_jax as otg
from otgnet_jax import registry
from otgnet_jax.methods.learner import Method
from otgnet_jax.methods.strategy import Plan, Strategy
from otgnet_jax.models.tgat import TGAT
from otgnet_jax.runs import checkpoint
from tests import small
from tests.processes import run_workers

pytestmark = pytest.mark.usefixtures("stacking")
RANDOM = small.CONFIG.with_settings(method="otgnet-random")


@cache
def alone(config, seed):
    return otg.run(small.graph(), config.with_settings(seed=seed))


def assert_as_alone(found, config):
    expected = alone(config, found.config.seed)
    for ours, theirs in zip(found.log, expected.checkpoint.log, strict=True):
        curves = [
            pd.DataFrame(entry["curves"]).filter(regex="loss|epoch") for entry in (ours, theirs)
        ]
        pd.testing.assert_frame_equal(*curves, rtol=0.02, atol=2e-3)
    result = otg.Result(found, {})
    np.testing.assert_allclose(
        result.hidden.probabilities, expected.hidden.probabilities, atol=0.02
    )
    pd.testing.assert_frame_equal(result.triads.iloc[:, :5], expected.triads.iloc[:, :5])


@pytest.mark.parametrize("method", ["otgnet-random", "tgn-bic", "joint", "ridge"])
def test_together_equals_alone(method):
    # At a high rate, joint training soon magnifies rounding.
    rate = 0.001 if method == "joint" else small.CONFIG.learning_rate
    config = small.CONFIG.with_settings(method=method, learning_rate=rate)
    results = otg.run_seeds(small.graph(), config, [2, 0])
    assert [result.checkpoint.config.seed for result in results] == [2, 0]
    assert not np.allclose(*(result.hidden.probabilities for result in results), atol=1e-4)
    for result in results:
        assert_as_alone(result.checkpoint, config)


def test_one_cpu_takes_the_seeds_in_turn_and_so_repeats_each_exactly(monkeypatch):
    monkeypatch.undo()
    for result in otg.run_seeds(small.graph(), RANDOM, [2, 0]):
        expected = alone(RANDOM, result.checkpoint.config.seed)
        np.testing.assert_array_equal(result.hidden.probabilities, expected.hidden.probabilities)


def test_each_seed_stops_on_its_own():
    config = RANDOM.with_settings(epochs=12, patience=1, tasks=1, learning_rate=0.03)
    results = otg.run_seeds(small.graph(), config, 3)
    assert len({result.seconds["tasks"][0]["epochs"] for result in results}) > 1
    for result in results:
        assert_as_alone(result.checkpoint, config)


@pytest.mark.parametrize(
    "shares",
    [[([0, 1, 2], 3)], [([0, 2], 2), ([1], 1)]],
    ids=["four devices", "two processes"],
)
def test_several_devices_equal_one(shares, tmp_path):
    printed = run_workers("tests.runs.seeds_worker", len(shares), tmp_path)
    assert [(each["seeds"], each["devices"]) for each in printed] == shares
    for seed in range(3):
        assert_as_alone(checkpoint.load(tmp_path / f"seed-{seed}"), RANDOM)


def test_seeds_at_different_tasks_resume(tmp_path):
    otg.run_seeds(small.graph(), RANDOM.with_settings(tasks=1), 3, out=tmp_path)
    otg.run(small.graph(), RANDOM, out=tmp_path / "seed-0", resume=True)
    shutil.rmtree(tmp_path / "seed-2")
    with pytest.raises(otg.InputError, match="seed-0: holds a run"):
        otg.run_seeds(small.graph(), RANDOM, 3, out=tmp_path)
    for result in otg.run_seeds(small.graph(), RANDOM, 3, out=tmp_path, resume=True):
        assert (result.folder / "result.json").exists()
        assert_as_alone(result.checkpoint, RANDOM)


@pytest.mark.parametrize("seeds", [0, 10**30, [], [1, 1], [0, -1], [0, 1.5]])
def test_bad_seeds_are_refused_before_any_folder_is_made(seeds, tmp_path):
    with pytest.raises(otg.InputError, match="seed"):
        otg.run_seeds(small.graph(), RANDOM, seeds, out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_refused_folder_stays_as_it_is(tmp_path):
    config = RANDOM.with_settings(method="ridge")
    otg.run_seeds(small.graph(), config, np.array([1]), out=tmp_path)
    with pytest.raises(otg.InputError, match="seed-1: holds a run"):
        otg.run_seeds(small.graph(), config, np.int64(2), out=tmp_path)
    (tmp_path / "notes.txt").touch()
    with pytest.raises(otg.InputError, match=r"it holds notes\.txt"):
        otg.run_seeds(small.graph(), config, 2, out=tmp_path, resume=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["notes.txt", "seed-1"]


def test_a_graph_of_three_events():
    graph = otg.TemporalGraph.from_arrays([0, 2, 3], [1, 1, 4], [1, 2, 3], [*"aabb", None, "b"])
    config = otg.Config(method="otgnet-no-triad", epochs=2)
    together = otg.run_seeds(graph, config, 2)[0].hidden.probabilities
    np.testing.assert_allclose(together, otg.run(graph, config).hidden.probabilities, atol=1e-3)


@dataclass(frozen=True)
class Ragged(Strategy):
    """Its constants have another shape for each seed."""

    def init(self, params, classes):
        return {"size": np.argmax(params["embed_features"]["kernel"])}

    def plan(self, memory, task):
        return Plan(task.fresh, constants=np.zeros(memory["size"]))


def test_plans_that_do_not_stack_are_trained_in_turn(monkeypatch):
    monkeypatch.setitem(registry.METHODS, "ragged", Method(TGAT, Ragged))
    config = small.CONFIG.with_settings(method="ragged", tasks=1)
    results = otg.run_seeds(small.graph(), config, 2)
    assert len({int(r.checkpoint.memory["strategy"]["size"]) for r in results}) == 2
    for result in results:
        assert_as_alone(result.checkpoint, config)


def test_a_single_run_and_a_folder_of_seeds_do_not_mix(reference, data, tmp_path):
    with pytest.raises(otg.InputError, match="a single run"):
        otg.run_seeds(small.graph(), RANDOM, 2, out=reference.folder, resume=True)
    words = "run", data, "--method", "ridge", "--out", tmp_path
    done = small.otgnet(*words, "--seed", 4, "--seeds", 2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["seed-4", "seed-5"]
    table = {line[:16].strip(): line[16:].split() for line in done.stdout.splitlines()}
    scores = [
        otg.Result(checkpoint.load(path), {}).class_incremental.ap for path in tmp_path.iterdir()
    ]
    assert table["mean"][0] == f"{np.mean(scores):.1f}"
    assert "add --seeds" in small.otgnet(*words, "--resume").stderr
