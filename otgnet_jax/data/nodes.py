"""Checking a node table and its features."""

import unicodedata
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otgnet_jax.data.codes import NO_LABEL, TEST, TRAIN, UNASSIGNED, UNLABELLED, VAL
from otgnet_jax.errors import InputError
from otgnet_jax.tables.columns import find, is_blank, matches, sorted_codes, text_array
from otgnet_jax.tables.limits import check_feature_size, check_size
from otgnet_jax.tables.numbers import read_numbers
from otgnet_jax.tables.table import Table

_SPLITS = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev"], VAL),
    **dict.fromkeys(["test", "testing"], TEST),
    "": UNASSIGNED,
}
_BLOCK_VALUES = 1 << 20


@dataclass(frozen=True, eq=False)
class NodeTable:
    ids: pa.Array  # distinct, and sorted as text
    labels: np.ndarray
    class_names: tuple[str, ...]
    split: np.ndarray
    class_task: np.ndarray | None
    position: np.ndarray  # of each node's first row in the table, or -1 if it has none


@dataclass(frozen=True, eq=False)
class FeatureRows:
    source: str
    values: np.ndarray  # [rows, width], possibly mapped from a file
    mapped: bool = False

    @classmethod
    def checked(cls, source: str, given: Any) -> "FeatureRows":
        try:
            values = np.asarray(given)
            values = values.astype(np.float64) if values.dtype == object else values
        except (TypeError, ValueError) as error:
            raise InputError(f"{source}: the features are no array of numbers: {error}") from error
        if values.dtype.kind not in "biuf" or values.ndim not in (1, 2):
            raise InputError(
                f"{source}: features are real numbers of shape (rows, width), not "
                f"{values.dtype} of shape {values.shape}."
            )
        values = values[:, None] if values.ndim == 1 else values
        check_feature_size(source, *values.shape)
        return cls(source, values)

    @classmethod
    def from_file(cls, path: Path) -> "FeatureRows":
        try:
            values = np.lib.format.open_memmap(path, mode="r")
        except (OSError, ValueError) as error:
            raise InputError(f"{path}: is not a whole .npy array of numbers: {error}") from error
        return replace(cls.checked(str(path), values), mapped=True)

    def check_rows(self, table: Table) -> None:
        if len(self.values) != len(table):
            raise InputError(
                f"{self.source}: has {len(self.values):,} rows, but {table.source} has "
                f"{len(table):,}. It needs one row for each of those, in the same order."
            )

    def gather(self, rows: np.ndarray, ids: np.ndarray | None = None) -> np.ndarray:
        """These rows as float32, with zeros for row -1. `ids` name their nodes in an error."""
        width = self.values.shape[1]
        result = np.zeros((len(rows), width), np.float32)
        step = _BLOCK_VALUES // max(width, 1)
        order = np.argsort(rows)[(rows < 0).sum() :]  # in the file's order
        for start in range(0, len(order) if self.values.size else 0, step):
            wanted = rows[places := order[start : start + step]]
            # A mapping holds on to all pages read, which would double the memory of a large file.
            values = self.from_file(Path(self.source)).values if self.mapped else self.values
            with np.errstate(over="ignore"):
                result[places] = block = values[wanted].astype(np.float32, copy=False)
            if not np.isfinite(block).all():
                at, column = np.argwhere(~np.isfinite(block))[0]
                node = "" if ids is None else f"; node {ids[places[at]]!r}"
                raise InputError(
                    f"{self.source}, row {wanted[at]} (counted from 0{node}): "
                    f"feature {column} is {self.values[wanted[at], column]}, not a finite float32."
                )
        return result


def read_nodes(table: Table, key: str = "node", features: FeatureRows | None = None) -> NodeTable:
    """A node may have several rows if they agree."""
    if features is not None:
        features.check_rows(table)
    cells = table.ids(key)
    ids, node = sorted_codes(cells)
    check_size(table.source, "nodes", len(ids))
    class_names, labels = read_labels(table)
    if "label" in map(str.casefold, class_names):
        repeated = matches(cells, f"(?i)^{key}$") & matches(table.text("label"), "(?i)^label$")
        table.refuse(repeated, key, "repeats the header. Delete this row.")
    split = _read_split(table, labels)
    first = first_positions(node, len(ids))
    refuse_conflicts(table, key, "label", labels, first[node])
    refuse_conflicts(table, key, "split", split, first[node])
    if features is not None:
        again = np.flatnonzero(first[node] != np.arange(len(table)))
        differs = (features.values[again] != features.values[first[node[again]]]).any(axis=1)
        table.take(again).refuse(differs, key, "is listed twice, with different features.")
    class_task = _read_tasks(table, labels, len(class_names))
    return NodeTable(ids, labels[first], class_names, split[first], class_task, first)


