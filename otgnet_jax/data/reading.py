"""Reading a table from delimited text or Parquet."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from otgnet_jax.data.writing import unguard
from otgnet_jax.errors import InputError
from otgnet_jax.tables.columns import is_blank, to_arrow
from otgnet_jax.tables.delimited import read_delimited
from otgnet_jax.tables.files import open_bytes, read_text
from otgnet_jax.tables.limits import check_size
from otgnet_jax.tables.table import Table, match_columns


def read_table(
    path: str | Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    progress: bool = False,
) -> Table:
    """The named columns of a file, without its empty rows. Text cells stay text."""
    path = Path(path)
    if path.suffix.lower() == ".parquet":
        return _without_empty_rows(_read_parquet(path, required, optional))
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path}: workbooks are not read. Save the sheet as CSV (UTF-8).")
    table = read_delimited(str(path), read_text(path, progress), required, optional)
    columns = {name: unguard(column) for name, column in table.columns.items()}
    return _without_empty_rows(replace(table, columns=columns))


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


def _without_empty_rows(table: Table) -> Table:
    empty = np.ones(len(table), bool)
    for name in table.columns:
        empty &= is_blank(table.text(name))
        if not empty.any():
            return table
    return table.take(np.flatnonzero(~empty))
