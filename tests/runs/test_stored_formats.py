"""Checkpoints that released versions wrote must open in every later one.

Never rewrite a folder under `fixtures`; add one for a new format. `format-1` is a run on the first
two tasks of the small synthetic graph. `format-1-shop` holds a made-up log and item table, their
two months' built folders, and two runs on January.
"""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import otgnet_jax as otg
from otgnet_jax.runs import checkpoint
from tests import small

FIXTURES = Path(__file__).parent / "fixtures"
SHOP = FIXTURES / "format-1-shop"


@pytest.mark.parametrize("folder", [FIXTURES / "format-1", SHOP / "otgnet"])
def test_a_stored_run_opens_whole(folder):
    result = otg.Result(checkpoint.load(folder), {})
    for name, table in (("predictions", result.predictions), ("triads", result.triads)):
        text = dict.fromkeys(("node", "s", "p", "q"), str)
        stored = pd.read_csv(folder / f"{name}.csv", dtype=text, keep_default_na=False)
        pd.testing.assert_frame_equal(table, stored, check_dtype=False, atol=1e-2)
    stored = json.loads((folder / "result.json").read_text())
    assert result.class_incremental[:3] == tuple(stored["class_incremental"].values())[:3]
    assert sum(result.class_incremental.counts[-1]) == sum(map(sum, stored["confusion"]))


def test_a_stored_run_goes_on():
    folder = FIXTURES / "format-1"
    later = otg.TemporalGraph.from_arrays(
        ["a"], ["b"], [10**9], ["new", None], [[1.0] * 8] * 2, node_ids=["a", "b"], partial=True
    )
    assert "b" in set(otg.predict(folder, later).table.node)
    assert otg.update(folder, later, epochs=1).hidden.classes[-1] == "new"


def test_names_that_format_1_held_as_floats_match_later_data(tmp_path):
    with np.load(FIXTURES / "format-1" / "checkpoint.npz") as stored:
        members = dict(stored)
    manifest = json.loads(members["manifest"].tobytes())
    ids = manifest["ids"]
    manifest["ids"] = [f"{node}.0" for node in ids]
    manifest["class_names"][:3] = ["1.0", "1", "2.0"]
    members["manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    np.savez(tmp_path / "checkpoint.npz", **members)
    catalogue = checkpoint.load(tmp_path).catalogue
    assert (catalogue.ids.tolist(), catalogue.class_names[:3]) == (ids, ("1.0", "1", "2"))


def test_the_remembered_events_are_true_ones():
    stored, graph = checkpoint.load(SHOP / "otgnet"), otg.load(SHOP / "january")

    def pairs(ids, src, dst, time):
        return Counter(zip(map(frozenset, zip(ids[src], ids[dst], strict=True)), time, strict=True))

    found = pairs(stored.catalogue.ids, *stored.history.facts.events)
    assert found <= pairs(graph.node_ids, graph.src, graph.dst, graph.time)
    assert found.total() >= (stored.history.latest.nodes >= 0).sum() / 2
    np.testing.assert_allclose(stored.history.facts.features, graph.features, atol=1e-6)


@pytest.mark.parametrize("method", ["otgnet", "otgnet-plus"])
def test_stored_folders_and_runs_go_on_together(method, tmp_path):
    items = pd.read_csv(SHOP / "items.csv", keep_default_na=False)
    truth = pd.Series([*["tea", "jam"] * 15, *["tea", "jam", "toys"] * 10], items.item)

    def accuracy(table):
        return np.mean(table.predicted.to_numpy() == truth[table.node].to_numpy())

    assert accuracy(otg.predict(SHOP / method, SHOP / "january").table) > 0.8
    february = otg.update(SHOP / method, SHOP / "february", out=tmp_path / "run")
    assert accuracy(february.predictions) > 0.7
    if method == "otgnet":  # the rest is the same for every method, and would compile again
        return

    # The whole log and item table, given once more, bring back what format 1 never held.
    otg.build(SHOP / "log.csv", items, tmp_path / "again", previous=SHOP / "february")
    for name in ("history.parquet", "known_items.parquet"):
        assert b"-fan-" not in (tmp_path / "again" / name).read_bytes()
    again = otg.update(february.folder, tmp_path / "again")
    facts = again.checkpoint.history.facts
    assert accuracy(again.predictions) > 0.7
    assert sorted(facts.texts) == sorted(items.text)
    assert len(facts.touches.time) == len(pd.read_csv(SHOP / "log.csv").drop_duplicates())


def test_a_stopped_run_of_format_1_resumes_with_the_tasks_it_had(tmp_path):
    folder = shutil.copytree(FIXTURES / "format-1", tmp_path / "run")
    (folder / "result.json").rename(folder / "curves.jsonl")
    with pytest.raises(otg.InputError, match="--resume"):
        otg.predict(folder, small.graph())
    config = small.CONFIG.with_settings(classes_per_task=None)
    result = otg.run(small.graph(), config, out=folder, resume=True)
    assert result.checkpoint.catalogue.class_task.tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert len(result.checkpoint.history.facts.events.time) == len(small.graph().time)
