"""Arrow columns of text.

Arrow imports pandas as soon as it converts to or from Python or NumPy, and that import takes longer
than loading a small graph. The conversions here go through buffers instead.
"""

import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.large_string()


def text_array(values: Iterable[str]) -> pa.Array:
    encoded = [value.encode() for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(TEXT, len(encoded), buffers)


def number_array(values: np.ndarray) -> pa.Array:
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values.view(np.uint8))])


def to_arrow(values: Any) -> pa.Array:
    """A list, NumPy array, pandas series or Arrow column as one Arrow array."""
    if isinstance(values, pa.ChunkedArray):
        chunks = [to_arrow(chunk) for chunk in values.chunks]
        return pa.concat_arrays(chunks) if chunks else pa.nulls(0)
    if isinstance(values, pa.Array):
        return values.cast(TEXT) if values.type in (pa.string(), pa.string_view()) else values
    if type(values) is np.ndarray and values.dtype.kind in "iuf" and values.itemsize <= 8:
        return number_array(values)
    if isinstance(values, list | tuple | np.ndarray) and all(isinstance(v, str) for v in values):
        return text_array(values)
    try:
        return to_arrow(pa.array(values, from_pandas=True))
    except (pa.ArrowException, OverflowError):  # mixed types, or integers past 64 bits
        import pandas as pd

        return text_array("" if pd.isna(value) else str(value) for value in values)


def to_numpy(column: pa.Array) -> np.ndarray:
    if column.null_count == 0:
        if pa.types.is_boolean(column.type):
            return to_numpy(column.cast(pa.uint8())).view(bool)
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            return np.from_dlpack(column)
        if column.type == TEXT:
            return np.array(column.to_pylist(), object)
    return column.to_numpy(zero_copy_only=False)


def take(column: pa.Array, positions: np.ndarray) -> pa.Array:
    return column.take(number_array(positions))


def literal(value: str) -> pa.Scalar:
    return text_array([value])[0]


def content(text: pa.Array) -> bytes:
    """All cells back to back."""
    if not len(text):
        return b""
    _, offsets, data = text.buffers()
    start, end = np.frombuffer(offsets, np.int64)[[text.offset, text.offset + len(text)]]
    return data[start:end].to_pybytes()


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return to_numpy(pc.match_substring_regex(text, pattern))


def is_blank(text: pa.Array) -> np.ndarray:
    return to_numpy(pc.binary_length(text)) == 0


def as_text(column: pa.Array) -> pa.Array:
    """Any column as text. Missing values are empty, and whole numbers have no decimal point."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    text = column.cast(TEXT)
    if pa.types.is_floating(column.type):
        values = to_numpy(column).astype(np.float64)
        whole = (values == np.floor(values)) & (np.abs(values) < 2**63)
        digits = number_array(np.where(whole, values, 0).astype(np.int64)).cast(TEXT)
        choice = number_array(np.where(np.isnan(values), 2, whole))
        text = pc.choose(choice, text, digits, literal(""))
    return pc.coalesce(text, literal("")) if text.null_count else text


def tidy(text: pa.Array) -> pa.Array:
    """Trimmed, with accents composed and no-break spaces plain: what looks equal is equal."""
    text = pc.utf8_trim_whitespace(text)
    if content(text).isascii():
        return text
    encoded = pc.replace_substring(text, "\u00a0", " ").dictionary_encode()
    composed = (unicodedata.normalize("NFC", value) for value in encoded.dictionary.to_pylist())
    return text_array(composed).take(encoded.indices)


def sorted_codes(text: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct values in order, and each cell's position among them."""
    encoded = text.dictionary_encode()
    order = to_numpy(pc.sort_indices(encoded.dictionary))
    return take(encoded.dictionary, order), invert(order)[to_numpy(encoded.indices)]


def find(text: pa.Array, among: pa.Array) -> np.ndarray:
    """Each cell's position in `among`, or -1."""
    missing = number_array(np.array([-1], np.int32))[0]
    return to_numpy(pc.coalesce(pc.index_in(text, value_set=among), missing))


def invert(order: np.ndarray) -> np.ndarray:
    inverse = np.empty(len(order), np.int32)
    inverse[order] = np.arange(len(order), dtype=np.int32)
    return inverse
