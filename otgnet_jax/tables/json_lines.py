"""Streaming a few text fields out of a large, possibly compressed JSON-lines file."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from otgnet_jax.errors import InputError
from otgnet_jax.tables.columns import TEXT, is_blank, text_array, to_arrow
from otgnet_jax.tables.files import open_bytes
from otgnet_jax.tables.limits import check_size
from otgnet_jax.tables.table import Table, column_key, match_columns, unused_columns

_BLOCK_BYTES = 1 << 24
_SAMPLE_LINES = 1000


def read_json_lines(
    path: Path, fields: Sequence[str], numeric: Sequence[str] = (), progress: bool = True
) -> Iterator[Table]:
    """One table per block, with every cell as text. Name `numeric` fields to read them faster."""
    names = "|".join(map(re.escape, numeric)).encode()
    first, number = 1, re.compile(rb'("(?:%b)": ?)(-?\d[-+.\deE]*)(?=[,}])' % names)
    for block in _blocks(path, progress):
        if numeric:
            block = number.sub(rb'\1"\2"', block)
        rows = np.arange(first, first + block.count(b"\n"), dtype=np.int32)
        first += len(rows)
        check_size(path, "rows", first - 1)
        yield _parse(path, block, fields, rows)


def read_json_table(
    path: Path, required: Sequence[str], optional: Sequence[str], progress: bool
) -> Table:
    """The header is the keys of the first lines. A wanted key may also first come later."""
    lines = next(_blocks(path, False), b"").split(b"\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
    records = [_record(path, row, line, float) for row, line in enumerate(lines, 1) if line.strip()]
    if not records:
        raise InputError(
            f"{path}: the file is empty. Its lines need the keys {', '.join(required)}."
        )
    sample = {key: value for record in records for key, value in record.items()}
    seen = {column_key(key): key for key in sample}
    keys = {name: seen.get(column_key(name), name) for name in (*required, *optional)}
    numeric = [key for key in keys.values() if isinstance(sample.get(key), float)]
    table = Table.join(list(read_json_lines(path, list(keys.values()), numeric, progress)))
    header = list(sample | {k: "" for k in keys.values() if not is_blank(table.text(k)).all()})
    positions = match_columns(str(path), header, required, optional)
    columns = {name: table.columns[header[at]] for name, at in positions.items()}
    return Table(str(path), columns, table.rows, unused=unused_columns(header, positions))


def _blocks(path: Path, progress: bool) -> Iterator[bytes]:
    """Whole lines, some megabytes at a time."""
    rest = b""
    with open_bytes(path, progress) as stream:
        while chunk := stream.read(_BLOCK_BYTES):
            lines, end, rest = (rest + chunk).rpartition(b"\n")
            if len(rest) > 4 * _BLOCK_BYTES:
                raise InputError(f"{path}: has no line ends. It needs one JSON object per line.")
            if end:
                yield lines + end
    if rest:
        yield rest + b"\n"


def _parse(path: Path, block: bytes, fields: Sequence[str], rows: np.ndarray) -> Table:
    options = pyarrow.json.ParseOptions(
        explicit_schema=pa.schema(dict.fromkeys(fields, TEXT)), unexpected_field_behavior="ignore"
    )
    with suppress(pa.ArrowInvalid):
        parsed = pyarrow.json.read_json(pa.BufferReader(block), parse_options=options)
        parsed.validate(full=True)
        if len(parsed) == len(rows):
            return Table(str(path), {name: to_arrow(parsed[name]) for name in fields}, rows)
    # Line by line: this takes blank lines and broken surrogates, and names a damaged line.
    lines = {row: line for row, line in zip(rows, block.split(b"\n"), strict=False) if line.strip()}
    records = [_record(path, row, line) for row, line in lines.items()]
    columns = {name: text_array(_text(record.get(name)) for record in records) for name in fields}
    return Table(str(path), columns, np.array(list(lines), np.int32))


def _record(path: Path, row: int, line: bytes, number: type = str) -> dict[str, Any]:
    try:
        record = json.loads(
            line, parse_int=number, parse_float=number, parse_constant=lambda _: None
        )
    except ValueError as error:
        raise InputError(f"{path}, row {row}: is not a whole JSON object ({error}).") from error
    if not isinstance(record, dict):
        raise InputError(f"{path}, row {row}: is not a JSON object.")
    return record


def _text(value: Any) -> str:
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value)
    return text.encode(errors="replace").decode()
