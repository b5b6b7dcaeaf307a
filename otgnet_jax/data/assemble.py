"""From checked tables to the fields of a `TemporalGraph`, in its one order."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otgnet_jax.data.codes import NO_LABEL, UNLABELLED
from otgnet_jax.data.nodes import (
    FeatureRows,
    NodeTable,
    first_positions,
    read_nodes,
    refuse_total_row,
)
from otgnet_jax.errors import InputError
from otgnet_jax.tables.columns import (
    as_text,
    find,
    invert,
    sorted_codes,
    to_arrow,
    to_numpy,
)
from otgnet_jax.tables.limits import check_feature_size, check_size
from otgnet_jax.tables.table import Table
from otgnet_jax.tables.times import Times, read_times

EDGE_COLUMNS = ("src", "dst", "time")
NODE_COLUMNS = ("node", "label")
OPTIONAL_NODE_COLUMNS = ("task", "split")


class Origins(NamedTuple):
    """Where a graph's parts were read from, for messages."""

    edges: str = "the events"
    nodes: str = "the nodes"
    features: str = "the features"


def assemble(
    edges: Table,
    node_table: Table,
    features: FeatureRows | None,
    edge_features: FeatureRows | None = None,
    *,
    partial: bool = False,
    unlisted: bool = False,
    known: Collection[str] | None = None,
) -> dict[str, Any]:
    """Checks the tables against each other. See `load` for `partial` and `known`.

    With `unlisted`, as in partial data, an end of an event needs no row in the node table.
    """
    if edge_features is not None:
        edge_features.check_rows(edges)
    if not partial:
        for table in (edges, node_table):
            refuse_no_rows(table)
    with ThreadPoolExecutor(1) as pool:
        times = pool.submit(read_times, edges)
        nodes = read_nodes(node_table, features=features)
        if not (partial or nodes.class_names):
            raise InputError(f"{node_table.source}: no row has a label, so there is no class.")
        cells = {end: edges.ids(end) for end in ("src", "dst")}
        refuse_total_row(node_table, "node", *cells.values())
        if partial or unlisted:
            ends = pa.concat_arrays(list(cells.values())).unique()
            if not partial and (find(nodes.ids, ends) < 0).all():
                node_table.refuse(
                    np.ones(1, bool), "node", f"is not in {edges.source}, nor is any."
                )
            nodes = with_unlisted(nodes, ends)
        found = pool.submit(find, cells["src"], nodes.ids)
        dst, src = find(cells["dst"], nodes.ids), found.result()
    lacking = f"has no row in {node_table.source}"
    unknown = np.zeros(len(nodes.ids), bool)
    if partial and known is not None:
        earlier = known if isinstance(known, np.ndarray) else list(known)
        unknown = (nodes.position < 0) & (find(nodes.ids, as_text(to_arrow(earlier))) < 0)
        lacking += " and is not a node of the earlier data"
    for end, codes in (("src", src), ("dst", dst)):
        if (bad := np.append(unknown, True)[codes]).any():
            listed = nodes.ids.take(np.flatnonzero(nodes.position >= 0))
            [twin] = near_misses(cells[end].slice(bad.argmax(), 1), listed)
            hint = f" Is it {listed[twin].as_py()!r}?" if twin >= 0 else ""
            edges.refuse(bad, end, f"{lacking}.{hint}")
    sources = Origins(edges.source, node_table.source, (features or node_table).source)
    fields = in_order(nodes, src, dst, times.result(), features, edge_features, partial)
    edges.warn_unused()
    node_table.warn_unused()
    return fields | {"sources": sources}


def refuse_no_rows(table: Table) -> None:
    if not len(table):
        raise InputError(f"{table.source}: there are no rows of data.")


def with_unlisted(nodes: NodeTable, cells: pa.Array) -> NodeTable:
    """Adds the ids in `cells` that have no row, without a label."""
    ids, codes = sorted_codes(pa.concat_arrays([nodes.ids, cells.unique()]))
    check_size("the data", "nodes", len(ids))

    def spread(values: np.ndarray, fill: int) -> np.ndarray:
        result = np.full(len(ids), fill, values.dtype)
        result[codes[: len(values)]] = values
        return result

    return replace(
        nodes,
        ids=ids,
        labels=spread(nodes.labels, NO_LABEL),
        split=spread(nodes.split, UNLABELLED),
        position=spread(nodes.position, -1),
    )


def in_order(
    nodes: NodeTable,
    src: np.ndarray,
    dst: np.ndarray,
    times: Times,
    features: FeatureRows | None,
    edge_features: FeatureRows | None = None,
    partial: bool = False,
) -> dict[str, Any]:
    """`src` and `dst` index `nodes`, so comparing them compares ids."""
    count = len(nodes.ids)
    pair = src.astype(np.int64) * count + dst
    order = sort_order(times.values, pair)
    ends = np.stack([src[order], dst[order]], axis=1).ravel()
    arrival = first_positions(ends, count).astype(np.int64)
    by_arrival = np.argsort(arrival * count + np.arange(count))
    number = invert(by_arrival)
    ids, position = to_numpy(nodes.ids.take(by_arrival)), nodes.position[by_arrival]
    features = features or FeatureRows("features", np.zeros((0, 0), np.float32))
    check_feature_size(features.source, count, features.values.shape[1])
    return dict(
        node_ids=ids,
        src=number[ends[0::2]],
        dst=number[ends[1::2]],
        time=times.values[order],
        features=features.gather(position, ids),
        labels=nodes.labels[by_arrival],
        class_names=nodes.class_names,
        split=nodes.split[by_arrival],
        class_task=nodes.class_task,
        dated=times.dated,
        listed=position >= 0 if partial else None,
        edge_features=_rows_in_order(edge_features, order, times.values, pair),
    )


def _rows_in_order(
    features: FeatureRows | None, order: np.ndarray, time: np.ndarray, pair: np.ndarray
) -> np.ndarray | None:
    """Events that differ only in their features are ordered by those, not by the file."""
    if features is None or not features.values.shape[1]:
        return None
    rows, time, pair = features.gather(order), time[order], pair[order]
    repeats = np.append(False, (time[1:] == time[:-1]) & (pair[1:] == pair[:-1]))[: len(order)]
    tied = np.flatnonzero(repeats | np.roll(repeats, -1))
    by_bytes = rows[tied].view(f"V{rows.itemsize * rows.shape[1]}").ravel().argsort()
    rows[tied] = rows[tied[by_bytes[np.cumsum(~repeats[tied])[by_bytes].argsort(kind="stable")]]]
    return rows


def sort_order(key: np.ndarray, tie_break: np.ndarray) -> np.ndarray:
    """Like `np.lexsort((tie_break, key))`, several times faster. Full ties are in any order."""
    order = np.arange(len(key)) if (key[1:] >= key[:-1]).all() else np.argsort(key)
    ordered = key[order]
    repeats = np.append(False, ordered[1:] == ordered[:-1])[: len(key)]
    tied = np.flatnonzero(repeats | np.roll(repeats, -1))
    members = order[tied]
    rank = invert(np.argsort(tie_break[members]))
    order[tied] = members[np.argsort(np.cumsum(~repeats[tied]) * len(tied) + rank)]
    return order


def near_misses(cells: pa.Array, ids: pa.Array) -> np.ndarray:
    """For each cell, an id that differs at most in case, leading zeros or a final ".0"; or -1."""
    loose = [
        pc.replace_substring_regex(pc.utf8_lower(text), r"^0+|\.0+$", "") for text in (cells, ids)
    ]
    return find(*loose)
