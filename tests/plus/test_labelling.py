"""`explain`, `audit` and `suggest`."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from typer.testing import CliRunner

import otgnet_jax as otg
from otgnet_jax.cli import app
from tests.plus.shop import CLASSES, checked, learn, shop, words

LOG, ITEMS = shop()
SOME = np.arange(300) % 3 == 0


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    return learn(folder / "data", LOG, ITEMS, SOME, out=folder / "run")


@pytest.mark.parametrize("split", ["unlabelled", "test"])
def test_the_evidence_adds_up_to_the_prediction(result, split):
    at = result.predictions.query("split == @split").confidence.idxmin()
    row, found = result.predictions.loc[at], otg.explain(result, result.predictions.node[at])
    second, first = np.sort(result.hidden.probabilities[at])[-2:]
    assert (found.predicted, round(found.confidence, 4)) == (row.predicted, round(first, 4))
    assert found.evidence.sum() == pytest.approx(np.log(first / second), abs=1e-3)
    assert {"text", "users"} <= set(found.evidence.index) and row.node not in set(found.nodes.node)


def test_the_nodes_that_weigh_most_match_whole_runs_without_their_labels(result, tmp_path):
    weights, losses = [], []
    for node in checked(result, ITEMS).nsmallest(3, "confidence").index:
        found = otg.explain(result, node, count=3)
        for other, weight in zip(found.nodes.node, found.nodes.weight, strict=True):
            refit = learn(tmp_path / str(len(losses)), LOG, ITEMS, SOME & (ITEMS.index != other))
            odds = pd.DataFrame(refit.hidden.probabilities, refit.predictions.node).loc[node]
            first, second = map(refit.hidden.classes.index, (found.predicted, found.runner_up))
            weights.append(weight)
            losses.append(found.evidence.sum() - np.log(odds[first] / odds[second]))
    assert np.corrcoef(weights, losses)[0, 1] > 0.8


@pytest.mark.parametrize("method", ["otgnet-plus", "ridge"])
def test_audit_puts_flipped_labels_first(method, tmp_path):
    flipped = ITEMS.index[::20]
    wrong = ITEMS.label.map(dict(zip(CLASSES, np.roll(CLASSES, 1), strict=True)))
    items = ITEMS.assign(label=ITEMS.label.mask(ITEMS.index.isin(flipped), wrong))
    table = otg.audit(
        learn(tmp_path / "data", LOG, items, ITEMS.label != "", otg.Config(method=method))
    )
    top = table[: len(flipped)].set_index("node")
    assert len(table) == 300 and top.index.isin(flipped).mean() > 0.7
    assert (top.suggested == ITEMS.label[top.index]).mean() > 0.7


def test_suggest_groups_new_classes_and_invents_none(result, tmp_path):
    picks = otg.suggest(result, 1000)
    assert set(picks.node) == set(ITEMS.index[~SOME]) and (picks.group == "").all()
    log, items = shop(classes=(*CLASSES, "toys", "hats"), size=900, telling=0.9, loyal=0.9)
    rng = np.random.default_rng(0)
    items["text"] += [" " + " ".join(rng.choice(words(name, 12), 2)) for name in items.label]
    shown = (np.arange(900) % 3 == 0) & items.label.isin(CLASSES)
    picks = otg.suggest(learn(tmp_path / "data", log, items, shown), 60).query("group != ''")
    assert len(picks) > 30 and adjusted_rand_score(items.label[picks.node], picks.group) > 0.7


def test_commands(result, tmp_path):
    def call(*words):
        return CliRunner().invoke(app, [str(word) for word in words])

    for name, header in (("audit", "node,label,suggested,score"), ("suggest", "node,group")):
        assert call(name, result.folder, "--out", out := tmp_path / f"{name}.csv").exit_code == 0
        assert out.read_text().splitlines()[0] == header and len(pd.read_csv(out)) == 100
        assert isinstance(call(name, result.folder, "--out", out).exception, otg.InputError)
    assert ITEMS.text.iloc[1] in call("explain", result.folder, ITEMS.index[1]).output
    assert "no node 'nobody'" in str(call("explain", result.folder, "nobody").exception)


def test_a_month_without_labels_is_no_new_class_though_its_users_are_new(tmp_path):
    (log, items), (later, more) = (
        shop(telling=1, loyal=0, month=m) for m in ("2026-01", "2026-02")
    )
    log, items = pd.concat([log, later.assign(user=later.user + "b")]), pd.concat([items, more])
    result = learn(tmp_path / "data", log, items, np.arange(600) < 150)
    assert (result.predictions.unknown > 0.5).mean() < 0.05
    assert (otg.suggest(result, 100).group == "").all()
