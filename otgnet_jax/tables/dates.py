"""A column of dates as nanoseconds since 1970, in UTC."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from otgnet_jax.tables.columns import is_blank, literal, matches, to_numpy
from otgnet_jax.tables.table import Table

SECOND = 10**9
DAY = 86_400 * SECOND
_EPOCH = datetime(1970, 1, 1)
_YEARS = range(1678, 2262)  # what 64 bits of nanoseconds can hold
_NOT_A_DATE = "is neither a number nor a date from 1678 to 2261, such as 2024-01-31 18:05:00."
# dateutil is slow, so it sees only the distinct days and the distinct minutes of the day.
_PARTS = (
    r"(?i)^(?P<day>.*?)(?:(?:T|,? +)(?P<minute>\d\d?:\d\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d{1,9})0*)?)? *(?P<half>[ap]m)? *"
    r"(?P<zone>Z|UTC|GMT|(?:UTC|GMT)?(?P<offset>[+-]\d\d:?(?:\d\d)?))?)?$"
)
_ORDERS = ("ymd", "dmy", "mdy")


class _FixedCentury(parser.parserinfo):
    """dateutil's own reading of a two-digit year moves with today's date."""

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        return year if century_specified or year > 99 else 1969 + (year - 69) % 100


_CENTURY = _FixedCentury()


def read_dates(table: Table, name: str) -> np.ndarray:
    column = table.columns[name]
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        with suppress(pa.ArrowInvalid):
            if not column.null_count:
                return to_numpy(column.cast(pa.timestamp("ns")).cast(pa.int64()))
    text = table.spelling(name)
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            text.slice(0, 100).cast(pa.timestamp("ns", zone))  # a failing cast is slow
            return to_numpy(text.cast(pa.timestamp("ns", zone)).cast(pa.int64()))
    table.refuse(is_blank(text), name, "is empty.")
    table.refuse(matches(text, r"\n"), name, _NOT_A_DATE)
    parts = pc.extract_regex(text, _PARTS)
    return _days(table, name, parts.field("day")) * DAY + _clock(table, name, parts)


def decode_compact(values: np.ndarray) -> np.ndarray | None:
    """Whole numbers as dates, if every one spells YYYYMMDD or YYYYMMDDhhmmss in 1900-2099."""
    scale = 10**6 if values[0] > 10**8 else 1
    if values.min() < 1900_00_00 * scale or values.max() >= 2100_00_00 * scale:
        return None
    day, clock = np.divmod(values, scale)
    hour, minute, second = clock // 10_000, clock // 100 % 100, clock % 100
    distinct, which = np.unique(day, return_inverse=True)
    days = np.array([_read_day(f"{d // 10_000}-{d // 100 % 100}-{d % 100}") for d in distinct])
    if np.isnan(days).any() or ((hour > 23) | (minute > 59) | (second > 59)).any():
        return None
    return days.astype(np.int64)[which] * DAY + (hour * 3600 + minute * 60 + second) * SECOND


def _days(table: Table, name: str, text: pa.Array) -> np.ndarray:
    """Days since 1970, in the one order of day, month and year that fits the whole column."""
    readings, which = _distinct(text, lambda day: [_read_day(day, order) for order in _ORDERS])
    readings = readings.T
    failed = np.isnan(readings)
    table.refuse(failed.all(axis=0)[which], name, _NOT_A_DATE)
    best = failed.sum(axis=1).argmin()
    table.refuse(failed[best][which], name, "orders day and month unlike the other rows.")
    disputed = (readings[~failed.any(axis=1)] != readings[best]).any(axis=0)
    cause = "is ambiguous: no row settles the order of day, month and year. Write YYYY-MM-DD."
    table.refuse(disputed[which], name, cause)
    return readings[best].astype(np.int64)[which]


def _read_day(spelling: str, order: str = "ymd") -> float:
    """NaN if it is no date. `order` applies only where the spelling leaves the order open."""
    is_open = re.fullmatch(r"(\d\d?)[-/ ](\d\d?)[-/ ](\d+)", spelling.split(", ")[-1])
    if not is_open:
        order = "ymd" if spelling[:4].isdigit() else "dmy"
    with suppress(ValueError, OverflowError):
        first = {"dayfirst": order == "dmy", "yearfirst": order == "ymd"}
        day = parser.parse(spelling, _CENTURY, default=datetime.min, ignoretz=True, **first)
        # dateutil swaps the fields where the order asked for gives no date.
        swapped = is_open and int(is_open[order.index("d") + 1]) != day.day
        if (
            day.year in _YEARS
            and day.time() == _EPOCH.time()
            and not (swapped or spelling.isdigit())
        ):
            return (day - _EPOCH).days
    return np.nan


def _clock(table: Table, name: str, parts: pa.StructArray) -> np.ndarray:
    """Nanoseconds since midnight UTC."""
    pieces = map(parts.field, ("minute", "half", "offset"))
    seconds, which = _distinct(pc.binary_join_element_wise(*pieces, literal(" ")), _read_minute)
    table.refuse(np.isnan(seconds)[which], name, "has no valid time of day.")
    if matches(parts.field("offset").unique(), "[1-9]").any():
        cause = "has no time zone, while other rows have one."
        table.refuse(is_blank(parts.field("zone")), name, cause)
    digits = pc.utf8_lpad(parts.field("second"), 2, "0"), parts.field("fraction")
    rest = pc.utf8_rpad(pc.binary_join_element_wise(*digits, literal("")), 11, "0")
    return seconds.astype(np.int64)[which] * SECOND + to_numpy(rest.cast(pa.int64()))


def _read_minute(spelling: str) -> float:
    with suppress(ValueError):
        moment = parser.parse(spelling.strip() or "0:00", default=_EPOCH)
        return (
            moment.replace(tzinfo=None) - _EPOCH - (moment.utcoffset() or timedelta())
        ).total_seconds()
    return np.nan


def _distinct(text: pa.Array, read: Callable[[str], object]) -> tuple[np.ndarray, np.ndarray]:
    """`read` of each distinct cell, and each cell's position among them."""
    encoded = text.dictionary_encode()
    return np.array(list(map(read, encoded.dictionary.to_pylist()))), to_numpy(encoded.indices)
