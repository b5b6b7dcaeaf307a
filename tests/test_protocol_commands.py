import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import otgnet_jax as otg
from otgnet_jax import registry
from otgnet_jax.cli import app
from otgnet_jax.data.folder import save
from otgnet_jax.data.graph import TEST
from otgnet_jax.methods.learner import Learned, Learner, Logits, Method
from otgnet_jax.runs.catalogue import schedule_for


def call(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


def read(path):
    return pd.read_csv(path, dtype={"node": str, "src": str, "dst": str}, keep_default_na=False)


class Counting(Learner):
    def learn(self, memory, task, record):
        return Learned({}, {})

    def score(self, memory, history, nodes):
        return Logits(history.label_counts[nodes].astype(np.float32), history.features[nodes])


def count_from_files(folder):
    """`Counting` again, knowing only what was exported."""
    edges, nodes, classes = (read(folder / f"{name}.csv") for name in ("edges", "nodes", "classes"))
    known = nodes[nodes.split == "train"].set_index("node").label
    ends = pd.concat([edges, edges.rename(columns={"src": "dst", "dst": "src"})], ignore_index=True)
    ends["label"] = ends.dst.map(known)
    rows = []
    for task in range(1, nodes.period.max() + 1):
        counts = ends[ends.period <= task].groupby(["src", "label"]).size().to_dict()
        for node in nodes[(nodes.split == "test") & (nodes.period <= task)].node:
            for label in classes[classes.task <= task].label:
                rows.append((task, node, label, counts.get((node, label), 0)))
    return pd.DataFrame(rows, columns=["task", "node", "label", "score"])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("protocol")
    graph = otg.synthesize(nodes=360, events=1500, homophily=0.4, late_share=0.3, labelled=0.8)
    save(graph, folder / "data")
    call("export", folder / "data", "--out", folder / "export")
    return folder / "data"


@pytest.fixture(scope="module")
def predictions(data):
    return count_from_files(data.parent / "export")


def score(data, table, folder, *words):
    table.to_csv(folder / "mine.csv", index=False)
    call("score", data, folder / "mine.csv", "--out", folder / "scored", *words)
    return json.loads((folder / "scored/result.json").read_text())


@pytest.mark.parametrize("best_only", [False, True])
def test_an_outside_method_scores_as_it_does_inside(
    data, predictions, tmp_path, monkeypatch, best_only
):
    monkeypatch.setitem(registry.METHODS, "counting", Method(None, None, learner=Counting))
    inside = otg.run(otg.load(data), otg.Config(method="counting")).to_dict()
    if best_only:
        group = predictions.label.map(
            read(data.parent / "export/classes.csv").set_index("label").task
        )
        predictions = predictions.loc[predictions.groupby(["task", "node", group]).score.idxmax()]
    outside = score(data, predictions.sample(frac=1, random_state=0), tmp_path, "--seed", 2)
    assert 20 < inside["class_incremental"]["ap"] < inside["task_incremental"]["ap"] < 100
    for key in ("class_incremental", "task_incremental", "data_hash", "classes", "confusion"):
        assert outside[key] == inside[key]
    assert (outside["method"], outside["seed"]) == ("mine", 2)


def test_no_exported_byte_depends_on_a_test_label(data, tmp_path):
    graph = otg.load(data)
    split = schedule_for(graph, otg.Config()).split
    changed = np.where(split == TEST, (graph.labels + 4) % len(graph.class_names), graph.labels)
    save(replace(graph, split=split, labels=changed), tmp_path / "data")
    call("export", tmp_path / "data", "--out", tmp_path / "export")
    files = sorted((data.parent / "export").iterdir())
    assert len(files) == 4
    for file in files:
        assert file.read_bytes() == (tmp_path / "export" / file.name).read_bytes()


def test_training_events_have_no_held_out_end(data):
    edges, nodes = (read(data.parent / f"export/{name}.csv") for name in ("edges", "nodes"))
    held_out = nodes[nodes.split.isin(["val", "test"])].node
    assert (edges.training == ~(edges.src.isin(held_out) | edges.dst.isin(held_out))).all()


def first_row(**cells):
    return lambda table: pd.concat([table[:1].assign(**cells), table[1:]])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (first_row(node="nobody"), "row 2: node 'nobody' is not a node"),
        (first_row(label="other"), "row 2: label 'other' is not a class"),
        (first_row(task=0), "row 2: task '0' is not a whole number from 1 to 3"),
        (first_row(score="nan"), "row 2: score 'nan' is not a finite number"),
        (lambda t: first_row(label=t.label.iloc[-1])(t), "row 2: label .* appears only after"),
        (lambda t: first_row(node=t.node.iloc[-1])(t), "row 2: node .* appears only after"),
        (lambda t: pd.concat([t[:1], t]), "row 3: node .* already has a score"),
        (lambda t: t[t.node != t.node[0]], "task 1 has no row for 1 of the"),
        (lambda t: t[t.task < 3], "task 3 has no row for"),
        (lambda t: t[:-3], "after task 3, node .* no score for any class of task 3"),
        (lambda t: t.drop(columns="score"), "no column named score"),
        (lambda t: t[:0], "no rows"),
    ],
)
def test_bad_predictions_are_named(data, predictions, tmp_path, damage, message):
    with pytest.raises(otg.InputError, match=f"mine.csv.*{message}"):
        score(data, damage(predictions), tmp_path)
    assert not (tmp_path / "scored").exists()


