"""Graphs in which only the events' features tell a node's class."""

import numpy as np
import pandas as pd
import pytest

import otgnet_jax as otg


def month(number, nodes=240, events=3000):
    """Each node meets a few unlabelled hubs, and each event's features name its class."""
    rng, first = np.random.default_rng(number), 2 * min(number, 1)
    ids = np.array([f"{number}/{n}" for n in range(nodes)] + [f"hub {n}" for n in range(10)])
    truth, src = first + rng.integers(2, size=nodes), rng.integers(nodes, size=events)
    labels = np.append(np.where(np.arange(nodes) % 4, truth, -1), [-1] * 10)
    graph = otg.TemporalGraph.from_arrays(
        ids[src],
        ids[nodes + rng.integers(10, size=events)],
        number * events + np.arange(events),
        labels,
        node_ids=ids,
        edge_features=np.eye(4)[truth[src]] + rng.normal(0, 0.3, (events, 4)),
    )
    return graph, pd.Series(truth.astype(str), ids[:nodes])[labels[:nodes] < 0]


@pytest.mark.parametrize(
    ("method", "seed"), [("otgnet", 0), ("otgnet", 2), ("tgn-icarl", 0), ("tgat-bic", 0)]
)
def test_they_reach_readouts_replay_updates_and_checkpoints(method, seed, tmp_path):
    (first, old), (second, new), (third, newest) = map(month, range(3))
    otg.run(first, otg.Config(method=method, seed=seed), out=tmp_path / "first")
    otg.update(tmp_path / "first", second, out=tmp_path / "second")
    predicted = otg.predict(tmp_path / "second", third).table.set_index("node").predicted
    for truth in (old, new, newest):
        assert (predicted[truth.index] == truth).mean() >= 0.8


def test_a_method_that_cannot_use_them_says_so():
    with pytest.warns(UserWarning, match="ridge cannot use edge features"):
        otg.run(month(0)[0], otg.Config(method="ridge"))
