"""A data folder from a (user, item, time) log and an item table."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otgnet_jax.data.assemble import near_misses, refuse_no_rows, with_unlisted
from otgnet_jax.data.build.history import History
from otgnet_jax.data.build.links import Log, link_items, recent_history
from otgnet_jax.data.build.settings import choose_encoder, choose_settings
from otgnet_jax.data.build.text import encode
from otgnet_jax.data.folder import by_class, node_columns, write_edges
from otgnet_jax.data.graph import NO_LABEL
from otgnet_jax.data.in_memory import frame_table
from otgnet_jax.data.nodes import NodeTable, as_seen, read_nodes, refuse_conflicts, refuse_total_row
from otgnet_jax.data.reading import read_table
from otgnet_jax.data.writing import write_table
from otgnet_jax.errors import InputError
from otgnet_jax.tables.columns import (
    as_text,
    find,
    literal,
    sorted_codes,
    take,
    text_array,
    to_numpy,
)
from otgnet_jax.tables.files import check_unused, staged
from otgnet_jax.tables.limits import check_feature_size
from otgnet_jax.tables.table import Table
from otgnet_jax.tables.times import Times, read_times, spelt


@dataclass(frozen=True)
class BuildSummary:
    log_rows: int
    skipped_rows: int  # repeats, or older than their user's last touch in the previous build
    covered_until: str | None  # if all rows are skipped: the latest of those touches
    events: int
    new_items: int
    unlisted_items: int  # new in the log, with no row in the item table: no label, zero features
    changed_labels: int
    late_texts: int  # known items that had no text and now have one
    feature_recipe: str | None


def build(
    events: Any,
    items: Any,
    out: str | Path,
    *,
    previous: str | Path | None = None,
    links: int | None = None,
    window: str | float | None = None,
    glove: str | Path | None = None,
    text_width: int | None = None,
    user_column: str = "user",
    item_column: str = "item",
    time_column: str = "time",
    label_column: str = "label",
    text_columns: Sequence[str] = (),
    progress: bool = False,
) -> BuildSummary:
    """Links each touched item to the last `links` others of the same user, within `window`.

    `events` and `items` are files or data frames. With `previous`, the folder of the last build,
    its settings and users' history carry over, and `out` holds only what is new.
    """
    check_unused(Path(out))
    past = History.empty() if previous is None else History.read(Path(previous))
    if links is not None and links < 1:
        raise InputError(f"--links must be at least 1, not {links}.")
    text_columns = [text_columns] if isinstance(text_columns, str) else list(text_columns)
    optional = ["task", "split"] if text_columns else ["task", "split", "text"]
    table = _read("items", items, [item_column, label_column, *text_columns], optional, progress)
    texts = _texts(table, text_columns or ["text"])
    table = _renamed(table, item=item_column, label=label_column)
    listed = read_nodes(table, "item")
    _refuse_respelt(table, listed, past)
    if texts is not None and len(listed.ids) < len(table):
        first = listed.position[find(table.ids("item"), listed.ids)]
        with_text = replace(table, columns={**table.columns, "text": texts})
        refuse_conflicts(with_text, "item", "text", sorted_codes(texts)[1], first)
    wants_text = glove or text_width or (past.settings and past.settings.features)
    if texts is None and wants_text and (find(listed.ids, past.items) < 0).any():
        raise InputError(f"{table.source}: there is no column named text to make features from.")
    encoder = choose_encoder(texts is not None, past.settings, glove, text_width)

    rows = _read("events", events, [user_column, item_column, time_column], [], progress)
    if previous is None:
        refuse_no_rows(table)
        refuse_no_rows(rows)
    rows = _renamed(rows, user=user_column, item=item_column, time=time_column)
    times, log_rows = read_times(rows), len(rows)
    settings = choose_settings(rows, times, past.settings, links, window, encoder)
    if previous is not None:
        rows, times, until = _without_covered(rows, times, past)
    nodes, users, log = _coded(rows, times, table, listed, past)
    skipped_rows = 0 if previous is None else log_rows - int(log.new.sum())
    del rows, times

    labels, known, changed = _merge_labels(nodes, past)
    had_text = np.append(past.has_text, False)[find(nodes.ids, past.items)]
    has_text = np.zeros_like(had_text)
    if encoder is not None and texts is not None:
        filled = to_numpy(pc.not_equal(pc.utf8_trim_whitespace(texts), literal("")))
        has_text = np.append(filled, False)[nodes.position]
    late_text = known & has_text & ~had_text
    written = np.flatnonzero(~known | changed | late_text)
    unlisted = ~known & (nodes.position < 0)
    check_feature_size(table.source, len(written), settings.width)
    src, dst, time = link_items(log, settings.window, settings.links)
    if previous is None and not len(src):
        raise InputError(
            "No user touches two different items within the window, so the graph has no event."
        )
    columns = node_columns(nodes.ids, written, nodes.labels, nodes.class_names, nodes.split)
    if nodes.class_task is not None:  # as typed, so that months agree
        columns["task"] = _per_node(table.text("task"), nodes, written)
    with staged(Path(out)) as draft:
        write_edges(draft, nodes.ids, src, dst, Times(time, settings.dated))
        write_table(draft / "nodes.csv", columns)
        if encoder is not None:
            cells = _per_node(table.text("text") if texts is None else texts, nodes, written)
            np.save(draft / "features.npy", encode(encoder, cells))
        recent = recent_history(log, settings.window, settings.links)
        touches = take(users, log.user[recent]), take(nodes.ids, log.item[recent])
        build_id = _build_id(past.build, draft / "nodes.csv", src, dst, time)
        items_so_far = nodes.ids, labels, had_text | has_text
        history = History(settings, build_id, *items_so_far, *touches, log.time[recent])
        parent_name = None if previous is None else Path(previous).resolve().name
        history.write(draft, past.build or None, parent_name)
    return BuildSummary(
        log_rows=log_rows,
        skipped_rows=skipped_rows,
        covered_until=until if 0 < skipped_rows == log_rows else None,
        events=len(src),
        new_items=int((~known).sum()),
        unlisted_items=int(unlisted.sum()),
        changed_labels=int(changed.sum()),
        late_texts=int(late_text.sum()),
        feature_recipe=settings.features,
    )


def _without_covered(rows: Table, times: Times, past: History) -> tuple[Table, Times, str | None]:
    """Drops the rows from before their own user's last touch. Also names the latest such touch."""
    known, last = past.last_touch(rows.ids("user"))
    if not known.any():
        return rows, times, None
    fresh = ~known
    fresh[known] = times.values[known] >= last
    [until] = spelt(Times(last[[last.argmax()]], times.dated))
    return rows.take(np.flatnonzero(fresh)), Times(times.values[fresh], times.dated), until


