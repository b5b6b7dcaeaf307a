"""Reading a table from delimited text, a workbook, JSON Lines or Parquet."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from otgnet_jax.data.writing import unguard
from otgnet_jax.errors import InputError
from otgnet_jax.tables.columns import is_blank, to_arrow
from otgnet_jax.tables.delimited import read_delimited
from otgnet_jax.tables.files import COMPRESSED, open_bytes, read_text, without_packing
from otgnet_jax.tables.json_lines import read_json_table
from otgnet_jax.tables.limits import check_size
from otgnet_jax.tables.table import Table, match_columns, unused_columns, warn_unused

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_JSON_LINES = (".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (
    *(
        text + packed
        for text in (".csv", ".tsv", ".txt", *_JSON_LINES)
        for packed in ("", *COMPRESSED)
    ),
    *(".parquet", *_WORKBOOKS),
)


def read_table(
    path: str | Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    progress: bool = False,
) -> Table:
    """The named columns of a file, without its empty rows. Text cells stay text."""
    path = Path(path)
    suffix = without_packing(path).suffix.lower()
    if suffix == ".parquet":
        return _without_empty_rows(_read_parquet(path, required, optional))
    if suffix in _JSON_LINES:
        return _without_empty_rows(read_json_table(path, required, optional, progress))
    text = _sheet_as_text(path) if suffix in _WORKBOOKS else read_text(path, progress)
    table = read_delimited(str(path), text, required, optional)
    columns = {name: unguard(column) for name, column in table.columns.items()}
    return _without_empty_rows(replace(table, columns=columns))


def _sheet_as_text(path: Path) -> bytes:
    """The first sheet that holds anything, as CSV with the same row numbers."""
    import pandas as pd
    from python_calamine import CalamineError

    with open_bytes(path) as stream:
        try:
            sheets = pd.read_excel(
                stream, None, header=None, dtype=str, na_filter=False, engine="calamine"
            )
        except CalamineError as error:
            raise InputError(f"{path}: is not a readable workbook: {error}") from error
    first, *others = [name for name, sheet in sheets.items() if sheet.size] or [next(iter(sheets))]
    warn_unused(path, "sheet", others, f"Only {first!r} is read.")
    return sheets[first].to_csv(header=False, index=False).encode() + b"\n"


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
    return Table(
        str(path),
        columns,
        np.arange(1, len(table) + 1, dtype=np.int32),
        unused=unused_columns(header, positions),
    )


def _without_empty_rows(table: Table) -> Table:
    empty = np.ones(len(table), bool)
    for name in table.columns:
        empty &= is_blank(table.text(name))
        if not empty.any():
            return table
    return table.take(np.flatnonzero(~empty))
