"""A column of numbers, however its decimals and thousands are marked."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otgnet_jax.tables.columns import is_blank, matches, to_numpy
from otgnet_jax.tables.table import Table

_SPACES = r" '\x{a0}\x{202f}\x{2009}\x{2019}"
LOOKS_NUMERIC = rf"^[+-]?[\d.,{_SPACES}]+([eE][+-]?\d+)?$"


def read_numbers(table: Table, name: str) -> np.ndarray:
    """int64 if every number is whole, else float64."""
    column = table.columns[name]
    if pa.types.is_floating(column.type):
        return _finite(table, name, to_numpy(column).astype(np.float64))
    if pa.types.is_signed_integer(column.type) and not column.null_count:
        return to_numpy(column).astype(np.int64)
    text = table.spelling(name)
    table.refuse(is_blank(text), name, "is empty.")
    digits = pc.all(pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))).as_py()  # Arrow also takes hex
    if digits and (whole := _cast(text, pa.int64())) is not None:
        return whole
    # Where semicolons separate the cells, a point may well mark thousands.
    if table.separator == ";" or (values := _cast(text, pa.float64())) is None:
        text = _plain_spelling(table, name, text)
        values = to_numpy(text.cast(pa.float64()))
    if np.abs(values).max(initial=0) >= 2**53:
        whole = _cast(pc.replace_substring_regex(text, r"^\+|\.0*$", ""), pa.int64())
        if whole is not None:
            return whole
    result = _finite(table, name, values)
    _refuse_merged(table, name, text, values)
    return result


def _cast(text: pa.Array, kind: pa.DataType) -> np.ndarray | None:
    try:
        text.slice(0, 100).cast(kind)  # a failing cast is slow, so fail early
        return to_numpy(text.cast(kind))
    except pa.ArrowInvalid:
        return None


def _finite(table: Table, name: str, values: np.ndarray) -> np.ndarray:
    table.refuse(~np.isfinite(values), name, "is not a finite number.")
    whole = ((values == np.floor(values)) & (np.abs(values) < 2**63)).all()
    return values.astype(np.int64) if whole else values


def _plain_spelling(table: Table, name: str, text: pa.Array) -> pa.Array:
    """With a decimal point and no thousands marks. The whole column settles which is which."""
    point, comma = matches(text, _pattern(r"\.", ",")), matches(text, _pattern(",", r"\."))
    if point.all() and comma.all():
        cause = "is ambiguous: its mark may be for decimals or thousands. Write it as 1234 or "
        table.refuse(matches(text, "[.,]"), name, cause + "1.2340.")
    table.refuse(~(point | comma), name, "is not a number.")
    fits, thousands = (point, ",") if point.sum() >= comma.sum() else (comma, ".")
    table.refuse(~fits, name, "marks its decimals or thousands unlike the other rows.")
    bare = pc.replace_substring_regex(text, f"[{thousands}{_SPACES}]", "")
    return pc.replace_substring(bare, ",", ".")


def _pattern(decimal: str, thousands: str) -> str:
    whole = rf"\d+|[1-9]\d{{0,2}}([{thousands}{_SPACES}]\d{{3}})+"
    return rf"^[+-]?(({whole})({decimal}\d*)?|{decimal}\d+)([eE][+-]?\d+)?$"


def _refuse_merged(table: Table, name: str, text: pa.Array, values: np.ndarray) -> None:
    """Two different numbers must not round to one float, or their order would be lost."""
    if to_numpy(pc.binary_length(text)).max(initial=0) <= 15:
        return
    order = np.argsort(values)
    tied = np.flatnonzero(values[order[1:]] == values[order[:-1]])
    first, second = order[tied], order[tied + 1]
    left, right = table.take(first), table.take(second)
    for at in np.flatnonzero(to_numpy(pc.not_equal(left.spelling(name), right.spelling(name)))):
        if Decimal(text[first[at]].as_py()) != Decimal(text[second[at]].as_py()):
            raise right.error(
                at,
                f"{name} {right.cell(name, at)} has too many digits to be told from "
                f"{left.cell(name, at)} in row {left.rows[at]}. Write dates, or whole numbers "
                "(of nanoseconds, say) below 2^63.",
            )
