import json
import statistics
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import otgnet_jax as otg
from experiments.paper import paper
from experiments.tables.command import tables
from experiments.tables.options import sort_words
from experiments.tune import tune
from otgnet_jax import InputError, registry
from otgnet_jax.cli.protocol_commands import export, score

pytestmark = pytest.mark.usefixtures("in_process")
COMMAND = "data --plugin plugin.py --out out"


def results(method):
    files = sorted(Path("out/runs/data", method).glob("*/result.json"))
    return [json.loads(file.read_text()) for file in files]


def score_guesses(call, words):
    call(export, "data --out export")
    nodes, classes = (pd.read_csv(f"export/{name}.csv") for name in ("nodes", "classes"))
    pairs = nodes[["node", "period"]].merge(classes, how="cross")
    rows = [
        pairs[(pairs.period <= task) & (pairs.task <= task)].assign(task=task) for task in (1, 2)
    ]
    pd.concat(rows).assign(score=0).to_csv("guess.csv")
    call(score, f"data guess.csv --out theirs/0 {words}")


def test_a_table_holds_our_runs_and_outside_ones(call):
    score_guesses(call, "--seconds 7")
    Path("out").mkdir()
    for name in (".experiments", "table3.md"):
        Path("out", name).touch()
    printed = call(tables, f"{COMMAND} --methods mine --outside theirs").stdout
    mine, guess = pd.read_csv("out/table2.csv").itertuples()
    aps = [result["class_incremental"]["ap"] for result in results("mine")]
    assert len(set(aps)) == 3
    assert mine.class_incremental_ap == pytest.approx(statistics.mean(aps))
    assert mine.class_incremental_ap_std == pytest.approx(statistics.stdev(aps))
    assert (guess.method, guess.seconds, guess.seeds) == ("guess", 7, 1)
    assert guess.task_incremental_ap == pytest.approx(100 / 3)
    assert "with one head over all classes" in printed
    assert Path("out/table2.png").read_bytes().startswith(b"\x89PNG")
    assert Path("out/table2.pdf").read_bytes().startswith(b"%PDF")
    assert not Path("out/table3.md").exists()


@pytest.mark.parametrize(
    ("scored", "table", "message"),
    [
        ("--per-task-heads", "data", "has one head per task, and this table's rows have one head"),
        ("--method otgnet", "data", "the name 'otgnet' is taken"),
        ("", "data --split-seed 1", "another split"),
        ("--tasks 1", "data", "other tasks"),
        ("", "demo", "other data"),
    ],
)
def test_an_outside_result_must_match_the_table(call, scored, table, message):
    score_guesses(call, scored)
    with pytest.raises(InputError, match=message):
        call(tables, f"{table} --out out --outside theirs")


def test_a_sweep_has_a_row_per_value(call):
    call(tables, f"{COMMAND} --methods mine --seeds 1 --sweep M=2,10 --sweep learning-rate=0.003,1")
    assert list(pd.read_csv("out/sweep-triads.csv").triads) == [2, 10]
    assert sorted(result["config"]["triads"] for result in results("mine")) == [2, 10, 10, 10]
    good, bad = pd.read_csv("out/sweep-learning_rate.csv").class_incremental_ap
    assert good > bad + 20
    assert Path("out/sweep-triads.png").exists()


def test_tuning_chooses_on_validation_nodes_and_the_tables_reuse_it(call):
    call(tune, f"{COMMAND} --methods mine,other")
    best = {"learning_rate": 0.003}
    assert tomllib.loads(Path("out/tuned.toml").read_text()) == {"mine": best, "other": best}
    validation = {r["validation"]["class_incremental"]["ap"] for r in results("mine")}
    assert sorted(pd.read_csv("out/tuning.csv").iloc[0, 1:4]) == pytest.approx(sorted(validation))
    again = call(tables, f"{COMMAND} --methods mine,other --seeds 1 --tuned out/tuned.toml")
    assert "2 of 2 runs are finished" in again.stderr


def test_a_tie_keeps_the_methods_own_settings(call):
    call(tune, f"{COMMAND} --methods mine --rates 1 --grid gamma=5,200,400")
    assert tomllib.loads(Path("out/tuned.toml").read_text())["mine"]["gamma"] == 200


def test_seeds_may_draw_splits_and_differ_by_row(call):
    words = "--methods mine,other --seeds 1 --seeds-for data:mine=2 --new-splits --split-seed 5"
    printed = call(tables, f"{COMMAND} {words}").stdout
    assert [(r["seed"], r["config"]["split_seed"]) for r in results("mine")] == [(0, 5), (1, 6)]
    assert list(pd.read_csv("out/table2.csv").seeds) == [2, 1]
    assert "each with its own split" in printed and "| data Seeds |" in printed


def test_the_caption_names_what_is_not_the_presets_and_what_is_over_budget(call):
    Path("tuned.toml").write_text("[mine]\nbuffer_nodes = 61")
    words = "--methods mine,ridge,other --seeds 1 --preset yelp --epochs 2 --tuned tuned.toml"
    printed = call(tables, f"{COMMAND} {words} --set noise=1").stdout
    assert "except: epochs = 2; buffer_nodes = 61 for mine; noise = 1." in printed
    assert all(f"| {name} |" in printed for name in ("mine†", "other", "Ridge†"))


def test_a_plugins_setting_is_swept_and_tuned_and_ignored_axes_are_skipped(call):
    call(tables, f"{COMMAND} --methods mine --seeds 1 --sweep noise=0,50")
    quiet, loud = pd.read_csv("out/sweep-noise.csv").class_incremental_ap
    assert quiet > loud + 20
    call(tune, f"{COMMAND} --methods mine,ridge --rates 1,100 --grid noise=0.1,50")
    chosen = tomllib.loads(Path("out/tuned.toml").read_text())
    assert (chosen["mine"]["noise"], chosen["ridge"], len(results("ridge"))) == (0.1, {}, 1)


def test_one_command_for_the_authors_files(call, monkeypatch):
    graph = otg.load("data")
    Path("theirs").mkdir()
    ends = {"u": graph.src + 1, "i": graph.dst + 1, "ts": graph.time}
    ends |= {"label_u": graph.labels[graph.src], "label_i": graph.labels[graph.dst]}
    for name in ("reddit", "yelp"):
        pd.DataFrame(ends).to_csv(f"theirs/{name}.csv", index=False)
        np.save(f"theirs/{name}_node.npy", np.vstack([graph.features[:1], graph.features]))
    stand_in = registry.METHODS["ridge"]  # which compiles nothing
    registry.METHODS.update(dict.fromkeys(("otgnet", "tgn-bic"), stand_in))
    words = "theirs --out out --methods otgnet,tgn-bic --seeds 1 --set ridge_features=8"
    with pytest.warns(otg.InputWarning, match="has no taobao.csv"):
        estimated = call(paper, f"{words} --estimate")
        assert "Yelp: 2 runs are left, about" in estimated.stderr and not estimated.stdout
        printed = call(paper, words).stdout
    assert "| Method | Reddit AP | Reddit AF | Reddit, published AP |" in printed
    assert "| 83.78 ± 1.06 |" in printed
    rates = {
        json.loads(f.read_text())["config"]["learning_rate"]
        for f in Path("out").rglob("result.json")
    }
    assert rates == {1e-4, 5e-3}


def test_methods_may_follow_each_other_without_commas():
    assert sort_words(["demo", "otgnet-random"], ["otgnet"]) == (
        ["demo"],
        ["otgnet", "otgnet-random"],
    )
