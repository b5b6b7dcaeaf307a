"""Columns that remember where they came from, so that every error can name its row."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otgnet_jax.errors import InputError, warn
from otgnet_jax.tables.columns import (
    SCIENTIFIC,
    as_text,
    is_blank,
    matches,
    plain_numbers,
    tidy,
    to_arrow,
    to_numpy,
)
from otgnet_jax.tables.limits import check_size


@dataclass(frozen=True, eq=False)
class Table:
    source: str
    columns: dict[str, pa.Array]
    rows: np.ndarray  # each row's number in the source; a text file counts as a spreadsheet does
    separator: str | None = None  # of a text file
    unused: tuple[str, ...] = ()  # the names of the source's other columns

    @classmethod
    def from_columns(cls, source: str, columns: Mapping[str, Any]) -> "Table":
        """Columns in memory, with rows counted from 0."""
        for name, values in columns.items():
            unordered = isinstance(values, str | Mapping | Set) or not hasattr(values, "__len__")
            if unordered or getattr(values, "ndim", 1) != 1:
                raise InputError(
                    f"{source}: {name} must hold one value per row, in an array or list."
                )
        lengths = {name: len(values) for name, values in columns.items()}
        if len(set(lengths.values())) > 1:
            listed = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
            raise InputError(f"{source}: the columns differ in length: {listed}.")
        count = max(lengths.values())
        check_size(source, "rows", count)
        arrays = {name: to_arrow(values) for name, values in columns.items()}
        return cls(source, arrays, np.arange(count, dtype=np.int32))

    @classmethod
    def join(cls, parts: Sequence["Table"]) -> "Table":
        """Consecutive parts of one source."""
        columns = {
            name: pa.concat_arrays([part.columns[name] for part in parts])
            for name in parts[0].columns
        }
        rows = np.concatenate([part.rows for part in parts])
        return replace(parts[0], columns=columns, rows=rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def take(self, positions: np.ndarray) -> "Table":
        columns = {name: column.take(positions) for name, column in self.columns.items()}
        return replace(self, columns=columns, rows=self.rows[positions])

    def cell(self, name: str, position: int | np.integer) -> str:
        """One cell, quoted and cut short for a message."""
        value = as_text(self.columns[name].slice(int(position), 1))[0].as_py()
        return repr(value if len(value) <= 60 else value[:57] + "...")

    def error(self, position: int | np.integer, cause: str) -> InputError:
        return InputError(f"{self.source}, row {self.rows[position]}: {cause}")

    def refuse(self, bad: np.ndarray, name: str, cause: str) -> None:
        """Raises at the first bad row, showing its cell in the column `name`."""
        if bad.any():
            first, others = bad.argmax(), int(bad.sum()) - 1
            more = f" ({others:,} more like it.)" if others else ""
            raise self.error(first, f"{name} {self.cell(name, first)} {cause}{more}")

    def warn_unused(self, advice: str = "") -> None:
        warn_unused(self.source, "column", self.unused, advice)

    def text(self, name: str) -> pa.Array:
        """A column of names, where 1.0 is 1. A column that the table lacks is all empty."""
        return plain_numbers(self.spelling(name))

    def spelling(self, name: str) -> pa.Array:
        """A column as tidy text, with numbers as they were typed."""
        column = self.columns.get(name, pa.nulls(len(self)))
        try:
            return tidy(as_text(column))
        except pa.ArrowException as error:
            raise InputError(f"{self.source}: {name} holds {column.type}, not text.") from error

    def strings(self, name: str) -> np.ndarray:
        """`spelling` as a NumPy array of Python strings."""
        return to_numpy(self.spelling(name))

    def ids(self, name: str) -> pa.Array:
        """`text`, where no cell may be empty."""
        if pa.types.is_floating(self.columns[name].type):
            values = to_numpy(self.columns[name])
            rounded = np.abs(values) >= 2.0 ** (np.finfo(values.dtype).nmant + 1)
            self.refuse(rounded, name, "is a float that has lost digits. Give ids as text.")
        text = self.text(name)
        self.refuse(is_blank(text), name, "is empty.")
        if pc.any(pc.match_substring(text, "+")).as_py():
            cause = "is a long number that has lost digits. Save the ids as text."
            self.refuse(matches(text, SCIENTIFIC), name, cause)
        return text


def match_columns(
    source: str, header: Sequence[Any], required: Sequence[str], optional: Sequence[str]
) -> dict[str, int]:
    """The position of each wanted column, whatever its letter case."""
    names = [column_key(name) for name in header]
    if missing := [name for name in required if column_key(name) not in names]:
        found = ", ".join(str(name)[:30] for name in header[:12])
        raise InputError(
            f"{source}: there is no column named {' or '.join(missing)}. "
            f"The header needs {', '.join(required)}, and it has: {found}."
        )
    wanted = [name for name in (*required, *optional) if column_key(name) in names]
    for name in wanted:
        if names.count(column_key(name)) > 1:
            raise InputError(f"{source}: two columns are named {name}.")
    return {name: names.index(column_key(name)) for name in wanted}


def unused_columns(header: Sequence[Any], positions: Mapping[str, int]) -> tuple[str, ...]:
    """A column without a name, such as pandas' index, does not count."""
    others = [str(name).strip() for at, name in enumerate(header) if at not in positions.values()]
    return tuple(name for name in others if name and not name.startswith(("Unnamed: ", "__index")))


def warn_unused(source: object, kind: str, names: Sequence[str], advice: str = "") -> None:
    if names:
        listed = ", ".join(repr(name[:40]) for name in names[:8])
        listed += f" and {len(names) - 8:,} more" if len(names) > 8 else ""
        subject = f"{kind}s {listed} are" if len(names) > 1 else f"{kind} {listed} is"
        warn(f"{source}: the {subject} not used. {advice}".strip())


def column_key(name: Any) -> str:
    return str(name).strip().casefold()