def test_scores_the_first_tasks_only(data, predictions, tmp_path):
    result = score(data, predictions[predictions.task == 1], tmp_path, "--tasks", 1)
    assert len(result["class_incremental"]["matrix"]) == 1


def test_nothing_is_overwritten(data):
    for words in (["export", data], ["score", data, "mine.csv"]):
        with pytest.raises(otg.InputError, match="already exists"):
            call(*words, "--out", data)


def test_inspect_counts_a_graph_worked_by_hand(tmp_path):
    edges = "a,b,1 a,c,2 b,c,3 x,y,10 x,z,11 z,a,12 u,a,13"
    nodes = "a,old b,old c,old x,new y,new z,new u, alone,"
    (tmp_path / "edges.csv").write_text("\n".join(["src,dst,time", *edges.split()]))
    (tmp_path / "nodes.csv").write_text("\n".join(["node,label", *nodes.split()]))
    lines = [
        " ".join(line.split())
        for line in call("inspect", tmp_path, "--classes-per-task", 1).splitlines()
    ]
    assert {
        "nodes 8: 6 train, 0 val, 0 test, 2 unlabelled",
        "nodes with no event 1",
        "triads 1 closed, 1 open",
        "cross-class share 16.7% of events between labelled nodes",
        "2 10 13 4 4 1 33.3%",
        "old 1 3 0 0 1 0",
        "new 2 3 0 0 0 1",
    } <= set(lines)


def test_inspect_shows_a_later_month(tmp_path):
    log = pd.DataFrame({"user": "u", "item": list("abcd"), "time": [1, 2, 30, 40]})
    items = pd.DataFrame({"item": list("abcd"), "label": ["x", "y", "z", ""]})
    otg.build(log[:2], items[:2], tmp_path / "jan")
    otg.build(log[2:], items, tmp_path / "feb", previous=tmp_path / "jan")
    shown = call("inspect", tmp_path / "feb")
    assert {
        "built on jan",
        "nodes with a row 2: 1 labelled",
        "earlier nodes 2 more, in events only",
        "events 5, timed by numbers",
        "time range 30 to 40",
        "z 1",
    } <= {" ".join(line.split()) for line in shown.splitlines()}
    otg.build(log[:0], items, tmp_path / "empty", previous=tmp_path / "feb")
    assert "- to -" in call("inspect", tmp_path / "empty")
    (tmp_path / "feb/recipe.json").unlink()
    assert call("inspect", tmp_path / "feb", "--partial") in shown


def test_a_lopsided_default_cut_gets_a_hint(tmp_path, capsys):
    edges = ["a,b,0", *(f"x,y,{time}" for time in range(1, 10))]
    (tmp_path / "edges.csv").write_text("\n".join(["src,dst,time", *edges]))
    (tmp_path / "nodes.csv").write_text("node,label\na,old\nb,old\nx,new\ny,new")
    hint = "task 2 of 2 gets 90% of the events"
    assert hint in call("inspect", tmp_path, "--classes-per-task", 1)
    assert "hint" not in call("inspect", tmp_path, "--classes-per-task", 1, "--periods", 1)
    assert "hint" not in call("inspect", tmp_path)
    config = otg.Config(method="ridge", ridge_features=8, classes_per_task=1)
    otg.run(tmp_path, config, progress=True)
    assert hint in capsys.readouterr().err
