import bz2
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from data_utils import reddit, taobao
from data_utils.words import text_encoder
from otgnet_jax.data.build.text import WordVectors
from otgnet_jax.data.load import load
from otgnet_jax.errors import InputError
from otgnet_jax.tables import json_lines
from otgnet_jax.tables.columns import text_array
from otgnet_jax.tables.files import zstd

JULY, AUGUST = 1_246_406_400, 1_249_084_800


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


@pytest.fixture
def glove(tmp_path):
    (tmp_path / "glove.txt").write_text("up 1 0\ndown 0 1\n")
    return tmp_path / "glove.txt"


def comments(*rows):
    keys = ("author", "link_id", "subreddit", "created_utc", "body")
    return lines(dict(zip(keys, row, strict=True)) for row in rows)


@pytest.mark.parametrize("suffix", [".bz2", ".zst"])
def test_reddit(tmp_path, glove, labels, monkeypatch, suffix):
    monkeypatch.setattr(json_lines, "_BLOCK_BYTES", 300)
    july = comments(
        *[("ann", f"big{n}", "pics", JULY, "") for n in range(5)],
        *[("ann", f"bad{n}", "nsfw", JULY, "") for n in range(4)],
        ("ann", "a", "tea", JULY + 1, "up"),
        ("ann", "b", "tea", str(JULY + 2), "down down"),
        ("bob", "a", "tea", JULY + 3, "Down \ud83d"),
        ("[deleted]", "a", "tea", JULY + 4, "up"),
        ("[deleted]", "b", "tea", JULY + 5, "up"),
        ("bob", "b", "tea", JULY + 6, "down"),  # tea has had its ends by now
        ("cy", "b", "tea", AUGUST - 1, "down"),
    )
    august = comments(
        *[("ann", f"more{n}", "pics", AUGUST, "") for n in range(5)],
        ("cy", "a", "tea", AUGUST, "up"),
        ("cy", "c", "art", AUGUST + 1, "up"),
        ("bob", "c", "art", AUGUST + 2, "up"),  # too long after bob's others
    )
    if suffix == ".zst":
        packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    else:
        packer = bz2.BZ2Compressor()
    dumps = [tmp_path / f"RC_2009-07{suffix}", tmp_path / "RC_2009-08"]
    dumps[0].write_bytes(packer.compress(july) + packer.flush())
    dumps[1].write_bytes(august + b"\n")
    small = {"classes_per_task": 1, "skip_largest": 1, "most_ends": 2}
    recipe = replace(reddit.RECIPE, bounds=reddit.RECIPE.bounds[:3], **small)
    graph = reddit.read_reddit(dumps, WordVectors(glove), recipe)
    assert labels(graph) == {"b": "tea", "a": "tea", "c": "art"}
    assert (graph.src.tolist(), graph.dst.tolist()) == ([0, 2], [1, 0])
    assert (graph.time // 10**9).tolist() == [JULY + 2, AUGUST + 1]
    assert graph.features.tolist() == [[0, 1], [0.5, 0.5], [1, 0]]
    assert graph.class_task.tolist() == [1, 0]


def test_a_damaged_line_is_named(tmp_path):
    (tmp_path / "dump").write_bytes(lines([{"body": "a"}] * 2) + b'{"body": "cu')
    with pytest.raises(InputError, match="dump, row 3: is not a whole JSON object"):
        list(json_lines.read_json_lines(tmp_path / "dump", ["body"]))


def test_yelp_from_the_command_line(tmp_path, glove):
    shops = [(year, kind) for year in range(2015, 2020) for kind in "abc"]
    businesses = [{"business_id": f"{y}{k}", "categories": f"{k}{y}, Food"} for y, k in shops]
    businesses.append({"business_id": "none", "categories": None})
    visits = [(f"{y}{k}", f"{y}-03-0{1 + 'abc'.index(k)}") for y, k in reversed(shops)]
    visits += [("none", "2015-03-04"), ("2015a", "2014-03-01")]
    (tmp_path / "business.json").write_bytes(lines(businesses))
    (tmp_path / "review.json").write_bytes(
        lines(
            {"user_id": "u", "business_id": shop, "date": f"{day} 18:05:00", "text": "up down"}
            for shop, day in visits
        )
    )
    command = [sys.executable, "-m", "data_utils", "yelp", "--glove", glove, "--out"]
    command += [tmp_path / name for name in ("out", "business.json", "review.json")]
    for status in (0, 2):  # the second time, the folder is taken
        done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
        assert done.returncode == status, done.stderr
    graph = load(tmp_path / "out")
    assert (len(graph.node_ids), len(graph.src)) == (15, 15)
    assert graph.class_task.tolist() == [0, 1, 2, 3, 4] * 3
    assert (graph.features == 0.5).all()


def test_taobao(tmp_path, labels):
    clicks = [(1, 10, 7), (2, 10, 7), (3, 20, 8), (4, 30, 9), (5, 10, 11)]
    (tmp_path / "clicks.csv").write_text(
        "user_id,item_id,leaf_cate_id,reach_time\n"
        + "".join(f"u,{item},{leaf},201812{day:02}000000\n" for item, leaf, day in clicks)
    )
    (tmp_path / "emb.csv").write_text(f"item_id,emb\n4,{' '.join(['-1.5e0'] * 128)}\n99,1\n")
    recipe = replace(taobao.RECIPE, classes_per_task=1)
    graph = taobao.read_taobao(tmp_path / "clicks.csv", tmp_path / "emb.csv", recipe)
    assert labels(graph) == {"4": "30", "3": "20", "5": "10"}
    assert graph.class_task.tolist() == [2, 0, 1]  # the third period chose first
    assert np.array_equal(graph.features, np.outer([-1.5, 0, 0], np.ones(128)))
    with pytest.raises(InputError, match="has 1 classes to choose from, and needs 30"):
        taobao.read_taobao(tmp_path / "clicks.csv", tmp_path / "emb.csv")


def test_words_are_cut_as_the_authors_cut_them(tmp_path):
    known = {"don't": [1, 0], "us": [0, 2], "(see": [4, 4], "don": [9, 9], "go": [0, 1]}
    (glove := tmp_path / "glove.txt").write_text(
        "".join(f"{w} {a} {b}\n" for w, (a, b) in known.items())
    )
    texts = ["Don't GO!", "(see: U.S.)", "go  go\ngo go?", ""]
    expected = [[0.5, 0.5], [2, 3], [0, 0.25], [0, 0]]
    assert text_encoder(glove)(text_array(texts)).tolist() == expected