def _build_id(parent: str, nodes_file: Path, *events: np.ndarray) -> str:
    """From the content, so that building a month again from the same files keeps the chain."""
    digest = hashlib.sha256(parent.encode() + nodes_file.read_bytes())
    for column in events:
        digest.update(column.data)
    return digest.hexdigest()[:16]


def _read(name: str, given: Any, required: list[str], optional: list[str], bar: bool) -> Table:
    if isinstance(given, str | PathLike):
        return read_table(Path(given), required, optional, progress=bar)
    return frame_table(name, given, required, optional)


def _renamed(table: Table, **names: str) -> Table:
    renamed = {new: table.columns[old] for new, old in names.items()}
    return replace(table, columns={**table.columns, **renamed})


def _texts(table: Table, names: list[str]) -> pa.Array | None:
    if names[0] not in table:
        return None
    return pc.binary_join_element_wise(*map(table.text, names), literal(" "))


def _per_node(cells: pa.Array, nodes: NodeTable, chosen: np.ndarray) -> pa.Array:
    """A column of the item table for the chosen nodes; empty for one without a row."""
    return take(pa.concat_arrays([text_array([""]), cells]), nodes.position[chosen] + 1)


def _coded(
    rows: Table, times: Times, table: Table, listed: NodeTable, past: History
) -> tuple[NodeTable, pa.Array, Log]:
    """All items so far, all users in the log and its history, and that log as numbers."""
    with ThreadPoolExecutor(1) as pool:
        users = pool.submit(lambda: sorted_codes(pa.concat_arrays([past.user, rows.ids("user")])))
        encoded = rows.ids("item").dictionary_encode()
        touched, which = encoded.dictionary, to_numpy(encoded.indices)
        refuse_total_row(table, "item", touched, past.items)
        familiar = pa.concat_arrays([listed.ids, past.items])
        strange = find(touched, familiar) < 0
        if strange.any():
            twin = np.where(strange, near_misses(touched, familiar), -1)[which]
            if (twin >= 0).any():
                other = familiar[twin[(twin >= 0).argmax()]].as_py()
                rows.refuse(twin >= 0, "item", f"has no row in {table.source}. Is it {other!r}?")
            if strange.all() and past.settings is None:
                rows.refuse(strange[which], "item", f"has no row in {table.source}, nor has any.")
        nodes = with_unlisted(listed, pa.concat_arrays([touched, past.items]))
        item = np.append(find(past.item, nodes.ids), find(touched, nodes.ids)[which])
        user_ids, user = users.result()
    log = Log.sorted(user, item, np.append(past.time, times.values), history=len(past.time))
    return nodes, user_ids, log


def _refuse_respelt(table: Table, listed: NodeTable, past: History) -> None:
    earlier = {as_seen(name): name for name in past.labels.unique().to_pylist()}
    for name in listed.class_names:
        if (before := earlier.get(as_seen(name), name)) != name:
            cause = f"differs from the earlier {before!r} only in letter case or spacing."
            table.refuse(table.strings("label") == name, "label", cause)


def _merge_labels(nodes: NodeTable, past: History) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """Each item's latest label, whether it was known, and whether its label has changed.

    An empty label does not erase a known one.
    """
    before = find(nodes.ids, past.items)
    old = take(pa.concat_arrays([text_array([""]), past.labels]), before + 1)
    given = as_text(by_class(nodes.labels, list(nodes.class_names)))
    changed = (before >= 0) & (nodes.labels != NO_LABEL) & to_numpy(pc.not_equal(old, given))
    return pc.if_else(pc.equal(given, literal("")), old, given), before >= 0, changed
