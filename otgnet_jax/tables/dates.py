"""A column of dates as nanoseconds since 1970, in UTC."""

import re
from contextlib import suppress
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otgnet_jax.tables.columns import is_blank, matches, to_numpy
from otgnet_jax.tables.table import Table

SECOND = 10**9
DAY = 86_400 * SECOND
_YEARS = range(1678, 2262)  # what 64 bits of nanoseconds can hold
_NOT_A_DATE = "is neither a number nor a date from 1678 to 2261, such as 2024-01-31 18:05:00."
_MONTHS = "january february march april may june july august september october november december"
_PARTS = (
    r"(?i)^(?P<day>.*?)(?:(?:T|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9})0*)?)? *(?P<half>[ap]m)? *"
    r"(?P<zone>Z|UTC|GMT|(?:UTC|GMT)?(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?)?$"
)
_ORDERS = ("ymd", "dmy", "mdy")


def read_dates(table: Table, name: str) -> np.ndarray:
    column = table.columns[name]
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        with suppress(pa.ArrowInvalid):
            if not column.null_count:
                return to_numpy(column.cast(pa.timestamp("ns")).cast(pa.int64()))
    text = table.text(name)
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
    days = np.array([_day_number(d // 10_000, d // 100 % 100, d % 100) for d in distinct.tolist()])
    if np.isnan(days).any() or ((hour > 23) | (minute > 59) | (second > 59)).any():
        return None
    return days.astype(np.int64)[which] * DAY + (hour * 3600 + minute * 60 + second) * SECOND


def _days(table: Table, name: str, text: pa.Array) -> np.ndarray:
    """Days since 1970, in the one order of day, month and year that fits the whole column."""
    encoded = text.dictionary_encode()
    which, spellings = to_numpy(encoded.indices), encoded.dictionary.to_pylist()
    readings = np.array([[_read_day(day, order) for day in spellings] for order in _ORDERS])
    failed = np.isnan(readings)
    table.refuse(failed.all(axis=0)[which], name, _NOT_A_DATE)
    best = failed.sum(axis=1).argmin()
    table.refuse(failed[best][which], name, "orders day and month unlike the other rows.")
    disputed = (readings[~failed.any(axis=1)] != readings[best]).any(axis=0)
    cause = "is ambiguous: no row settles the order of day, month and year. Write YYYY-MM-DD."
    table.refuse(disputed[which], name, cause)
    return readings[best].astype(np.int64)[which]


def _read_day(spelling: str, order: str) -> float:
    """NaN if it is no date. `order` applies only where the spelling leaves the order open."""
    spelling = re.sub(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ", "", spelling.lower())
    fields = re.split(r"[-/., ]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", spelling))
    if len(fields) == 2 and re.fullmatch(r"\d{4}[-/]\d\d?|[a-z]+[- ]\d{4}", spelling):
        fields.insert(1 if fields[0].isalpha() else 2, "1")
    if len(fields) != 3:
        return np.nan
    if fields[0].isalpha():
        order = "mdy"
    elif len(fields[0]) == 4:
        order = "ymd"
    elif fields[1].isalpha() or "." in spelling:
        order = "dmy"
    year, month, day = (fields[order.index(letter)] for letter in "ymd")
    for number, month_name in enumerate(_MONTHS.split(), 1):
        if len(month) >= 3 and month_name.startswith(month):
            month = str(number)
    if not re.fullmatch(r"(\d\d){1,2} \d\d? \d\d?", f"{year} {month} {day}"):
        return np.nan
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000
    return _day_number(century + int(year), int(month), int(day))


def _day_number(year: int, month: int, day: int) -> float:
    with suppress(ValueError):
        if year in _YEARS:
            return (date(year, month, day) - date(1970, 1, 1)).days
    return np.nan


def _clock(table: Table, name: str, parts: pa.StructArray) -> np.ndarray:
    """Nanoseconds since midnight UTC."""

    def number(field: str) -> np.ndarray:
        return to_numpy(pc.utf8_lpad(parts.field(field), 1, "0").cast(pa.int64()))

    hour, minute, second = number("hour"), number("minute"), number("second")
    twelve = ~is_blank(parts.field("half"))
    bad = (hour > np.where(twelve, 12, 23)) | (minute > 59) | (second > 59)
    table.refuse(bad | (number("hours") > 23), name, "has no valid time of day.")
    hour = np.where(twelve, hour % 12 + 12 * matches(parts.field("half"), "^[pP]"), hour)
    offset = number("hours") * 60 + number("minutes")
    if offset.any():
        cause = "has no time zone, while other rows have one."
        table.refuse(is_blank(parts.field("zone")), name, cause)
    minute = minute + np.where(matches(parts.field("sign"), "-"), offset, -offset)
    fraction = to_numpy(pc.utf8_rpad(parts.field("fraction"), 9, "0").cast(pa.int64()))
    return (hour * 3600 + minute * 60 + second) * SECOND + fraction
