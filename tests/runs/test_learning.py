"""The parts of the method do what they are there for."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import otgnet_jax as otg
from otgnet_jax.data.graph import TRAIN
from otgnet_jax.engine.fitting import Entrant, fit
from otgnet_jax.graph.state import Nodes
from otgnet_jax.registry import make_learner
from tests import small


def test_every_parameter_moves():
    config = small.CONFIG.with_settings(weight_decay=0)
    task, learner = next(small.tasks(small.graph())), make_learner(config)
    before = learner.start(None, task, print).model.params
    after = otg.run(small.graph(), config.with_settings(tasks=1)).checkpoint.memory["params"]
    moved = jax.tree.map(lambda a, b: bool(np.abs(a - b).max() > 1e-4), before, after)
    assert [path for path, did in jax.tree.leaves_with_path(moved) if not did] == []


def test_fine_tuning_forgets_and_replay_does_not():
    def first_task_at_the_end(method):
        configs = [small.CONFIG.with_settings(method=method, seed=s, epochs=12) for s in range(3)]
        return np.mean([otg.run(small.graph(), c).class_incremental.matrix[-1][0] for c in configs])

    assert first_task_at_the_end("otgnet-no-triad") < 15
    assert first_task_at_the_end("otgnet") > 40


def test_the_bottleneck_hides_the_class_and_keeps_the_rest():
    graph = otg.synthesize(nodes=1500, events=12000, tasks=1, features=16, homophily=0.5)
    graph = replace(graph, split=np.full_like(graph.split, TRAIN))  # so that all epochs count
    config = otg.Config(method="otgnet-no-triad", batch_size=200, epochs=8)  # 1,440 steps
    last = otg.run(graph, config).checkpoint
    model = make_learner(config).snapshot(last.memory, last.history)
    nodes = Nodes.of(last.history, model.state, np.flatnonzero(last.history.label >= 0))
    network = model.network.bind({"params": model.params})
    x = np.asarray(network.encode(network.project(nodes.features), nodes).x)
    z = np.asarray(network.bottleneck(x))

    def probe(estimator, inputs, targets):
        return cross_val_score(make_pipeline(StandardScaler(), estimator), inputs, targets).mean()

    from_x, from_z = (probe(LogisticRegression(max_iter=500), v, nodes.label) for v in (x, z))
    chance = np.bincount(nodes.label).max() / len(x)
    means = np.stack([x[nodes.label == label].mean(axis=0) for label in range(3)])
    assert from_z - chance < 0.4 * (from_x - chance)
    assert probe(Ridge(), z, x - means[nodes.label]) > 0.3


def scripted_fit(right_answers, patience, losses=range(9)):
    """The chosen epoch, and how many ran. The one parameter counts the epochs."""
    records, trained = [], []

    def train(trainee, *_):
        trained.append(1)
        return replace(trainee, values=trainee.values + 1)

    def validate(epoch):
        return np.float32([10, right_answers[int(epoch)], losses[int(epoch)]])

    config = small.CONFIG.with_settings(epochs=len(right_answers), patience=patience)
    config, key = config.with_settings(average_weights=False), jax.random.key(0)
    best = fit([Entrant(np.float32(-1), key, config, records.append)], train, validate, (), 0)
    assert len(trained) == len(records)  # running ahead of validation wastes no epoch
    assert "validate_seconds" in records[-1]  # the last pass runs alone, so it can be timed
    return best, len(records)


def test_early_stopping_returns_the_best_epoch():
    assert scripted_fit([1, 5, 5, 2, 9], patience=2) == (1, 4)
    assert scripted_fit([1, 5, 5, 2, 9], patience=3) == (4, 5)


def test_a_falling_loss_renews_the_patience_but_does_not_choose_the_epoch():
    assert scripted_fit([5, 4, 4, 4, 9], patience=1, losses=[9, 8, 7, 6, 5]) == (4, 5)
    assert scripted_fit([5, 4, 4, 4, 9], patience=1, losses=[9, 8, 7, 7, 5]) == (0, 4)


def test_a_loss_that_is_not_finite_names_its_task_and_epoch(data, tmp_path):
    flags = *small.FLAGS, "--set=learning_rate=1e30"
    done = small.otgnet("run", data, "--out", tmp_path, *flags)
    assert done.returncode == 1
    assert "task 1, epoch 1" in done.stderr and "Traceback" not in done.stderr
    assert not (tmp_path / "result.json").exists()


@pytest.mark.parametrize("periods", [None, "2"])
def test_awkward_graphs_run(periods):
    """No features, a self-loop, a duplicate, classes of one or two nodes, nodes with no event."""
    events = np.array([(0, 0, 1), (0, 1, 1), (0, 1, 1), (2, 1, 2), (3, 4, 3)]).T
    labels = ["a", "a", "b", "b", None, None, "c"]
    graph = otg.TemporalGraph.from_arrays(*events, labels)
    result = otg.run(graph, small.CONFIG.with_settings(periods=periods, method="otgnet-random"))
    assert result.predictions.node.tolist() in (["4", "5"], ["5", "4"])
    assert result.predictions.confidence.between(1 / 3, 1).all()
    assert result.class_incremental.ap is None
    assert set(result.triads["class"]) == {"a", "b", "c"}
