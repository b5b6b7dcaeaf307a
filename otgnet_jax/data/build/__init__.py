"""A data folder from a (user, item, time) log and an item table."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from otgnet_jax.data import changes
from otgnet_jax.data.assemble import refuse_no_rows
from otgnet_jax.data.build.delivery import (
    Items,
    read_items,
    read_log,
    refuse_other_clock,
    removed_keys,
    warn_of_a_crowd,
    with_log_items,
)
from otgnet_jax.data.build.embeddings import read_embeddings
from otgnet_jax.data.build.features import (
    Content,
    choose_encoder,
    choose_layout,
    refuse_lacking,
    wanted_columns,
)
from otgnet_jax.data.build.links import link_items
from otgnet_jax.data.build.settings import BuildSettings, choose_settings, read_settings
from otgnet_jax.data.build.text import hashed_width
from otgnet_jax.data.codes import NO_LABEL, UNASSIGNED, UNLABELLED
from otgnet_jax.data.folder import node_columns, read_recipe, write_edges, write_recipe
from otgnet_jax.data.graph import Removals
from otgnet_jax.data.ledger import Ledger, read_ledger
from otgnet_jax.data.nodes import NodeTable
from otgnet_jax.data.writing import write_table
from otgnet_jax.errors import InputError
from otgnet_jax.tables.columns import find
from otgnet_jax.tables.files import check_unused, staged
from otgnet_jax.tables.limits import check_feature_size
from otgnet_jax.tables.times import Times


@dataclass(frozen=True)
class BuildSummary:
    log_rows: int
    skipped_rows: int  # repeats, or rows of removed users and items
    guest_rows: int  # with no user, or a placeholder for one
    events: int  # new ones
    withdrawn_events: int  # earlier links that late or removed touches have undone
    new_items: int
    unlisted_items: int  # new in the log, with no row in the item table: no label, zero features
    changed_labels: int
    edited_items: int  # known items with a new text or new features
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
    encoder: str | Path | None = None,
    features: Any = None,
    feature_columns: Sequence[str] = (),
    user_column: str = "user",
    item_column: str = "item",
    time_column: str = "time",
    label_column: str = "label",
    text_columns: Sequence[str] = (),
    guests: Sequence[str] = (),
    remove_users: Sequence[str] = (),
    remove_items: Sequence[str] = (),
    remove_labels: Sequence[str] = (),
    progress: bool = False,
) -> BuildSummary:
    """Links each touched item to the last `links` others of the same user, within `window`.

    `events`, `items` and `features` are files or data frames. With `previous`, the folder of the
    last build, its settings and facts carry over,
    and the graph in `out` holds only what has changed.
    """
    check_unused(Path(out))
    if links is not None and links < 1:
        raise InputError(f"--links must be at least 1, not {links}.")
    recipe = {} if previous is None else read_recipe(Path(previous))
    inherited, layout, past = None, None, Ledger.empty()
    if previous is not None:
        inherited = read_settings(Path(previous), recipe)
        layout = inherited.layout
        past = read_ledger(Path(previous), recipe, sum(layout.stored_widths))
    columns = wanted_columns(feature_columns, layout)
    given = read_items(items, item_column, label_column, text_columns, columns, past, progress)
    log = read_log(events, user_column, item_column, time_column, progress)
    if inherited is None:
        refuse_no_rows(given.table)
        refuse_no_rows(log.rows)
    else:
        refuse_other_clock(log, past, inherited.dated)
    embeddings = None if features is None else read_embeddings(features, item_column, label_column)
    coder = choose_encoder(given.texts is not None, layout, glove, text_width, encoder, progress)
    layout = choose_layout(layout, coder, embeddings, columns, given)
    content = Content(layout, coder, embeddings, given)
    refuse_lacking(content, past)
    settings = choose_settings(log.times.dated, inherited, links, window, layout)
    past = past if inherited else Ledger.empty(sum(layout.stored_widths))

    nodes, touches = with_log_items(given, log, past)
    item_keys = changes.keys(nodes.ids.to_pylist())
    users = np.append(past.touches.user, touches.user)
    removals = Removals(
        np.union1d(
            removed_keys(remove_users, "--remove-user", users, past.removals.users),
            removed_keys(guests, "--guest"),
        ),
        removed_keys(remove_items, "--remove-item", item_keys, past.removals.items),
        removed_keys(remove_labels, "--remove-label", item_keys),
    )
    warn_of_a_crowd(log, removals.users)
    log_rows, user_rows = len(log.rows), len(touches.time)
    del log, users  # the text of a large log outweighs all the rest
    pa.default_memory_pool().release_unused()
    gone, unlabelled = np.isin(item_keys, removals.items), np.isin(item_keys, removals.labels)
    before = past.with_ids(nodes.ids)
    touches = changes.joined_touches(before.touches, touches)
    touches = touches.take(~(gone[touches.item] | np.isin(touches.user, removals.users)))
    now = replace(before, label=before.label.copy(), touches=touches, removals=removals)

    src, dst, time, withdrawn = _new_links(now, before, settings)
    if previous is None and not len(src):
        raise InputError(
            "No user touches two different items within the window, so the graph has no event."
        )
    known = find(nodes.ids, past.ids) >= 0
    width = hashed_width(layout.text) + now.features.shape[1]
    check_feature_size(given.table.source, len(nodes.ids), width)
    relabelled, edited = _enter_labels(now, nodes, unlabelled), content.enter(now, nodes, gone)
    written = np.setdiff1d(np.r_[np.flatnonzero(~known), relabelled, edited], np.flatnonzero(gone))
    with staged(Path(out)) as draft, ThreadPoolExecutor(1) as pool:
        edges = pool.submit(write_edges, draft, nodes.ids, src, dst, Times(time, settings.dated))
        _write_nodes(draft, nodes, given, written, unlabelled)
        if width:
            content.write(draft / "features.npy", now, written)
        (now.with_ids(nodes.ids.filter(~gone)) if gone.any() else now).write(draft)
        write_recipe(
            draft,
            id=_build_id(recipe.get("id", ""), draft / "nodes.csv", now, written, settings),
            parent=recipe.get("id"),
            parent_name=None if previous is None else Path(previous).resolve().name,
            events=len(src),
            features=layout.recipe,
            **asdict(settings),
        )
        edges.result()
    kept = ~(gone[before.touches.item] | np.isin(before.touches.user, removals.users))
    return BuildSummary(
        log_rows=log_rows,
        skipped_rows=user_rows + int(kept.sum()) - len(touches.time),
        guest_rows=log_rows - user_rows,
        events=len(src),
        withdrawn_events=withdrawn,
        new_items=int((~known & ~gone).sum()),
        unlisted_items=int((~known & ~gone & (nodes.position < 0)).sum()),
        changed_labels=int((now.label != before.label)[known].sum()),
        edited_items=int(known[edited].sum()),
        feature_recipe=layout.recipe,
    )


def _new_links(
    now: Ledger, before: Ledger, settings: BuildSettings
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Also counts the earlier links that no longer hold."""
    linked, earlier = (
        link_items(each.touches, settings.window, settings.links) for each in (now, before)
    )
    is_new = changes.find_events(linked, earlier) < 0
    src, dst, time = linked if is_new.all() else (column[is_new] for column in linked)
    return src, dst, time, len(earlier[0]) - int((~is_new).sum())


