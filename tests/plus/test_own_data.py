"""`otgnet-plus` on a log that names no tasks and no split."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import otgnet_jax as otg
from tests.plus.shop import CLASSES, PLUS, checked, learn, shop

SOME = np.random.default_rng(0).random(300) < 0.3


@pytest.mark.parametrize(("count", "least"), [(2, 0.5), (3, 0.6), (10, 0.85)])
def test_few_labels_a_class(count, least, tmp_path):
    tables = []
    for seed in range(5):
        log, items = shop(seed, telling=0.9)
        shown = items.groupby("label").cumcount() < count
        tables.append(checked(learn(tmp_path / str(seed), log, items, shown), items))
    table = pd.concat(tables)
    assert table.right.mean() > least
    assert -0.15 < table.confidence.mean() - table.right.mean() < 0.05  # erring towards caution


@pytest.mark.parametrize("only", [{"telling": 1, "loyal": 0}, {"telling": 0, "loyal": 0.95}])
def test_learns_from_text_alone_and_from_users_alone(only, tmp_path):
    log, items = shop(**only)  # an eighth of the telling words are in no labelled text
    assert checked(learn(tmp_path / "data", log, items, SOME), items).right.mean() > 0.85


def test_learns_classes_that_come_in_bursts_unless_tasks_are_named(tmp_path):
    log, items = shop(telling=0, loyal=0)
    log["time"] += pd.to_timedelta(items.label[log.item].map(CLASSES.index).to_numpy() * 40, "D")
    log["user"] = pd.factorize(log.item)[0]
    log = pd.concat([log, log[:1].assign(item=log.item[1])])  # one link, and no other hint
    assert checked(learn(tmp_path / "data", log, items, SOME), items).right.mean() > 0.9
    named = otg.run(tmp_path / "data", PLUS.with_settings(classes_per_task=3))
    assert checked(named, items).right.mean() < 0.5


def test_every_label_teaches_but_none_scores_itself(tmp_path):
    """Only an item's twin, which shares its text, tells its class."""
    log, items = shop(size=600, loyal=0)
    items["text"] = [f"w{n // 2}" for n in range(600)]
    items["label"] = np.repeat(items.label.to_numpy()[::2], 2)
    shown = (np.arange(600) % 2 == 0) | (np.arange(600) < 200)
    result = learn(tmp_path / "data", log, items, shown)
    assert checked(result, items).right.mean() > 0.97  # 80% of the labels would give 0.87
    held = result.predictions.query("split != 'unlabelled' and node >= '2026-01/200'")
    assert np.mean(held.predicted.to_numpy() == items.label[held.node].to_numpy()) < 0.55


def test_unknown_beats_doubt(tmp_path):
    log, items = shop(classes=(*CLASSES, "toys"))
    table = checked(learn(tmp_path / "data", log, items, SOME & (items.label != "toys")), items)
    new = items.label[table.index] == "toys"
    assert roc_auc_score(new, table.unknown) > max(roc_auc_score(new, -table.confidence), 0.9)


def test_rows_in_another_order_change_no_bit(tmp_path):
    log, items = shop()
    one = learn(tmp_path / "one", log, items, SOME).predictions
    other = learn(tmp_path / "other", log[::-1], items[::-1], SOME[::-1]).predictions
    pd.testing.assert_frame_equal(one, other, check_exact=True)


def test_confidence_falls_where_only_the_newest_items_mislead(tmp_path):
    (log, items), (later, more) = shop(size=1800, telling=1), shop(telling=1, month="2026-02")
    more["label"] = more.label.mask(np.arange(300) % 2 == 0, np.roll(more.label, 1))
    log, items = pd.concat([log, later]), pd.concat([items, more])
    table = checked(learn(tmp_path / "data", log, items, np.arange(2100) % 3 == 0), items)
    newest = table[table.index.isin(more.index)]
    assert newest.right.mean() < 0.75 and newest.confidence.mean() < newest.right.mean() + 0.1
