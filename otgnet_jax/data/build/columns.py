"""Columns of the item table as features. An empty cell gives a row of zeros."""

import numpy as np

from otgnet_jax.data.changes import keys
from otgnet_jax.errors import InputError
from otgnet_jax.tables.columns import matches, to_numpy
from otgnet_jax.tables.numbers import LOOKS_NUMERIC, read_numbers
from otgnet_jax.tables.table import Table

# A number is its value and whether it was given. A category marks one place in each half of its
# columns, chosen by hash, so that later months can bring new ones.
WIDTHS = {"number": 2, "category": 64}
_NO_NUMBER = r"(?i)^(|nan?|#?n/a|<na>|null|none|-)$"


def column_kind(table: Table, name: str) -> str:
    """Goes by most cells, so that an error falls on the odd one out. 007 is a code."""
    cells = table.text(name)
    cells = cells.filter(~matches(cells, _NO_NUMBER))
    if not len(cells):
        raise InputError(
            f"{table.source}: {name} is empty, so say what it holds: --feature-column "
            f"{name}:number or {name}:category."
        )
    numeric = matches(cells, LOOKS_NUMERIC).mean() >= 0.5 and not matches(cells, r"^0\d").any()
    return "number" if numeric else "category"


def column_features(table: Table, name: str, kind: str) -> np.ndarray:
    features = np.zeros((len(table), WIDTHS[kind]), np.float32)
    rows = np.flatnonzero(~matches(table.text(name), _NO_NUMBER if kind == "number" else "^$"))
    table = table.take(rows)
    if kind == "category":
        cells, half = table.text(name).dictionary_encode(), WIDTHS[kind] // 2
        hashes = keys(map(str.casefold, cells.dictionary.to_pylist()))[to_numpy(cells.indices)]
        features[rows, hashes % half] = features[rows, half + hashes // half % half] = 1
    elif len(rows):
        try:
            values = read_numbers(table, name)
        except InputError as error:
            raise InputError(f"{error} For categories, give {name}:category.") from None
        table.refuse(np.abs(values) > 1e30, name, "is too large.")
        features[rows, 0], features[rows, 1] = values, 1
    return features


def fill_missing(number: np.ndarray, counted: np.ndarray) -> None:
    """In place, with the median: a zero among years or prices would dwarf their spread."""
    given = number[:, 1] > 0
    number[~given, 0] = np.median(number[given & counted, 0]) if (given & counted).any() else 0