def _enter_labels(ledger: Ledger, nodes: NodeTable, removed: np.ndarray) -> np.ndarray:
    """Writes them into the ledger, and gives the items whose label or split the table changed."""
    rows = np.flatnonzero(nodes.labels != NO_LABEL)
    labels = np.array(nodes.class_names, object)[nodes.labels[rows]]
    changed = np.union1d(
        changes.overwrite(ledger.label, rows, labels, blank=""),
        changes.overwrite(ledger.split, rows, nodes.split[rows], blank=UNASSIGNED),
    )
    ledger.label[removed], ledger.split[removed] = "", UNASSIGNED
    return changed


def _write_nodes(
    folder: Path, nodes: NodeTable, given: Items, rows: np.ndarray, unlabelled: np.ndarray
) -> None:
    labels = np.where(unlabelled, NO_LABEL, nodes.labels)
    split = np.where(unlabelled, UNLABELLED, nodes.split)
    columns = node_columns(nodes.ids, rows, labels, nodes.class_names, split)
    if nodes.class_task is not None:  # as typed, so that months agree
        columns["task"] = np.append(given.table.strings("task"), "")[nodes.position[rows]]
    write_table(folder / "nodes.csv", columns)


def _build_id(
    parent: str, nodes_file: Path, ledger: Ledger, written: np.ndarray, settings: BuildSettings
) -> str:
    """From the content, so that building a month again from the same files keeps the chain."""
    digest = hashlib.sha256(
        f"{parent} {settings.links} {settings.window}".encode() + nodes_file.read_bytes()
    )
    digest.update("\0".join(ledger.text[written]).encode())
    for array in (*ledger.touches, *ledger.removals, ledger.features[written].ravel()):
        digest.update(array.data)
    return digest.hexdigest()[:16]
