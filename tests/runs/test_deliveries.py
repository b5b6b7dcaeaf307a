"""The same facts give the same answer, however they arrive."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pyarrow import parquet

import otgnet_jax as otg
from otgnet_jax.errors import InputWarning
from otgnet_jax.graph import static
from otgnet_jax.graph.history import open_task
from otgnet_jax.methods.learner import Learned, Learner, Logits, Method
from otgnet_jax.registry import METHODS
from otgnet_jax.runs import checkpoint
from otgnet_jax.runs.continuation import continue_with

PLUS = otg.Config(method="otgnet-plus")
READER = otg.Config(method="reader", neighbours=3)
WORDS = {"tea": ["sencha", "oolong"], "jam": ["plum", "cherry"], "toys": ["kite", "marble"]}
SIZE = 90


class Reader(Learner):
    """Stands for a network: it goes on from its memory, but costs nothing."""

    reads_edges = True

    def learn(self, *_):
        return Learned({}, {})

    def advance(self, memory, *_):
        return memory

    def score(self, memory, history, nodes):
        return Logits(history.label_counts[nodes].astype(float), history.features[nodes])


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(METHODS, "reader", Method(None, None, learner=Reader))


def shop(rng):
    truth, ids = rng.choice(list(WORDS), SIZE), np.array([f"i{n}" for n in rng.permutation(SIZE)])
    common = ["red", "large", "new", "fine"]
    texts = [" ".join(rng.choice(WORDS[name] + common, 2)) for name in truth]
    items = pd.DataFrame({"item": ids, "label": truth, "text": texts})
    items.loc[rng.random(SIZE) < 0.4, "label"] = ""
    at = rng.integers(SIZE, size=4 * SIZE)
    taste = np.where(rng.random(len(at)) < 0.7, truth[at], rng.choice(list(WORDS), len(at)))
    users = [f"{name}-fan-{rng.integers(8)}" for name in taste]
    times = rng.integers(100, size=len(at))  # so few that many coincide
    return pd.DataFrame({"user": users, "item": ids[at], "time": times}), items


def deliveries(rng, log, items, count, chained):
    """Rows in any delivery, some twice; wrong labels and texts before the right ones."""
    due = {name: rng.integers(count, size=SIZE) for name in ("label", "text")}
    first = rng.integers(count, size=len(log))
    unlabelled = items.item[items.label == ""].iloc[0]
    for number in range(count):
        table = items.copy()
        for name, wrong in (("label", [*WORDS, "typo"]), ("text", ["coming soon"])):
            early = np.where(items[name] == "", "", rng.choice(wrong, SIZE))
            usual = np.where(number < due[name], early, items[name])
            table[name] = np.where((number == due[name]) | (rng.random(SIZE) < 0.5), usual, "")
        rows, options = log[(first == number) | (rng.random(len(log)) < 0.2)], {}
        if chained and number == 0:  # a robot, a hoax and a stray label, all removed at the end
            table.loc[table.item == unlabelled, "label"] = "tea"
            table.loc[SIZE, ["item", "label", "text"]] = "hoax", "jam", "plum plum"
            extra = [log[:12].assign(user="robot"), log[:12].assign(item="hoax")]
            rows = pd.concat([rows, *extra])
        if chained and number == count - 1:
            options = {"remove_users": "robot", "remove_items": "hoax", "remove_labels": unlabelled}
        yield rows.sample(frac=1, random_state=0), table.sample(frac=1, random_state=0), options


def deliver(seed, config):
    """The run before the last delivery and after it, and one run on the whole."""
    rng = np.random.default_rng(seed)
    (log, items), chained = shop(rng), seed % 3 > 0
    if seed % 4 == 1:
        items["split"] = rng.choice(["train", "train", "test", ""], SIZE)
    settings = {"links": int(rng.integers(1, 4)), "window": [None, 30][seed % 2], "text_width": 16}
    runs, folder = [], None
    for number, (rows, table, options) in enumerate(
        deliveries(rng, log, items, 2 + seed % 4, chained)
    ):
        previous, folder = folder if chained else None, f"data{number}"
        otg.build(rows, table, folder, previous=previous, **settings, **options)
        out = f"run{number}"
        runs.append(
            otg.update(runs[-1].folder, folder, out=out)
            if runs
            else otg.run(folder, config, out=out)
        )
    otg.build(log, items, "whole", **settings)
    return otg.predict(runs[-2], folder), runs[-1], otg.run("whole", config)


def by_name(result):
    catalogue, facts = result.checkpoint.catalogue, result.checkpoint.history.facts
    ids, (src, dst, time), (user, item, when) = catalogue.ids, facts.events, facts.touches
    labels = np.array([*catalogue.class_names, ""])[catalogue.truth]
    nodes = zip(ids, facts.keys, labels, facts.texts, map(bytes, facts.features), strict=True)
    return (
        {node for node in nodes if node[0]},
        Counter(zip(ids[src], ids[dst], time, strict=True)),
        Counter(zip(user, ids[item], when, strict=True)),
    )


@pytest.mark.parametrize("seed", range(6))
def test_plus_predicts_from_the_facts_alone(seed):
    predicted, result, whole = deliver(seed, PLUS)
    assert by_name(result) == by_name(whole)
    expected, *found = (
        table.query("split == 'unlabelled'").set_index("node").sort_index()
        for table in (whole.predictions, result.predictions, predicted.table)
    )
    for table in found:
        pd.testing.assert_frame_equal(table, expected, atol=1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_all_that_a_network_reads_is_up_to_date(seed):
    predicted, result, whole = deliver(seed, READER)
    assert by_name(result) == by_name(whole)
    assert {*predicted.table.node, *result.predictions.node} <= {*whole.checkpoint.catalogue.ids}
    history = checkpoint.load(result.folder).history
    period = result.checkpoint.catalogue.period(history.facts, len(history.facts.events.time))
    counts, degree = np.zeros_like(history.label_counts), np.zeros_like(history.degree)
    times = [[] for _ in degree]
    for node, other, time in zip(*history.facts.events.ends(), strict=True):
        times[node].append(time)
        degree[node] += not (history.held_out[node] or history.held_out[other])
        counts[node, history.label[other]] += history.label[other] >= 0
    np.testing.assert_equal((history.label_counts, history.degree), (counts, degree))
    for node, slot in zip(*np.nonzero(history.latest.nodes >= 0), strict=True):
        src, dst, time = history.facts.events.take(history.latest.events[node, slot] - 1)
        assert {src, dst} == {node, history.latest.nodes[node, slot]}
        assert time == history.latest.times[node, slot] == sorted(times[node])[-1 - slot]
    assert (history.latest.nodes >= 0).sum(axis=1).tolist() == [min(len(t), 3) for t in times]
    pairs = static.with_period({"all": np.array([-1])}, open_task(1, history, period, 3))["all"]
    assert len(pairs) == len({frozenset(ends[:2]) for ends in by_name(whole)[1]})
    np.testing.assert_allclose(history.feature_scale, whole.checkpoint.history.feature_scale, 0.1)


def test_late_labels_are_scored_and_edited_nodes_are_learned_again():
    log, items = shop(np.random.default_rng(0))
    otg.build(log, items.assign(label=items.label.where(items.index < 9, "")), "1")
    run = otg.run("1", READER)
    edited = items.query("label != ''").item.iloc[0]
    otg.build(
        log[:0], items.assign(text=items.text.mask(items.item == edited, "new")), "2", previous="1"
    )
    later = continue_with(run.checkpoint, otg.load("2", partial=True), learning=True)
    task = open_task(1, run.checkpoint.history, later.period, 3)
    late = set(items[9:].query("label != ''").item)
    hidden = set(later.catalogue.ids[later.period.held_out])
    assert 0.1 < len(hidden) / len(late) < 0.3
    assert set(later.catalogue.ids[task.fresh]) == late - hidden | {edited}


@pytest.mark.parametrize("config", [PLUS, READER], ids=lambda config: config.method)
def test_no_file_holds_a_user_id_or_what_was_removed(config, tmp_path):
    log, items = shop(np.random.default_rng(0))
    items.loc[SIZE], log.loc[0, "item"] = ("secret-item", "tea", "secret words"), "secret-item"
    otg.build(log, items, "old/data")
    otg.run("old/data", config, out="old/run")
    otg.build(log, items, "data", previous="old/data", remove_items=["secret-item"])
    otg.update("old/run", "data", out="run")
    assert otg.build(log, items, "overlap", previous="data").new_items == 0
    for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        content = (
            str(parquet.read_table(path).to_pydict()).encode()
            if path.suffix == ".parquet"
            else path.read_bytes()
        )
        assert b"-fan-" not in content
        assert b"secret" not in content or "old" in path.relative_to(tmp_path).parts
    with pytest.raises(otg.InputError, match="--remove-user 'nobody': neither"):
        otg.build(log, items, "typo", previous="data", remove_users=["nobody"])


@pytest.mark.parametrize("guest", ["", " ", None, "NA", "null", "Guest", "-1", "0"])
def test_guests_link_nothing(guest):
    items = pd.DataFrame({"item": range(30), "label": ["tea", "jam"] * 15})
    log = pd.DataFrame({"user": ["Nan"] * 3 + [guest] * 27, "item": range(30), "time": range(30)})
    log.to_csv("log.csv", index=False)
    if guest == "0":
        with pytest.warns(InputWarning, match="has 27 rows, far more .* add --guest '0'"):
            otg.build("log.csv", items, "unnamed")
    named = {"guests": [0]} if guest == "0" else {}
    for name, rows in (("file", "log.csv"), ("frame", log)):
        assert otg.build(rows, items, name, links=1, **named).events == 2
    assert otg.build(log.assign(time=log.time + 50)[3:], items, "2", previous="file").events == 0


@pytest.mark.parametrize(("first", "later"), [(1, 1000), (1000, 1), (10**3, 10**9)])
def test_a_unit_of_time_that_changes_between_months_is_refused(first, later):
    log, items = shop(np.random.default_rng(0))
    months = [log.assign(time=(log.time + 1_700_000_000) * unit) for unit in (first, later)]
    months[0].loc[0, "time"] = 0  # unknown
    otg.build(months[0], items, "1")
    otg.build(months[0], items, "again", previous="1")
    with pytest.raises(otg.InputError, match=r"events, row 0: time .* another unit"):
        otg.build(months[1], items, "2", previous="1")
    otg.build(months[1], items, "alone")
    with pytest.raises(otg.InputError, match=r"edges.csv: the row from .* one unit"):
        otg.update(otg.run("1", READER), "alone")


def test_edge_features_outlast_updates_and_checkpoints():
    def graph(times, **options):
        ends = np.array(times) % 4, (np.array(times) + 1) % 4
        made = otg.TemporalGraph.from_arrays(*ends, times, list("abab"), **options)
        return replace(made, edge_features=np.c_[made.time, made.time].astype(np.float32))

    otg.run(graph([2, 4, 6]), READER, out="1")
    otg.update("1", graph([1, 4, 5, 9], partial=True), out="2")
    history = checkpoint.load(otg.update("2", graph([3], partial=True), out="3").folder).history
    assert sorted(history.facts.events.time) == [1, 2, 3, 4, 5, 6, 9]
    found = history.edge_features[history.latest.events] * history.edge_scale + history.edge_mean
    present = history.latest.nodes >= 0
    np.testing.assert_allclose(found[present, 0], history.latest.times[present], 1e-5)
    with pytest.raises(otg.InputError, match="with 0 features an event, but the run had 2"):
        otg.predict("3", replace(graph([11]), edge_features=None))


def test_events_edited_by_hand_count_as_they_stand():
    log, items = shop(np.random.default_rng(0))
    otg.build(log, items, "1")
    otg.build(log[:0], items, "2", previous="1")
    with Path("2/edges.csv").open("a") as file:
        file.write("i1,i2,500\n")
    with pytest.warns(InputWarning, match="edges.csv: was edited"):
        result = otg.update(otg.run("1", READER), "2")
    assert result.checkpoint.history.facts.events.time[-1] == 500


def test_a_run_cut_by_time_ends_with_the_same_predictions():
    log, items = shop(np.random.default_rng(0))
    otg.build(log, items, "data")
    whole, cut = (otg.run("data", PLUS.with_settings(periods=cuts)) for cuts in (None, "3,5,50"))
    assert len(cut.checkpoint.log) > 2 and not cut.checkpoint.history.facts.features.size
    tables = (each.predictions.set_index("node").sort_index() for each in (whole, cut))
    pd.testing.assert_frame_equal(*tables, atol=1e-3)
    with pytest.raises(otg.InputError, match="comes without the texts"):
        otg.predict(whole, replace(otg.load("data"), texts=None, log=None))


@pytest.mark.parametrize("tasks", [None, [0] * 4])
def test_scales_follow_the_features_unless_the_data_names_tasks(tasks):
    def graph(ids, prices):
        ends = ids[:2], ids[2:], [1, 2]
        return otg.TemporalGraph.from_arrays(*ends, list("abab"), prices, node_ids=ids, tasks=tasks)

    first = otg.run(graph([0, 1, 2, 3], [5, 15, 5, 15]), READER)
    history = otg.update(first, graph([4, 5, 6, 7], [500, 1500, 500, 1500])).checkpoint.history
    assert np.ptp(history.features[4:]) == pytest.approx(0 if tasks else 1.6, abs=0.1)


def test_a_saved_graph_keeps_its_texts_its_log_and_its_place_in_the_chain():
    log, items = shop(np.random.default_rng(0))
    otg.build(log[:200], items[:60], "1", window=30)
    otg.build(log, items, "2", previous="1", remove_users=log.user[0])
    for name in "12":
        otg.save(graph := otg.load(name, partial=name == "2"), f"copy{name}")
        assert otg.load(f"copy{name}", partial=name == "2").fingerprint() == graph.fingerprint()
    built, copied = (otg.update(otg.run(f"{each}1", PLUS), f"{each}2") for each in ("", "copy"))
    assert by_name(built) == by_name(copied)
    pd.testing.assert_frame_equal(built.predictions, copied.predictions)
    otg.save(bare := replace(otg.load("1"), log=None, build=None), "bare")
    assert otg.load("bare").fingerprint() == bare.fingerprint()
    assert bare.fingerprint() != replace(bare, texts=bare.texts[::-1]).fingerprint()


@pytest.mark.parametrize(("given", "kept"), [([0, 1, 3], [0, 1, 3]), ([0, 0, 3], [1, 1, 3])])
def test_a_feature_can_be_corrected_to_zero(given, kept):
    def graph(ids, features, weight):
        options = {"node_ids": ids, "edge_features": [weight]}
        return otg.TemporalGraph.from_arrays([0], [1], [1], ["a"] * len(ids), features, **options)

    later = otg.update(otg.run(graph([0, 1], [1, 1], 5), READER), graph([0, 1, 2], given, 0))
    facts = later.checkpoint.history.facts
    assert (facts.features[:, 0].tolist(), facts.edge_features.tolist()) == (kept, [[0]])


def test_a_run_stopped_before_its_first_checkpoint_points_to_resume(monkeypatch):
    monkeypatch.setattr(Reader, "learn", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        otg.run("demo", READER, out="run")
    with pytest.raises(otg.InputError, match=r"has not finished.* --resume"):
        otg.predict("run", "demo")


def test_user_ids_that_a_spreadsheet_rounded_are_not_one_person():
    log, items = shop(np.random.default_rng(0))
    with pytest.raises(otg.InputError, match=r"row 0: user '1.23457E\+18' .* lost digits"):
        otg.build(log.assign(user="1.23457E+18"), items, "data")
