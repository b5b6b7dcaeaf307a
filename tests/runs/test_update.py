"""`update` and `predict` on a later period's own data."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import otgnet_jax as otg
from otgnet_jax.graph.capacity import Capacity
from otgnet_jax.graph.history import open_task
from otgnet_jax.graph.queries import Reach
from otgnet_jax.methods import workspace
from otgnet_jax.methods.strategy import Plan
from otgnet_jax.runs import checkpoint
from otgnet_jax.runs.continuation import continue_with
from tests import small


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    config = small.CONFIG.with_settings(tasks=2)
    return otg.run(small.graph(), config, out=tmp_path_factory.mktemp("earlier"))


def later(earlier, overlap=0, labelled=True):
    edges, nodes, features = small.frames()
    start = (edges.time <= earlier.checkpoint.frontier.time[0]).sum()
    new = ~nodes.node.isin(earlier.checkpoint.catalogue.ids).to_numpy()
    nodes = nodes[new] if labelled else nodes[new].assign(label="", split="")
    return otg.TemporalGraph.from_frames(
        edges[start - overlap :], nodes, features[new], partial=True
    )


def partial(events=(), rows=(), width=8):
    edges = pd.DataFrame(list(events), columns=["src", "dst", "time"])
    nodes = pd.DataFrame(list(rows), columns=["node", "label"])
    return otg.TemporalGraph.from_frames(edges, nodes, np.ones((len(nodes), width)), partial=True)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("overlap", [0, 500])
def test_an_update_equals_a_run_over_the_whole_stream(earlier, reference, tmp_path, overlap):
    before = contents(earlier.folder)
    result = otg.update(earlier.folder, later(earlier, overlap), out=tmp_path)
    assert result.class_incremental == reference.class_incremental
    ours, theirs = (r.predictions.set_index("node").sort_index() for r in (result, reference))
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-3)
    assert contents(earlier.folder) == before
    assert contents(tmp_path).keys() == before.keys()


def test_predict_classifies_every_unlabelled_node_and_changes_nothing(earlier):
    before, graph = contents(earlier.folder), later(earlier, overlap=7, labelled=False)
    prediction = otg.predict(earlier, graph)
    old = earlier.predictions.query("split == 'unlabelled'").node
    assert set(prediction.table.node) == {*old, *graph.node_ids[graph.listed]}
    assert prediction.skipped_events == 7
    assert prediction.probabilities.shape == (len(prediction.table), 6)
    assert prediction.embeddings.shape == (len(prediction.table), 16)
    np.testing.assert_allclose(prediction.probabilities.sum(axis=1), 1, atol=1e-5)
    pd.testing.assert_frame_equal(otg.predict(earlier.folder, graph).table, prediction.table)
    assert contents(earlier.folder) == before


def test_predict_without_events_repeats_the_run_and_serves_new_nodes(earlier):
    table = otg.predict(earlier, partial(rows=[("alone", "")])).table
    expected = earlier.predictions.query("split == 'unlabelled'").reset_index(drop=True)
    pd.testing.assert_frame_equal(table[:-1], expected, atol=1e-5)
    assert table.node.iloc[-1] == "alone" and 0 < table.confidence.iloc[-1] <= 1


def test_unseen_events_are_kept_even_if_they_are_not_later(earlier):
    last = earlier.checkpoint
    ids, (src, dst, time) = last.catalogue.ids, (column[0] for column in last.frontier)
    events = [(ids[src], ids[dst], time), (ids[dst], ids[0], time), ("new", ids[0], time - 5)]
    joined = continue_with(last, partial(events, [("new", "")]), learning=False)
    assert (joined.skipped_events, len(joined.period.events.time)) == (1, 2)


def test_a_corrected_label_is_trained_on_and_evicts_its_triads(earlier):
    node, old_class = earlier.triads.query("kind == 'closed'").iloc[0][["s", "class"]]
    late = earlier.predictions.query("split == 'unlabelled'").node.iloc[0]
    result = otg.update(earlier, partial(rows=[(node, "new"), (late, "new")]), epochs=40)
    stored = result.triads[result.triads[["s", "p", "q"]].eq(node).any(axis=1)]
    assert stored["class"].tolist() == ["new"] != [old_class]
    assert late not in set(result.predictions.node)
    asked = otg.predict(result, partial(rows=[(node, ""), (late, "")])).table.set_index("node")
    assert asked.predicted[[node, late]].tolist() == ["new", "new"]


def test_more_classes_than_there_was_room_for(earlier):
    rows = [(f"n{i}", f"extra {i % 12}") for i in range(24)]
    result = otg.update(earlier, partial(rows=rows), epochs=1)
    assert result.hidden.probabilities.shape[1] == 18
    assert result.class_incremental.matrix[-1][0] > 30


def test_the_work_of_an_update_does_not_grow_with_the_history(earlier):
    last = earlier.checkpoint
    events = [(last.catalogue.ids[0], "new", last.frontier.time[0] + 1)]
    period = continue_with(last, partial(events, [("new", "class_0")]), learning=True).period
    task = open_task(2, last.history, period, 3)
    work = workspace.plan_work(task, Plan(task.fresh), 100, Reach(), Capacity())
    assert len(workspace.nodes_read(work, len(period.label))) <= 2 + 2 * 3


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        (lambda: partial([("who", "else", 10**9)]), "node 'else' .*neither|node 'who' .*neither"),
        (lambda: partial(rows=[("n", "a")], width=5), "5 features a node, but the run had 8"),
        (lambda: replace(partial(rows=[("n", "a")]), feature_recipe="glove"), "made another way"),
        (lambda: partial([("n", "n", "2030-01-01")], [("n", "a")]), "times are dates"),
        (lambda: partial(rows=[("n", "Class_0")]), "'Class_0' and the run 'class_0'"),
        (partial, "nothing to learn"),
    ],
)
def test_data_that_does_not_fit_is_refused(earlier, tmp_path, graph, cause):
    with pytest.raises(otg.InputError, match=cause):
        otg.update(earlier, graph(), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_update_cannot_write_into_its_own_source(earlier):
    for resume in (False, True):
        with pytest.raises(otg.InputError, match=r"holds a run|other data"):
            otg.update(earlier.folder, later(earlier), out=earlier.folder, resume=resume)
    assert len(checkpoint.load(earlier.folder).log) == 2
