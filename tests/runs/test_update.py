"""`update` and `predict` on a later period's own data."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import otgnet_jax as otg
from otgnet_jax.graph.history import open_task
from otgnet_jax.registry import make_learner
from otgnet_jax.runs import checkpoint
from otgnet_jax.runs.continuation import continue_with
from tests import small


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    config = small.CONFIG.with_settings(tasks=2)
    return otg.run(small.graph(), config, out=tmp_path_factory.mktemp("earlier"))


def later(earlier, overlap=0, labelled=True):
    edges, nodes, features = small.frames()
    start = (edges.time <= earlier.checkpoint.history.facts.events.time[-1]).sum()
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


def test_an_update_that_would_not_fit_is_refused_before_it_writes(earlier, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "500")
    with pytest.raises(otg.InputError, match=r"GB of memory, and this Slurm job has 0\.5 GB"):
        otg.update(earlier, later(earlier), out=tmp_path / "next")
    assert not (tmp_path / "next").exists()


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
    ids, (src, dst, time) = last.catalogue.ids, (column[-1] for column in last.history.facts.events)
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


def test_the_work_of_an_update_does_not_grow_with_the_history(earlier, monkeypatch):
    monkeypatch.setattr("otgnet_jax.graph.history.OLDER_VALIDATION_NODES", 2)
    last = earlier.checkpoint
    events = [(last.catalogue.ids[0], "new", last.history.facts.events.time[-1] + 1)]
    period = continue_with(last, partial(events, [("new", "class_0")]), learning=True).period
    task = open_task(2, last.history, period, 3)
    learner = make_learner(last.config)
    space = learner.prepare([learner.start(None, task, print)], task)
    # The event's two ends and two validation nodes, each with three neighbours.
    assert len(space.members) <= (2 + 2) * (1 + 3)


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        (lambda: partial([("who", "else", 10**9)]), "edges.*: node '(who|else)' is in neither"),
        (lambda: partial(rows=[("n", "a")], width=5), "5 features a node, but the run had 8"),
        (lambda: replace(partial(rows=[("n", "a")]), feature_recipe="glove"), "made another way"),
        (lambda: partial([("n", "n", "2030-01-01")], [("n", "a")]), "times are dates"),
        (lambda: partial(rows=[("n", "Class_0")]), "'Class_0' and the run 'class_0'"),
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


def test_an_update_with_no_new_class_stops_by_older_validation_nodes(earlier, monkeypatch):
    last = earlier.checkpoint

    def validation(label):
        period = continue_with(last, partial(rows=[("n", label)]), learning=True).period
        return open_task(2, last.history, period, 3).validation.tolist()

    older = np.flatnonzero(last.history.val_label >= 0).tolist()
    assert validation("class_0") == older and len(older) > 5
    assert validation("new class") == []
    monkeypatch.setattr("otgnet_jax.graph.history.OLDER_VALIDATION_NODES", 5)
    assert validation("class_0") == older[-5:]


RIDGE = otg.Config(method="ridge", ridge_features=8)
ITEMS = [("a", "tea", "mint"), ("b", "tea", "mint"), ("c", "jam", "plum"), ("d", "jam", "plum")]


def month(out, previous, log=(), items=(), **options):
    log = pd.DataFrame(list(log), columns=["user", "item", "time"])
    items = pd.DataFrame(list(items), columns=["item", "label", "text"])
    otg.build(log, items, out, previous=previous, **options)
    return out


@pytest.fixture
def january(tmp_path, monkeypatch):
    """A run on the folder `jan`, where `x` is only in the log."""
    monkeypatch.chdir(tmp_path)
    log = [("u", "a", 1), ("u", "b", 2), ("v", "c", 3), ("v", "d", 4), ("w", "x", 5)]
    return otg.run(month("jan", None, log, ITEMS, text_width=16), RIDGE, out="run")


def test_months_are_learned_in_the_order_they_were_built(january):
    month("feb", "jan", [("u", "e", 10)], [("e", "tea", "mint"), ("b", "jam", "mint")])
    month("mar", "feb", [("u", "f", 20)], [("f", "", "mint")])
    month("other", "jan", [("u", "f", 20)], [("f", "", "mint")])
    for go_on in (otg.update, otg.predict):
        for data in ("mar", otg.load("mar", partial=True)):
            with pytest.raises(otg.InputError, match=r"mar: .* Update with .* up to feb, or build"):
                go_on("run", data)
    february = otg.update("run", "feb")
    assert otg.predict(february, "feb").skipped_events == 2
    with pytest.raises(otg.InputError, match="jan: the run has learned this folder and later ones"):
        otg.update(february, "jan")
    with pytest.raises(otg.InputError, match="other: was built on jan, but the run has learned"):
        otg.update(february, "other")
    by_hand = otg.update(february, partial(rows=[("c", "tea")], width=0))
    assert "f" in set(otg.update(by_hand, "mar").predictions.node)


def test_a_month_with_nothing_new_keeps_the_run_and_the_chain(january, capsys):
    result = otg.update("run", month("feb", "jan"), out="same", progress=True, epochs=1)
    assert capsys.readouterr().err == "no new event, node or label: the run is kept unchanged\n"
    before, after = contents(january.folder), contents(result.folder)
    assert after.keys() == before.keys() and after["predictions.csv"] == before["predictions.csv"]
    assert (len(result.checkpoint.log), result.checkpoint.config) == (1, january.checkpoint.config)
    otg.update("same", month("mar", "feb", [("u", "c", 20)]), progress=True)
    said = capsys.readouterr().err
    assert said.startswith("task 2: ") and "epochs" not in said


@pytest.mark.parametrize(("text", "label"), [("mint", "tea"), ("plum", "jam")])
def test_text_that_comes_after_the_log_is_used(january, text, label):
    month("feb", "jan", items=[("x", "", text)])
    result = otg.update("run", "feb")
    for table in (otg.predict("run", "feb").table, result.predictions):
        assert table.set_index("node").predicted["x"] == label
    features = dict(
        zip(result.checkpoint.catalogue.ids, result.checkpoint.history.features, strict=True)
    )
    np.testing.assert_array_equal(features["x"], features["a" if text == "mint" else "c"])


def test_a_new_users_old_events_are_learned_once(january):
    month("feb", "jan", [("new", "a", 0), ("new", "c", 1)])
    assert otg.predict("run", "feb").skipped_events == 0
    february = otg.update("run", "feb")
    assert february.checkpoint.history.degree.sum() == january.checkpoint.history.degree.sum() + 2
    assert otg.predict(february, "feb").skipped_events == 1


def test_a_misfit_names_its_file(january):
    otg.save(partial(rows=[("n", "tea")], width=5), "narrow")
    with pytest.raises(otg.InputError, match=r"narrow.features\.npy: .* 5 features"):
        otg.predict("run", "narrow")
