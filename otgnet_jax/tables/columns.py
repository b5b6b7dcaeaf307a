"""Arrow columns of text."""

import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.large_string()
SCIENTIFIC = r"^-?\d(\.\d+)?[eE]\+\d\d$"


def text_array(values: Iterable[str]) -> pa.Array:
    return pa.array(list(values), TEXT)


def to_arrow(values: Any) -> pa.Array:
    """A list, NumPy array, pandas series or Arrow column as one Arrow array."""
    if isinstance(values, pa.ChunkedArray):
        return to_arrow(values.combine_chunks())
    if isinstance(values, pa.Array):
        return values.cast(TEXT) if values.type in (pa.string(), pa.string_view()) else values
    try:
        return to_arrow(pa.array(values, from_pandas=True))
    except (pa.ArrowException, OverflowError):  # mixed types, or integers past 64 bits
        import pandas as pd

        return text_array("" if pd.isna(value) else str(value) for value in values)


def to_numpy(column: pa.Array) -> np.ndarray:
    return column.to_numpy(zero_copy_only=False)


def literal(value: str) -> pa.Scalar:
    return pa.scalar(value, TEXT)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return to_numpy(pc.match_substring_regex(text, pattern))


def is_blank(text: pa.Array) -> np.ndarray:
    return to_numpy(pc.binary_length(text)) == 0


def is_ascii(text: pa.Array) -> bool:
    return bool(to_numpy(pc.string_is_ascii(text)).all())


def as_text(column: pa.Array) -> pa.Array:
    """Any column as text. Missing values are empty, and whole numbers have no decimal point."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    text = column.cast(TEXT)
    if pa.types.is_floating(column.type):
        values = to_numpy(column).astype(np.float64)
        whole = (values == np.floor(values)) & (np.abs(values) < 2**63)
        digits = pa.array(np.where(whole, values, 0).astype(np.int64)).cast(TEXT)
        text = pc.choose(np.where(np.isnan(values), 2, whole), text, digits, literal(""))
    return text.fill_null("") if text.null_count else text


def tidy(text: pa.Array) -> pa.Array:
    """Trimmed, with accents composed and no-break spaces plain: what looks equal is equal."""
    text = pc.utf8_trim_whitespace(text)
    if is_ascii(text):
        return text
    encoded = pc.replace_substring(text, "\u00a0", " ").dictionary_encode()
    composed = (unicodedata.normalize("NFC", value) for value in encoded.dictionary.to_pylist())
    return text_array(composed).take(encoded.indices)


def plain_numbers(text: pa.Array) -> pa.Array:
    """1.0, 1.00 and 1E+00 as 1, since programs write whole numbers in all these ways.

    007 and 1.10 stay as they are, and so does 1.23E+05, which may have lost digits.
    """
    marks = pc.ends_with(text, ".0"), pc.ends_with(text, ".00"), pc.match_substring(text, "+")
    if not any(pc.any(mark).as_py() for mark in marks):
        return text
    encoded = text.dictionary_encode()
    plain = pc.replace_substring_regex(encoded.dictionary, r"^(0|-?[1-9]\d*)\.00?$", r"\1")
    powers = pc.match_substring_regex(plain, SCIENTIFIC)
    whole = text_array(map(_whole, plain.filter(powers).to_pylist()))
    return pc.replace_with_mask(plain, powers, whole).take(encoded.indices)


def _whole(spelling: str) -> str:
    number = Decimal(spelling)
    every_digit = abs(number) < 1000 or int(number.as_tuple().exponent) <= 0
    return str(int(number)) if every_digit and abs(number) < 2**53 and not number % 1 else spelling


def sorted_codes(text: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct values in order, and each cell's position among them."""
    encoded = text.dictionary_encode()
    order = to_numpy(pc.sort_indices(encoded.dictionary))
    return encoded.dictionary.take(order), invert(order)[to_numpy(encoded.indices)]


def find(text: pa.Array, among: pa.Array) -> np.ndarray:
    """Each cell's position in `among`, or -1."""
    return to_numpy(pc.index_in(text, value_set=among).fill_null(-1))


def invert(order: np.ndarray) -> np.ndarray:
    inverse = np.empty(len(order), np.int32)
    inverse[order] = np.arange(len(order), dtype=np.int32)
    return inverse
