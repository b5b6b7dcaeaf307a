"""Times: numbers in any unit, or dates, which become nanoseconds since 1970."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from otgnet_jax.errors import InputError
from otgnet_jax.tables.columns import matches, text_array
from otgnet_jax.tables.dates import DAY, SECOND, decode_compact, read_dates
from otgnet_jax.tables.numbers import LOOKS_NUMERIC, read_numbers
from otgnet_jax.tables.table import Table

_DOTTED_DATE = r"^(\d\d?\.\d\d?\.\d+|\d{4}\.\d\d?\.\d\d?)$"

_UNIX = np.array([6e8, 4e9])  # seconds: the years 1989 to 2096
# The ranges in which numbers usually stand for dates, in ascending order.
_UNITS = {
    "a spreadsheet's days": (25_000, 80_000),
    "YYYYMMDD": (1900e4, 2100e4),
    "seconds": _UNIX,
    "milliseconds": _UNIX * 1e3,
    "YYYYMMDDhhmmss": (1900e10, 2100e10),
    "microseconds": _UNIX * 1e6,
    "nanoseconds": _UNIX * 1e9,
}


class Times(NamedTuple):
    values: np.ndarray  # int64 or float64
    dated: bool


def read_times(table: Table, name: str = "time") -> Times:
    if not len(table):
        return Times(np.zeros(0, np.int64), False)
    if _holds_numbers(table, name):
        times = Times(read_numbers(table, name), False)
        if times.values.dtype == np.int64 and (dates := decode_compact(times.values)) is not None:
            times = Times(dates, True)
        else:
            _refuse_mixed_units(table, name, times.values)
    else:
        times = Times(read_dates(table, name), True)
    first, last = times.values.argmin(), times.values.argmax()
    span = times.values[last].item() - times.values[first].item()
    if span >= (2**63 if times.values.dtype == np.int64 else np.inf):
        raise table.error(
            last,
            f"{name} {table.cell(name, last)} is too far from {table.cell(name, first)} in row "
            f"{table.rows[first]}: the limit is 2^63 units, or 292 years for dates.",
        )
    return times


def _refuse_mixed_units(table: Table, name: str, values: np.ndarray) -> None:
    """Some rows must not count seconds since 1970, say, and others milliseconds.

    Times that count from their own start also pass through several of the usual ranges. They are
    told apart by the values that lie between those ranges.
    """
    bounds = np.ravel(list(_UNITS.values()))
    place = np.searchsorted(bounds, values, "right")  # odd inside a range
    counts = np.bincount(place, minlength=len(bounds) + 1)
    usual = counts.argmax()
    if usual % 2 == 0 or counts[1::2].sum() < 0.9 * len(values):
        return
    for other in 2 * np.flatnonzero(counts[1::2]) + 1:
        if other != usual and not counts[min(other, usual) + 1 : max(other, usual) : 2].any():
            unit, rest = (list(_UNITS)[at // 2] for at in (other, usual))
            cause = f"looks like {unit}, and the other rows like {rest}. Use one unit."
            table.refuse(place == other, name, cause)


def parse_times(
    typed: str | Sequence[str], source: str = "times", *, dated: bool | None = None
) -> Times:
    """Times that a user typed, as a list or with commas between, by the time column's rules.

    Give the graph's `dated` to refuse dates for a graph of numbers, and the reverse.
    """
    cells = typed.split(",") if isinstance(typed, str) else list(typed)
    table = Table(source, {"time": text_array(cells)}, np.arange(1, len(cells) + 1))
    try:
        if dated is False and _holds_numbers(table, "time"):
            return Times(read_numbers(table, "time"), False)
        times = read_times(table)
    except InputError as error:
        raise InputError(str(error).replace(", row ", ", value ", 1)) from None
    if dated is not None and times.dated != dated:
        kind = "dates, such as 2024-01-31" if dated else "numbers"
        raise InputError(f"{source}: the data's times are {kind}, so these must be too.")
    return times


def time_column(times: Times) -> pa.Array:
    """For writing: dates go out in ISO form, with no more digits than they need."""
    if not times.dated:
        return pa.array(times.values)
    if (times.values % SECOND).any():
        return pa.array(times.values).cast(pa.timestamp("ns"))
    if (times.values % DAY).any():
        return pa.array(times.values // SECOND).cast(pa.timestamp("s"))
    return pa.array((times.values // DAY).astype(np.int32)).cast(pa.date32())


def spelt(times: Times) -> list[str]:
    return [str(time) for time in time_column(times).to_pylist()]


def _holds_numbers(table: Table, name: str) -> bool:
    """Goes by most of the first rows, so that an error falls on the odd one out."""
    column = table.columns[name]
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return True
    sample = table.take(np.arange(min(len(table), 99))).spelling(name)
    return bool((matches(sample, LOOKS_NUMERIC) & ~matches(sample, _DOTTED_DATE)).mean() >= 0.5)
