"""Delimited text, parsed by Arrow."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from otgnet_jax.errors import InputError
from otgnet_jax.tables.columns import TEXT, matches, to_arrow
from otgnet_jax.tables.table import Table, column_key, match_columns, unused_columns

SEPARATORS = ",;\t|"
HEADER_LINES = 50
_LINE = r"(?:[^\r\n]*+(?:\r\n?+|\n))"
_QUOTED = r'"(?:[^"]++|"")*+"'


def read_delimited(
    source: str, text: bytes, required: Sequence[str], optional: Sequence[str]
) -> Table:
    """`text` is UTF-8 and ends with a line end. Every cell stays text."""
    header_row, separator, header = _find_header(source, text, required)
    positions = match_columns(f"{source}, row {header_row}", header, required, optional)
    # Many programs write tabs between cells and quote nothing. Then every line is a whole row.
    plain = separator == "\t" and b'"' in text and _has_whole_lines(text, header_row, len(header))
    if (
        not plain and f'{separator} "'.encode() in text
    ):  # to Arrow, a quote after a space opens no cell
        text = re.sub(rf"([{separator}\r\n]) *({_QUOTED})".encode(), rb"\1\2", text)
    uneven: list[pyarrow.csv.InvalidRow] = []

    def parse(lines: bytes, skip: int, handler: Callable[..., str] | None = None) -> pa.Table:
        names = [str(position) for position in range(len(header))]
        return pyarrow.csv.read_csv(
            pa.BufferReader(lines),
            # Only on one thread does Arrow know the number of an uneven row.
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=1 << 24, skip_rows=skip, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                quote_char=False if plain else '"',
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=handler,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, TEXT),
                include_columns=[names[at] for at in set(positions.values())],
            ),
        )

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        uneven.append(row)
        return "skip"

    try:
        cells = parse(text, header_row, set_aside)
    except pa.ArrowInvalid as error:
        _refuse_stray_quote(source, text, separator, header_row)
        raise InputError(f"{source}: cannot be read as a table: {error}") from error
    rows = np.arange(len(cells) + len(uneven), dtype=np.int32) + header_row + 1
    if not plain and b'"' in text and (uneven or header_row + len(rows) != _count_lines(text)):
        _refuse_stray_quote(source, text, separator, header_row)
    if uneven:
        evened = parse("".join(_even(source, row, separator) for row in uneven).encode(), 0)
        moved = np.isin(rows, [row.number for row in uneven])
        cells = pa.concat_tables([cells, evened]).take(moved.argsort(kind="stable").argsort())
    columns = {name: to_arrow(cells[str(at)]) for name, at in positions.items()}
    if plain:
        columns = {name: _unquoted(column) for name, column in columns.items()}
    return Table(source, columns, rows, separator, unused_columns(header, positions))


def _find_header(source: str, text: bytes, required: Sequence[str]) -> tuple[int, str, list[str]]:
    """The first line, under any separator, that names the most required columns."""
    lines = islice(io.TextIOWrapper(io.BytesIO(text), "utf-8", newline=""), HEADER_LINES)
    starts = [line[: csv.field_size_limit()] for line in lines]
    candidates = [
        (number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
        for number, line in enumerate(starts, 1)
        if line.strip()
        for separator in SEPARATORS
    ]
    if not candidates:
        raise InputError(f"{source}: the file is empty. It needs the header {','.join(required)}.")
    wanted = set(map(column_key, required))
    return max(candidates, key=lambda line: len(wanted.intersection(map(column_key, line[2]))))


def _has_whole_lines(text: bytes, header_row: int, width: int) -> bool:
    line = rf"(?:[^\t\r\n]*+(?:\t[^\t\r\n]*+){{{width - 1}}}| *)[\r\n]"
    return width > 1 and bool(re.fullmatch(rf"{_LINE}{{{header_row}}}(?:{line})*+".encode(), text))


def _unquoted(cells: pa.Array) -> pa.Array:
    """Only a cell that is quoted from end to end loses its quotes."""
    inner = pc.utf8_slice_codeunits(pc.utf8_trim_whitespace(cells), 1, -1)
    quoted = matches(cells, r'^ *"([^"]|"")*" *$')
    return pc.if_else(quoted, pc.replace_substring(inner, '""', '"'), cells)


def _even(source: str, row: pyarrow.csv.InvalidRow, separator: str) -> str:
    """A short row is filled, and a long one loses its empty cells."""
    extra = row.actual_columns - row.expected_columns
    line, *rest = row.text.rsplit(separator, max(extra, 0))
    if any(cell.strip() not in ("", '""') for cell in rest):
        raise InputError(
            f"{source}, row {row.number}: there are {row.actual_columns} cells under a header of "
            f"{row.expected_columns}. Put quotes around a cell that holds {separator!r}."
        )
    return line + separator * -extra + "\n"


def _refuse_stray_quote(source: str, text: bytes, separator: str, header_row: int) -> None:
    """Arrow would let it swallow the rows after it."""
    ends = rf"{separator}\r\n"
    # Between tabs, a quoted cell with a line break and a tab in it has swallowed a row.
    quoted = r'"(?:(?:[^"\t]++|"")*+"|(?:[^"\r\n]++|"")*+")' if separator == "\t" else _QUOTED
    cell = rf'(?:{quoted} *|(?!")[^{ends}]*+)[{ends}]'
    sound = re.match(rf"{_LINE}{{{header_row}}}(?:{cell})*+".encode(), text)
    if sound and sound.end() < len(text):
        before = re.sub(rf"([{ends}]){_QUOTED}".encode(), rb"\1.", sound[0])
        row = _count_lines(before) + 1
        raise InputError(f"{source}, row {row}: a quote is misplaced or never closed.")


def _count_lines(text: bytes) -> int:
    return text.count(b"\n") + (text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else 0)
