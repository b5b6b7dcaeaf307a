import numpy as np
import pytest

import otgnet_jax as otg
from otgnet_jax.graph.history import open_task
from otgnet_jax.learners import closed_form, ridge
from otgnet_jax.methods.learner import Method
from otgnet_jax.runs.catalogue import arrivals, schedule_for

otg.register("ridge-under-test", Method(None, None, learner=ridge.RidgeLearner))
CONFIG = otg.Config(method="ridge-under-test", ridge_features=16)


def dense_inputs(links, history, classes):
    mean = links / np.maximum(links.sum(1, keepdims=True), 1)
    x = history.features / np.sqrt(history.features.shape[1])
    counts = links @ (history.label[:, None] == np.arange(classes))
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    return np.hstack([x, mean @ x, mean @ mean @ x, shares])


def test_equals_one_weighted_fit_on_all_tasks_rows():
    graph = otg.synthesize(nodes=200, events=700, features=4, labelled=0.8)
    result = otg.run(graph, CONFIG)
    directions = result.checkpoint.memory["directions"]

    def expand(inputs):
        hidden = np.maximum(inputs @ directions, 0) * np.sqrt(2 / 16)
        return np.hstack([np.ones((len(inputs), 1)), hidden, inputs])

    links, history, rows, labels = np.zeros((2, 200, 200)), None, [], []
    for index, (_, period) in enumerate(arrivals(graph, schedule_for(graph, CONFIG))):
        task = open_task(index, history, period, CONFIG.neighbours)
        history, size = task.history, len(task.history.label)
        for view, events in zip(links, (task.training.events, task.stream.events), strict=True):
            view[events.src, events.dst] = view[events.dst, events.src] = 1
        rows.append(expand(dense_inputs(links[0, :size, :size], history, 9)[task.fresh]))
        labels.append(history.label[task.fresh])
    weight = np.concatenate([np.full(len(each), 1 / len(each)) for each in labels])[:, None]
    weight /= weight.mean()
    z, y = np.concatenate(rows), np.eye(9)[np.concatenate(labels)]
    penalty = result.checkpoint.log[-1]["notes"]["gamma"] * np.eye(z.shape[1])
    expected = np.linalg.solve(z.T @ (weight * z) + penalty, z.T @ (weight * y))

    weights = result.checkpoint.memory["weights"]
    expected *= np.linalg.norm(weights) / np.linalg.norm(expected)  # the softmax's temperature
    np.testing.assert_allclose(weights, expected, atol=1e-3)
    logits = expand(dense_inputs(links[1], history, 9))[history.label < 0] @ expected
    expected = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    np.testing.assert_allclose(result.hidden.probabilities, expected, atol=1e-3)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_the_order_of_tasks_does_not_matter(order, monkeypatch):
    monkeypatch.setattr(closed_form, "BLOCK", 7)
    rows, labels = np.random.default_rng(0).normal(size=(60, 5)), np.arange(60) // 10
    moments = None
    for task in order:
        moments = closed_form.grown(moments, 5, 2 * task + 2)
        nodes = np.arange(20) + 20 * task
        closed_form.add_rows(moments, rows.__getitem__, nodes, labels[nodes])
    weights = closed_form.solve(closed_form.factorise(moments["gram"], 3), moments["cross"])
    expected = np.linalg.solve(rows.T @ rows + 3 * np.eye(5), rows.T @ np.eye(6)[labels])
    np.testing.assert_allclose(weights, expected, atol=1e-6)


def test_wide_features_are_folded():
    features = np.arange(9, dtype=np.float32)[None]
    np.testing.assert_allclose(closed_form.narrowed(features, 4) * 3, [[12, 6, 8, 10]])
    np.testing.assert_allclose(closed_form.narrowed(features, 9) * 3, features)
