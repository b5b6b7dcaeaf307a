"""Embeddings, feature columns and a language model as sources of features."""

import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import otgnet_jax as otg
from otgnet_jax.errors import InputWarning

LOG = pd.DataFrame({"user": "u", "item": list("abcd"), "time": range(4)})
ITEMS = pd.DataFrame({"item": list("abcd"), "label": ["x", "y", "x", ""]})
IDS, VECTORS = list("dcba"), np.arange(12, dtype=np.float32).reshape(4, 3) / 8 + 1
WIDE = pd.DataFrame(VECTORS).assign(item=IDS)
LISTS = pd.DataFrame({"item": IDS, "embedding": VECTORS.tolist()})
RIDGE = otg.Config(method="ridge", ridge_features=8)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def features(folder, ids="abcd"):
    graph = otg.load(folder, partial=True)
    return graph.features[[list(graph.node_ids).index(node) for node in ids]]


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("wide.csv", WIDE.to_csv),
        ("wide.parquet", WIDE.rename(columns=str).to_parquet),
        ("lists.csv", LISTS.to_csv),
        ("arrays.csv", LISTS.assign(embedding=list(VECTORS)).to_csv),
        ("lists.parquet", LISTS.to_parquet),
        ("lists.jsonl", lambda name: LISTS.to_json(name, orient="records", lines=True)),
        ("both.npz", lambda name: np.savez(name, vectors=VECTORS, names=IDS)),
        (WIDE.set_index("item"), len),
    ],
)
def test_embeddings_go_to_their_items(name, save):
    save(name)
    otg.build(LOG, ITEMS, "data", features=name)
    np.testing.assert_array_equal(features("data", IDS), VECTORS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": WIDE.assign(item=list("pqrs"))}, "all 4 of its ids, such as 'p'"),
        ({"features": WIDE.assign(item=list("abca"))}, "row 3: item 'a' is listed twice"),
        ({"features": WIDE.assign(name="tea")}, "row 0: name 'tea' is not a number"),
        ({"features": LISTS.assign(embedding=[[1], [1], [1, 2], [1]])}, "row 2: .* 2 numbers"),
        ({"features": LISTS.assign(embedding=[[1], [1], [None], [1]])}, "row 2 .* not a finite"),
        ({"features": ITEMS[["item"]]}, "needs rows with numbers"),
        ({"features": WIDE.assign(Label=1)}, "column label, which cannot be a feature"),
        ({"features": "plain.npy"}, "has no ids"),
        ({"features": "absent.npz"}, "needs two arrays"),
        ({"feature_columns": "Label"}, "its own feature"),
        ({"feature_columns": "price"}, "no column named price"),
        ({"feature_columns": "n", "items": ITEMS.assign(n=[1, 2, "XL", 3])}, "row 2: .*n:category"),
        ({"feature_columns": "n", "items": ITEMS.assign(n="")}, "n is empty"),
        ({"encoder": "model", "text_width": 8}, "Give one"),
    ],
)
def test_bad_features_are_refused(options, message):
    with pytest.raises(otg.InputError, match=message):
        otg.build(LOG, out="data", **{"items": ITEMS} | options)


def test_columns_of_numbers_and_of_categories():
    items = ITEMS.assign(year=[2001, "NA", 2003, 2011], shop=["Ann's", "Bo", "ann's", ""])
    items = items.assign(code=["007", "7", "8", "9"], floor=[1, 2, 1, 2])
    built = otg.build(
        LOG, items, "data", feature_columns=["year", "shop", "code", "floor:category"]
    )
    assert built.feature_recipe == "category code; category floor; category shop; number year"
    code, floor, shop, year = np.split(features("data"), [64, 128, 192], axis=1)
    assert year.tolist() == [[2001, 1], [2003, 0], [2003, 1], [2011, 1]]
    for block, alike in ((code, [0, 1, 2, 3]), (floor, [0, 1, 0, 1]), (shop, [0, 1, 0, 2])):
        assert pd.factorize(pd.Series(map(bytes, block)))[0].tolist() == alike
    assert not shop[3].any()


def test_every_source_can_come_late_or_be_corrected():
    items = ITEMS.assign(text=list("pqrs"), price=[1, 5, None, 9], shop=list("mnmo"))
    options = {"feature_columns": ["price", "shop"], "text_width": 4}
    otg.build(LOG, items, "whole", features=WIDE, **options)
    with pytest.warns(InputWarning, match="lacks 1 items, such as 'a'"):
        early = items[:3].assign(price=[7, 5, None], shop=["", "m", "m"])
        otg.build(LOG[:3], early, "1", features=WIDE[1:3].replace(1.5, 0), **options)
    with pytest.raises(otg.InputError, match="give their embeddings"):
        otg.build(LOG, items, "2", previous="1")
    with pytest.raises(otg.InputError, match="no column named price"):
        otg.build(LOG, items.drop(columns="price"), "2", previous="1", features=WIDE)
    with pytest.raises(otg.InputError, match=r"has 2 features an item, but .* had 3"):
        otg.build(LOG, items, "2", previous="1", features=WIDE.drop(columns=0))
    otg.build(LOG, items, "2", previous="1", features=WIDE)
    otg.build(LOG, ITEMS.assign(label=list("xyyx")), "3", previous="2")
    result = otg.update(otg.update(otg.run("1", RIDGE), "2"), "3")
    facts, ids = result.checkpoint.history.facts, result.checkpoint.catalogue.ids
    np.testing.assert_array_equal(facts.features, features("whole", ids))
    np.testing.assert_array_equal(facts.own_features, facts.features[:, 4:])


def test_a_model_is_inherited_and_reads_each_text_once(monkeypatch):
    heard, loaded = [], []

    class Model:
        def __init__(self, name, **_):
            loaded.append(name)
            self.shift = len(name)

        def encode(self, texts, **_):
            if isinstance(texts, str):
                return np.array([self.shift, 1], np.float32)
            heard.extend(texts)
            return np.array([[len(text), self.shift] for text in texts], np.float32)

    monkeypatch.setitem(
        sys.modules, "sentence_transformers", SimpleNamespace(SentenceTransformer=Model)
    )
    otg.build(LOG, ITEMS.assign(text=["tea", "tea", "plum", ""]), "1", encoder="maker/small")
    assert features("1")[:, 0].tolist() == [3, 3, 4, 0]
    items = ITEMS.assign(text=["tea", "green tea", "plum", "jam"])
    otg.build(LOG, items, "2", previous="1")
    otg.build(LOG, items.assign(label="y"), "3", previous="2")
    assert (heard, loaded) == (["tea", "plum", "green tea", "jam"], ["maker/small"] * 2)
    assert features("3", "acd")[:, 0].tolist() == [3, 4, 3]
    assert otg.run("1", RIDGE).checkpoint.history.facts.own_features.shape == (4, 2)
    with pytest.raises(otg.InputError, match=r"is not the previous build's \(model small"):
        otg.build(LOG, items, "4", previous="3", encoder="somebody/small")
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(otg.InputError, match="needs the `encoder` extra"):
        otg.build(LOG, items, "4", encoder="maker/small")
