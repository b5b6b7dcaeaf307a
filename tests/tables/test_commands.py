import json
import statistics
import tomllib
from pathlib import Path

import pandas as pd
import pytest

from experiments.tables.command import tables
from experiments.tables.options import sort_words
from experiments.tune import tune
from otgnet_jax import InputError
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


def test_methods_may_follow_each_other_without_commas():
    assert sort_words(["demo", "otgnet-random"], ["otgnet"]) == (
        ["demo"],
        ["otgnet", "otgnet-random"],
    )