def read_labels(table: Table) -> tuple[tuple[str, ...], np.ndarray]:
    """The sorted class names, and each row's class or NO_LABEL."""
    distinct, labels = sorted_codes(table.text("label"))
    if len(distinct) and not distinct[0].as_py():
        distinct, labels = distinct[1:], labels + NO_LABEL
    check_size(table.source, "classes", len(distinct))
    names = tuple(distinct.to_pylist())
    seen: dict[str, int] = {}
    for label, name in enumerate(names):
        if (other := seen.setdefault(as_seen(name), label)) != label:
            rare, common = sorted((labels == label, labels == other), key=np.count_nonzero)
            table.refuse(
                rare,
                "label",
                f"differs from {table.cell('label', common.argmax())} in row "
                f"{table.rows[common.argmax()]} only in letter case or spacing. Spell one class "
                "one way, and two classes apart.",
            )
    return names, labels


def as_seen(name: str) -> str:
    """Class names with the same result are taken for two spellings of one class."""
    words = unicodedata.normalize("NFKC", name).casefold().split()
    return "".join(filter(str.isprintable, " ".join(words)))


def refuse_total_row(table: Table, key: str, *touched: pa.Array) -> None:
    """A spreadsheet's closing sum, or a closing rule, would pass for one more node."""
    last = table.take(np.arange(len(table))[-1:])
    total = matches(last.text(key), r"(?i)^(((grand )?totals?|sum):?|[[:punct:]]{3,})$")
    if total.any() and all(find(last.text(key), ids)[0] < 0 for ids in touched):
        cause = "looks like a row of totals or a rule. Delete it, or move it up if it is real."
        last.refuse(total, key, cause)


def first_positions(codes: np.ndarray, count: int) -> np.ndarray:
    """Where each code first occurs, or `len(codes)` if it never does."""
    first = np.full(count, len(codes), np.int32)
    np.minimum.at(first, codes, np.arange(len(codes), dtype=np.int32))
    return first


def refuse_conflicts(
    table: Table, key: str, name: str, values: np.ndarray, first: np.ndarray
) -> None:
    """Every row must agree in the column `name` with the `first` row of its `key`."""
    if (differs := values != values[first]).any():
        at = differs.argmax()
        raise table.error(
            at,
            f"{key} {table.cell(key, at)} has the {name} {table.cell(name, at)} here, but "
            f"{table.cell(name, first[at])} in row {table.rows[first[at]]}.",
        )


def _read_split(table: Table, labels: np.ndarray) -> np.ndarray:
    split = np.full(len(table), UNASSIGNED, np.int8)
    labelled = labels != NO_LABEL
    if "split" in table:
        spelling = find(pc.utf8_lower(table.text("split")), text_array(_SPLITS))
        table.refuse((spelling < 0) & labelled, "split", "is not train, val, test or empty.")
        split = np.array(list(_SPLITS.values()), np.int8)[spelling]
    split[~labelled] = UNLABELLED
    return split


def _read_tasks(table: Table, labels: np.ndarray, classes: int) -> np.ndarray | None:
    """Each class's task, renumbered from 0. A task without a label says nothing."""
    if "task" not in table:
        return None
    labelled = labels != NO_LABEL
    stated = np.flatnonzero(labelled & ~is_blank(table.text("task")))
    if not len(stated):
        return None
    rows = table.take(stated)
    tasks = read_numbers(rows, "task")
    first = first_positions(labels[stated], classes)
    refuse_conflicts(rows, "label", "task", tasks, first[labels[stated]])
    lacking = labelled & (first[labels] == len(stated))
    table.refuse(lacking, "label", "has no task in any row, while other classes have one.")
    return np.unique(tasks[first], return_inverse=True)[1].astype(np.int32)
