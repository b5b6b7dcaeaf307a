import csv
import gzip
import lzma
import subprocess
import sys
from datetime import datetime

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otgnet_jax.data.reading import read_table
from otgnet_jax.data.writing import write_table
from otgnet_jax.errors import InputError, InputWarning
from otgnet_jax.tables import limits
from otgnet_jax.tables.files import staged, zstd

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
    "Windows-1252": 'node,label\n007,"é, b"\nNA,\n'.encode("cp1252"),
    "UTF-16": "node\tlabel\r\n007\té, b\r\nNA\t\r\n".encode("utf-16"),
    "UTF-16, big end first": '\ufeffnode,label\n007,"é, b"\nNA,'.encode("utf-16-be"),
    "tabs and quotes": '"node"\t"label"\n"007"\t"é, b"\n"NA"\t""\n',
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
        ("node,label\na,é\n".encode() + "b,é\n".encode("cp1252"), "row 3: the text is not UTF-8"),
        (b"node,label\na,\x81\n", "not UTF-8, UTF-16 or Windows-1252"),
        ('node\tlabel\ttext\na\tx\t"Best\nb\ty\nc\tz\t28"\n', "row 2: a quote"),
    ],
)
def test_a_broken_table_is_named(tmp_path, data, message):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        read(tmp_path, data)


@pytest.mark.parametrize(("suffix", "codec"), [("gz", gzip), ("zst", zstd), ("xz", lzma)])
@pytest.mark.parametrize(
    ("kind", "header", "row"),
    [("csv", "node,label\n", "%d,x\n"), ("jsonl", "", '{"node":%d,"label":"x"}\n')],
)
def test_a_cut_archive_is_refused(tmp_path, suffix, codec, kind, header, row):
    packed = codec.compress((header + "".join(row % n for n in range(20_000))).encode())
    assert len(read(tmp_path, packed, f"table.{kind}.{suffix}")) == 20_000
    for size in (len(packed) // 2, len(packed) - 1):
        with pytest.raises(InputError, match="cannot be read"):
            read(tmp_path, packed[:size], f"table.{kind}.{suffix}")


@pytest.mark.parametrize("text", ["Ã©", "é", "5 €", "“x”", "日本", "ß“"])
def test_utf8_is_never_taken_for_another_encoding(tmp_path, text):
    assert read(tmp_path, f"node,label\na,{text}\n").strings("label").tolist() == [text]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (['"Best', "b", '28"'], None),
        (['"Best', "b", "c"], None),
        (['"Best" tea', '"', 'say "hi"'], None),
        (['"two\nlines"', '"a\ttab"', '"28"""'], ["two\nlines", "a\ttab", '28"']),
    ],
)
def test_a_quote_between_tabs_swallows_no_row(tmp_path, cells, expected):
    text = "node\tlabel\r\n" + "".join(f"{n}\t{cell}\r\n" for n, cell in enumerate(cells))
    assert read(tmp_path, text).strings("label").tolist() == (expected or cells)


def test_whole_numbers_have_one_name(tmp_path):
    names = {"1.0": "1", "-20.0": "-20", "0.0": "0", "007": "007", "07.0": "07.0", "1.10": "1.10"}
    names |= {"2.00": "2", "3E+00": "3", "1E+01": "10", "1.234000e+03": "1234", "1e5": "1e5"}
    table = read(tmp_path, "node,label\n" + "".join(f"{name},{name}\n" for name in names))
    assert table.ids("node").to_pylist() == table.text("label").to_pylist() == [*names.values()]
    for rounded in ("1.23457E+18", "1E+18", "1.23E+05", "1.234567890123456768e+18"):
        with pytest.raises(InputError, match=r"row 2: .* has lost digits"):
            read(tmp_path, f"node,label\n{rounded},x\n").ids("node")


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    day = datetime(2024, 1, 31, 18, 5)
    for row in ([], ["My nodes"], ["Node", "Label"], ["007", "é, b"], [], [7, None], ["NA", day]):
        book.active.append(row)
    book.create_sheet("notes").append(["x"])
    book.save(tmp_path / "table.xlsx")
    with pytest.warns(InputWarning, match="the sheet 'notes' is not used"):
        table = read_table(tmp_path / "table.xlsx", ["node", "label"])
    assert table.strings("node").tolist() == ["007", "7", "NA"]
    assert table.strings("label").tolist() == ["é, b", "", "2024-01-31 18:05:00"]
    assert table.rows.tolist() == [4, 6, 7]
    with pytest.raises(InputError, match="not a readable workbook"):
        read(tmp_path, "node,label\n", "text.xlsx")


@pytest.mark.parametrize("gap", ["", "\n"])
def test_json_lines(tmp_path, gap):
    big = 12345678901234567890123
    lines = ['{"Node": "007", "x": [1]}\n', f'{{"Node": {big}, "label": 1.0, "x": ""}}\n']
    table = read(tmp_path, gap.join([*lines, '{"label": null, "Node": 7}']), "table.jsonl")
    assert table.ids("node").to_pylist() == ["007", str(big), "7"]
    assert (table.text("label").to_pylist(), table.unused) == (["", "1", ""], ("x",))
    with pytest.raises(InputError, match="row 2: is not a whole JSON object"):
        read(tmp_path, lines[1] + '{"Node": 1,\n', "table.jsonl")
    with pytest.raises(InputError, match="no column named label"):
        read(tmp_path, lines[0], "table.jsonl")


def test_the_draft_of_a_killed_command_goes_when_it_is_repeated(tmp_path):
    code = (
        "import os, sys, pathlib; from otgnet_jax.tables.files import staged\n"
        "with staged(pathlib.Path(sys.argv[1])) as a, staged(pathlib.Path(sys.argv[2])) as b:\n"
        "    a.mkdir(); (a / 'ids').touch(); b.touch(); os._exit(9)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "a", tmp_path / "b"])
    assert len(list(tmp_path.glob(".*"))) == 2
    with staged(tmp_path / "a", overwrite=True) as running:
        running.touch()
        write_table(tmp_path / "a", {"node": ["x"]})
        assert running.exists()
    assert [draft.is_file() for draft in tmp_path.glob(".*")] == [True]  # that of b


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
