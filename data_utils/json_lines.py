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
from otgnet_jax.tables.columns import TEXT, text_array, to_arrow
from otgnet_jax.tables.files import open_bytes
from otgnet_jax.tables.table import Table

_BLOCK_BYTES = 1 << 24


def read_json_lines(path: Path, fields: Sequence[str], numeric: str = "") -> Iterator[Table]:
    """One table per block. The field `numeric` may be a number in some lines, text in others."""
    first, number = 1, re.compile(rb'("%b": ?)(\d+)(?=[,}])' % numeric.encode())
    for block in _blocks(path):
        if numeric:
            block = number.sub(rb'\1"\2"', block)
        rows = np.arange(first, first + block.count(b"\n"))
        first += len(rows)
        yield _parse(path, block, fields, rows)


def _blocks(path: Path) -> Iterator[bytes]:
    """Whole lines, some megabytes at a time."""
    rest = b""
    for chunk in _chunks(path):
        lines, end, rest = (rest + chunk).rpartition(b"\n")
        if len(rest) > 4 * _BLOCK_BYTES:
            raise InputError(f"{path}: has no line ends. It needs one JSON object per line.")
        if end:
            yield lines + end
    if rest:
        yield rest + b"\n"


def _chunks(path: Path) -> Iterator[bytes]:
    if path.suffix.lower() != ".zst":
        with open_bytes(path, progress=True) as stream:
            yield from iter(lambda: stream.read(_BLOCK_BYTES), b"")
        return
    # Pushshift packs with a 2 GB window, which Arrow's decoder refuses.
    try:
        import zstandard
    except ImportError:
        raise InputError(f"{path}: reading it needs `pip install zstandard`.") from None
    with open_bytes(path, progress=True, unpack=False) as packed:
        decoder = zstandard.ZstdDecompressor(max_window_size=2**31)
        reader = decoder.stream_reader(packed, read_across_frames=True)
        try:
            yield from iter(lambda: reader.read(_BLOCK_BYTES), b"")
        except zstandard.ZstdError as error:
            raise InputError(f"{path}: cannot be read: {error}.") from error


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
    return Table(str(path), columns, np.array(list(lines), np.int64))


def _record(path: Path, row: int, line: bytes) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except ValueError as error:
        raise InputError(f"{path}, row {row}: is not a whole JSON object ({error}).") from error
    if not isinstance(record, dict):
        raise InputError(f"{path}, row {row}: is not a JSON object.")
    return record


def _text(value: Any) -> str:
    return "" if value is None else str(value).encode(errors="replace").decode()
