"""Reading a table from delimited text or Parquet."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from otgnet_jax.data.writing import unguard
from otgnet_jax.errors import InputError
from otgnet_jax.tables.columns import TEXT, content, is_blank, text_array, to_arrow
from otgnet_jax.tables.files import open_bytes
from otgnet_jax.tables.limits import check_size
from otgnet_jax.tables.table import Table, column_key, match_columns

SEPARATORS = ",;\t|"
HEADER_LINES = 50
_BLOCK_BYTES = 1 << 22
_BLOCK_ROWS = 1 << 16


def read_table(
    path: str | Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    progress: bool = False,
) -> Table:
    """The named columns of a file, without its empty rows. Text cells stay text."""
    parts, count = [], 0
    for part in read_batches(Path(path), required, optional, progress=progress):
        parts.append(part)
        count += len(part)
        check_size(path, "rows", count)
    return Table.join(parts)


def read_batches(
    path: Path, required: Sequence[str], optional: Sequence[str] = (), *, progress: bool = False
) -> Iterator[Table]:
    """`read_table` a few megabytes at a time. There is always at least one part."""
    if path.suffix.lower() == ".parquet":
        yield _without_empty_rows(_read_parquet(path, required, optional))
        return
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path}: workbooks are not read. Save the sheet as CSV (UTF-8).")
    layout = _find_header(path, required, optional)
    done = layout.header_row
    if not layout.padded:
        for part in _regular_parts(path, layout, progress):
            if part is None:
                break
            done += len(part)
            yield _finished(part)
        else:
            if done > layout.header_row:
                return
    yield from map(_finished, _irregular_parts(path, layout, done, progress))


@dataclass(frozen=True)
class _Layout:
    separator: str
    header_row: int
    width: int
    positions: dict[str, int]
    padded: bool  # spaces follow the separators, so a quote may not open its cell


@contextmanager
def _open_text(path: Path, progress: bool = False) -> Iterator[TextIO]:
    with open_bytes(path, progress) as stream:
        try:
            yield io.TextIOWrapper(stream, encoding="utf-8-sig", newline="")
        except UnicodeDecodeError as error:
            near = error.object[max(error.start - 20, 0) : error.end + 20]
            raise InputError(
                f"{path}: the text is not UTF-8 near {near!r}. Save it as CSV (UTF-8)."
            ) from error


def _find_header(path: Path, required: Sequence[str], optional: Sequence[str]) -> _Layout:
    """The first line, under any separator, that names the most required columns."""
    with _open_text(path) as text:
        lines = [text.readline(csv.field_size_limit()) for _ in range(HEADER_LINES)]
    candidates = [
        (number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
        for number, line in enumerate(lines, 1)
        if line.strip()
        for separator in SEPARATORS
    ]
    if not candidates:
        raise InputError(f"{path}: the file is empty. It needs the header {','.join(required)}.")
    wanted = set(map(column_key, required))
    number, separator, header = max(
        candidates, key=lambda line: len(wanted.intersection(map(column_key, line[2])))
    )
    positions = match_columns(f"{path}, row {number}", header, required, optional)
    return _Layout(separator, number, len(header), positions, f"{separator} " in lines[number - 1])


def _regular_parts(path: Path, layout: _Layout, progress: bool) -> Iterator[Table | None]:
    """Arrow's fast parser. Yields None where it meets rows that need a closer look."""
    names = [str(position) for position in range(layout.width)]
    first = layout.header_row + 1
    with open_bytes(path, progress) as stream:
        try:
            for batch in pyarrow.csv.open_csv(
                stream,
                pyarrow.csv.ReadOptions(
                    skip_rows=layout.header_row, column_names=names, block_size=_BLOCK_BYTES
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=layout.separator, newlines_in_values=True, ignore_empty_lines=False
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT)),
            ):
                # Arrow lets an unclosed quote swallow the rows after it.
                cells = b"".join(map(content, batch.columns))
                if b"\n" in cells or b"\r" in cells or (b' "' in cells and _has_late_quote(batch)):
                    yield None
                columns = {name: batch[at] for name, at in layout.positions.items()}
                rows = np.arange(first, first + len(batch), dtype=np.int32)
                first += len(batch)
                yield Table(str(path), columns, rows, layout.separator)
        except pa.ArrowInvalid:
            yield None


def _has_late_quote(batch: pa.RecordBatch) -> bool:
    return any(pc.any(pc.match_substring_regex(c, '^ +"')).as_py() for c in batch.columns)


def _irregular_parts(path: Path, layout: _Layout, done: int, progress: bool) -> Iterator[Table]:
    """The rows after the first `done`, one by one: short ones are filled, broken ones named."""
    with _open_text(path, progress) as text:
        records = _records(path, text, layout, done)
        while True:
            block = list(islice(records, _BLOCK_ROWS))
            columns = {
                name: text_array(cells[at] if at < len(cells) else "" for _, cells in block)
                for name, at in layout.positions.items()
            }
            rows = np.array([row for row, _ in block], np.int32)
            yield Table(str(path), columns, rows, layout.separator)
            if len(block) < _BLOCK_ROWS:
                return


def _records(
    path: Path, text: TextIO, layout: _Layout, done: int
) -> Iterator[tuple[int, list[str]]]:
    lines = islice(text, layout.header_row, None)
    reader = csv.reader(lines, delimiter=layout.separator, skipinitialspace=True, strict=True)
    row = layout.header_row
    try:
        for row, cells in enumerate(reader, layout.header_row + 1):
            if len(cells) > layout.width and "".join(cells[layout.width :]).strip():
                raise InputError(
                    f"{path}, row {row}: there are {len(cells)} cells under a header of "
                    f"{layout.width}. Put quotes around a cell that holds {layout.separator!r}."
                )
            if row > done and cells != ["```"]:
                yield row, cells
    except csv.Error as error:
        raise InputError(
            f"{path}, row {row + 1}: a quote is misplaced or never closed, or a cell is too "
            f"long ({error})."
        ) from error


def _read_parquet(path: Path, required: Sequence[str], optional: Sequence[str]) -> Table:
    from pyarrow.parquet import ParquetFile

    with open_bytes(path) as stream:
        try:
            file = ParquetFile(stream)
            check_size(path, "rows", file.metadata.num_rows)
            header = file.schema_arrow.names
            positions = match_columns(str(path), header, required, optional)
            table = file.read([header[at] for at in set(positions.values())])
        except pa.ArrowException as error:
            raise InputError(f"{path}: is not a readable Parquet file: {error}") from error
    columns = {name: to_arrow(table[header[at]]) for name, at in positions.items()}
    return Table(str(path), columns, np.arange(1, len(table) + 1, dtype=np.int32))


def _finished(part: Table) -> Table:
    columns = {name: unguard(column) for name, column in part.columns.items()}
    return _without_empty_rows(replace(part, columns=columns))


def _without_empty_rows(table: Table) -> Table:
    empty = np.ones(len(table), bool)
    for name in table.columns:
        empty &= is_blank(table.text(name))
        if not empty.any():
            return table
    return table.take(np.flatnonzero(~empty))
