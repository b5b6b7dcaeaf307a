import csv
import gzip

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otgnet_jax.data.reading import read_table
from otgnet_jax.data.writing import write_table
from otgnet_jax.errors import InputError
from otgnet_jax.tables import limits

SAVED_AS = {
    "clean": 'node,label\n007,"é, b"\nNA,\n',
    "byte-order mark, CRLF": '\ufeffnode,label\r\n007,"é, b"\r\nNA,\r\n',
    "old Mac, no final line end": 'node,label\r007,"é, b"\rNA,',
    "semicolons, sep line": "sep=;\nnode;label\n007;é, b\nNA;\n",
    "tabs, header case": "NODE \tLabel\n007\té, b\nNA\t\n",
    "bars, column order": "label|note|node\né, b|x|007\n|y|NA\n",
    "title": 'My nodes, by label\n\n"node","label"\n"007","é, b"\n"NA",""\n',
    "empty rows": 'node,label\n\n007,"é, b"\n   \n,\nNA,\n,,,\n\n',
    "spaces": 'node, label\n007, "é, b"\nNA, \n',
    "spaces in the rows only": 'node,label\n007, "é, b"\n NA ,\n',
    "short row, trailing separator": 'node,label\n007,"é, b",\nNA\n',
    "decomposed accent": 'node,label\n007,"e\u0301, b"\nNA,\n',
    "no-break spaces": 'node,label\n007\u00a0,"é,\u00a0b"\nNA,\n',
}


def read(tmp_path, data, name="table.csv"):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_table(tmp_path / name, ["node", "label"])


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    table = read(tmp_path, SAVED_AS[form])
    assert table.strings("node").tolist() == ["007", "NA"]
    assert table.strings("label").tolist() == ["é, b", ""]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "the file is empty"),
        ("a,x\nb,y\n", "row 1: there is no column named node or label"),
        ("title\nnode,class\n", "row 2: there is no column named label"),
        ("node,label,Label\n", "two columns are named label"),
        ("node,label\n\na,x,y\n", "row 3: there are 3 cells"),
        ('node,label\na,x\nb,"y\nc,z\n', "row 3: a quote is misplaced or never closed"),
        ('node,label,note\na,x,"oops\nc,z,\n', "row 2: a quote"),
        ('node,label\na,"x\ny"\nb,"oops\nc,"z"\n', "row 3: a quote"),
        ("node,label\na,é\n".encode("cp1252"), "not UTF-8"),
        ("node,label\na,x\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_broken_table_is_named(tmp_path, data, message):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        read(tmp_path, data)


def test_a_cut_archive_is_refused(tmp_path):
    packed = gzip.compress(("node,label\n" + "".join(f"{n},x\n" for n in range(50_000))).encode())
    assert len(read(tmp_path, packed, "table.csv.gz")) == 50_000
    with pytest.raises(InputError, match="cannot be read"):
        read(tmp_path, packed[:-5000], "table.csv.gz")


def test_rows_keep_their_numbers_among_uneven_ones(tmp_path):
    lines = {50: "", 200: "200", 210: '210,"two\nlines"', 220: ""}
    body = "".join(lines.get(row, f"{row},x") + "\n" for row in range(4, 300))
    table = read(tmp_path, "title\n\nnode,label\n" + body)
    expected = [row for row in range(4, 300) if row not in (50, 220)]
    assert table.rows.tolist() == list(map(int, table.strings("node"))) == expected


def test_too_many_rows_are_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(limits.LIMITS, "rows", 2)
    with pytest.raises(InputError, match="past the limit of 2"):
        read(tmp_path, "node,label\na,x\nb,x\nc,x\n")


def test_formulas_are_written_as_text_and_all_else_as_it_is(tmp_path):
    plain = ["a-1", "007", "-5", "-1.5e3", "it's", "'quoted'", "a;=b"]
    risky = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "'=1"]
    write_table(tmp_path / "t.csv", {"node": plain + risky, "score": np.full(12, -0.5)})
    with (tmp_path / "t.csv").open(newline="") as file:
        cells, scores = zip(*list(csv.reader(file))[1:], strict=True)
    assert list(cells) == plain + [f"'{text}" for text in risky]
    assert set(scores) == {"-0.5"}


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.text("'=+-@\",;|\t\r\n 1.aé`", min_size=1).map(str.strip).filter(bool)))
def test_any_text_comes_back_exactly(tmp_path_factory, texts):
    path = tmp_path_factory.mktemp("round") / "t.csv"
    write_table(path, {"node": texts, "label": np.array(texts, object)})
    table = read_table(path, ["node", "label"])
    assert table.strings("node").tolist() == table.strings("label").tolist() == texts


def test_a_table_is_not_overwritten_unless_asked(tmp_path):
    path = tmp_path / "t.csv"
    write_table(path, {"a": np.array([0.1, np.nan], np.float32), "b": [None, "x"]})
    with pytest.raises(InputError, match="already exists"):
        write_table(path, {"a": [1]})
    assert path.read_text() == "a,b\n0.1,\n,x\n"
    write_table(path, {"a": [1]}, overwrite=True)
    assert path.read_text() == "a\n1\n"
    assert list(tmp_path.iterdir()) == [path]
