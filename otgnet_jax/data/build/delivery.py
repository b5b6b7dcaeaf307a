"""Reading and checking one build's item table, log and removals."""

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import compress
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otgnet_jax.data import changes
from otgnet_jax.data.assemble import near_misses, with_unlisted
from otgnet_jax.data.graph import Touches
from otgnet_jax.data.in_memory import frame_table
from otgnet_jax.data.ledger import Ledger, user_keys
from otgnet_jax.data.nodes import NodeTable, read_nodes, refuse_conflicts, refuse_total_row
from otgnet_jax.data.reading import read_table
from otgnet_jax.errors import InputError, warn
from otgnet_jax.tables.columns import SCIENTIFIC, find, literal, matches, sorted_codes, to_numpy
from otgnet_jax.tables.table import Table, column_key
from otgnet_jax.tables.times import Times, read_times

# What exports write where nobody was logged in. Na and Nan are also names, so their case counts.
_NOBODY = (
    r"^(|NA|NaN|nan|-|--|\?|-1|\\N|[0-]{36}|(?i:#?n/a|<na>|null|none|nil|undefined|unknown|guest"
    r"|anon|anonymous|\(not set\)|\[deleted\]))$"
)
_BUSY_ROWS, _BUSY_FACTOR = 20, 5  # a user with this many times the next one's rows is suspect


class Items(NamedTuple):
    table: Table
    nodes: NodeTable
    texts: np.ndarray | None  # one per row of the table


class LogTable(NamedTuple):
    rows: Table
    times: Times
    items: pa.DictionaryArray
    by_user: np.ndarray  # which rows name a user, as opposed to a guest
    users: np.ndarray  # the hash of each row's user


def read_items(
    source: Any,
    item: str,
    label: str,
    text: Sequence[str],
    columns: Collection[str],
    past: Ledger,
    progress: bool,
) -> Items:
    """`columns` are those to make features from."""
    text = as_list(text)
    if column_key(label) in columns:
        raise InputError(f"--feature-column {label}: a label cannot be its own feature.")
    optional = ["task", "split", *columns] + ["text"] * (not text)
    required = [item, label, *text, *(() if len(past.ids) else columns)]
    table = read_any("items", source, required, optional, progress)
    table.warn_unused("--text-column and --feature-column take them in.")
    parts = [table.spelling(name) for name in text or ["text"] if name in table]
    table = _renamed(table, item=item, label=label)
    nodes = read_nodes(table, "item")
    if pair := changes.respelt(nodes.class_names, set(past.label)):
        cause = f"differs from the earlier {pair[1]!r} only in letter case or spacing."
        table.refuse(to_numpy(table.text("label")) == pair[0], "label", cause)
    if parts:
        joined = pc.utf8_trim_whitespace(pc.binary_join_element_wise(*parts, literal(" ")))
        table = replace(table, columns={**table.columns, "text": joined})
    if len(nodes.ids) < len(table):
        first = nodes.position[find(table.ids("item"), nodes.ids)]
        for name in ("text", *columns):
            refuse_conflicts(table, "item", name, sorted_codes(table.text(name))[1], first)
    return Items(table, nodes, to_numpy(joined) if parts else None)


def read_log(source: Any, user: str, item: str, time: str, progress: bool) -> LogTable:
    rows = read_any("events", source, [user, item, time], [], progress)
    rows.warn_unused()
    rows = _renamed(rows, user=user, item=item, time=time)
    with ThreadPoolExecutor(1) as pool:
        times = pool.submit(read_times, rows)
        items = pool.submit(lambda: rows.ids("item").dictionary_encode())
        names = rows.text("user").dictionary_encode()
        by_user = ~matches(names.dictionary, _NOBODY)[to_numpy(names.indices)]
        users = user_keys(names)
    long_numbers = matches(names.dictionary, SCIENTIFIC).any()
    if pa.types.is_floating(rows.columns["user"].type) or long_numbers:
        rows.take(np.flatnonzero(by_user)).ids("user")  # refuses ids that have lost digits
    return LogTable(rows, times.result(), items.result(), by_user, users)


def refuse_other_clock(log: LogTable, past: Ledger, dated: bool) -> None:
    rows, stored = log.rows, past.touches.time
    if len(rows) and log.times.dated != dated:
        kind = "dates" if dated else "numbers"
        raise rows.error(0, f"time {rows.cell('time', 0)} follows a build whose times are {kind}.")
    if not dated and (odd := changes.in_another_unit(log.times.values, stored)).any():
        cause = f"is in another unit than the earlier builds' times, which end at {stored.max()}."
        rows.refuse(odd, "time", cause)


def with_log_items(items: Items, log: LogTable, past: Ledger) -> tuple[NodeTable, Touches]:
    """All items so far, and the log's rows that name a user, as numbers."""
    rows, source = log.rows, items.table.source
    touched, which = log.items.dictionary, to_numpy(log.items.indices)
    refuse_total_row(items.table, "item", touched, past.ids)
    familiar = pa.concat_arrays([items.nodes.ids, past.ids])
    strange = find(touched, familiar) < 0
    if strange.any():
        twin = np.where(strange, near_misses(touched, familiar), -1)[which]
        if (twin >= 0).any():
            other = familiar[twin[(twin >= 0).argmax()]].as_py()
            rows.refuse(twin >= 0, "item", f"has no row in {source}. Is it {other!r}?")
        if strange.all() and not len(past.ids):
            rows.refuse(strange[which], "item", f"has no row in {source}, nor has any.")
    nodes = with_unlisted(items.nodes, pa.concat_arrays([touched, past.ids]))
    touches = Touches(log.users, find(touched, nodes.ids)[which], log.times.values)
    return nodes, touches.take(log.by_user)


def warn_of_a_crowd(log: LogTable, removed: np.ndarray) -> None:
    """An id such as 0 may stand for all guests, and only its number of rows shows that."""
    users, rows = np.unique(log.users[log.by_user], return_counts=True)
    rows[np.isin(users, removed)] = 0
    if len(rows) > 1 and rows.max() >= max(_BUSY_ROWS, _BUSY_FACTOR * np.partition(rows, -2)[-2]):
        user = log.rows.cell("user", (log.users == users[rows.argmax()]).argmax())
        warn(
            f"{log.rows.source}: user {user} has {rows.max():,} rows, far more than any other. "
            f"If that id stands for guests, add --guest {user}."
        )


def removed_keys(
    ids: Sequence[str], option: str, present: np.ndarray | None = None, earlier: Any = ()
) -> np.ndarray:
    """The hashes of these ids and the `earlier` ones. Each must be `present`, if that is given."""
    names = Table.from_columns(option, {"id": as_list(ids)}).text("id").to_pylist()
    found, earlier = changes.keys(names), np.asarray(earlier, np.uint64)
    if present is not None and len(found):
        for name in compress(names, ~np.isin(found, np.append(present, earlier))):
            raise InputError(f"{option} {name!r}: neither these files nor earlier ones have it.")
    return np.union1d(found, earlier)


def read_any(
    name: str, given: Any, required: list[str], optional: Sequence[str] = (), bar: bool = False
) -> Table:
    if isinstance(given, str | PathLike):
        return read_table(Path(given), required, optional, progress=bar)
    return frame_table(name, given, required, optional)


def as_list(names: Any) -> list[str]:
    return [names] if isinstance(names, str | int) else list(names)  # type: ignore[list-item]


def _renamed(table: Table, **names: str) -> Table:
    renamed = {new: table.columns[old] for new, old in names.items()}
    return replace(table, columns={**table.columns, **renamed})
