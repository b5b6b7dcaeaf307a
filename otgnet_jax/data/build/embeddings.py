"""A file of embeddings, keyed by item id."""

from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otgnet_jax.data.build.delivery import read_any
from otgnet_jax.data.nodes import FeatureRows
from otgnet_jax.errors import InputError
from otgnet_jax.tables.columns import find, matches, to_numpy
from otgnet_jax.tables.numbers import read_numbers
from otgnet_jax.tables.table import Table, column_key


class Embeddings(NamedTuple):
    source: str
    ids: pa.Array
    values: np.ndarray  # float32 [ids, width]


def read_embeddings(given: Any, key: str, label: str) -> Embeddings:
    """A table with the ids and either columns of numbers or one of lists, or an .npz file."""
    suffix = Path(given).suffix.lower() if isinstance(given, str | PathLike) else ""
    if suffix == ".npy":
        raise InputError(f"{given}: has no ids. Save np.savez(FILE, ids=..., features=...).")
    if suffix == ".npz":
        table, values = _read_arrays(Path(given), key)
    else:
        names = list(read_any("features", given, [key]).unused)
        table = read_any("features", given, [key, *names])
        if column_key(label) in map(column_key, names):
            raise InputError(f"{table.source}: has the column {label}, which cannot be a feature.")
        if not (names and len(table)):
            raise InputError(f"{table.source}: needs rows with numbers beside the column {key}.")
        values = np.hstack([_vectors(table, name) for name in names])
    ids = table.ids(key)
    values = FeatureRows.checked(table.source, values).gather(np.arange(len(ids)), to_numpy(ids))
    again = np.flatnonzero((first := find(ids, ids)) != np.arange(len(ids)))
    differs = (values[again] != values[first[again]]).any(axis=1)
    table.take(again).refuse(differs, key, "is listed twice, with different features.")
    return Embeddings(table.source, ids, values)


def _read_arrays(path: Path, key: str) -> tuple[Table, np.ndarray]:
    try:
        with np.load(path, allow_pickle=False) as file:
            ids, values = sorted(file.values(), key=np.ndim)
    except (OSError, ValueError, TypeError, EOFError, BadZipFile) as error:
        raise InputError(
            f"{path}: needs two arrays, the ids (as numbers or of dtype str) and a row of features "
            f"for each ({error})."
        ) from error
    if values.ndim != 2 or ids.shape != values.shape[:1]:
        raise InputError(f"{path}: has ids of shape {ids.shape} and features of {values.shape}.")
    return Table.from_columns(str(path), {key: ids}), values


def _vectors(table: Table, name: str) -> np.ndarray:
    """[rows, width] from a column of numbers, of lists, or of lists written as text."""
    cells = table.columns[name]
    if not pa.types.is_nested(cells.type):
        if not matches(table.take(np.arange(1)).spelling(name), r"^\[")[0]:
            return read_numbers(table, name)[:, None]
        spaced = pc.replace_substring_regex(table.spelling(name), r'[\[\],"]', " ")
        cells = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(spaced))
    try:
        lengths = to_numpy(pc.list_value_length(cells).fill_null(0))
        numbers = to_numpy(cells.flatten().cast(pa.float32()))
    except pa.ArrowException as error:
        raise InputError(f"{table.source}: {name} must hold lists of numbers: {error}") from error
    if (odd := lengths != lengths[0]).any():
        cause = f"{name} has {lengths[odd][0]} numbers, but the first row has {lengths[0]}."
        raise table.error(odd.argmax(), cause)
    return numbers.reshape(len(table), lengths[0])
