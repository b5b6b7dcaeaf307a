"""The steps that the paper's three graphs share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from otgnet_jax.data.build.links import link_items
from otgnet_jax.data.build.text import TextEncoder, encode
from otgnet_jax.data.changes import joined_touches
from otgnet_jax.data.folder import coded
from otgnet_jax.data.graph import TemporalGraph, Touches
from otgnet_jax.errors import InputError
from otgnet_jax.tables.columns import find, sorted_codes, text_array
from otgnet_jax.tables.limits import check_feature_size, check_size


@dataclass(frozen=True)
class Recipe:
    bounds: Sequence[str]  # dates: each period's start, and the last one's end
    classes_per_task: int
    window: int  # nanoseconds
    choosing_order: Sequence[int] | None = None  # of the periods; by time if None
    skip_largest: int = 0
    banned: Sequence[str] = ()
    most_ends: int | None = None  # after so many, a class gets no more events within itself


class LogRows(NamedTuple):
    """Part of a log. A row with an empty label is ignored."""

    user: pa.Array
    item: pa.Array
    label: pa.Array
    time: np.ndarray  # nanoseconds since 1970


def paper_graph(parts: Iterable[LogRows], recipe: Recipe) -> tuple[TemporalGraph, np.ndarray]:
    """The graph without features, and each log row's node, or -1 for a row that is not kept."""
    rows = _joined(parts)
    items, item = sorted_codes(rows.item)
    names, label = sorted_codes(rows.label)
    bounds = np.array(recipe.bounds, "datetime64[ns]").astype(np.int64)
    period = np.searchsorted(bounds, rows.time, "right") - 1
    usable = (period >= 0) & (period < len(bounds) - 1)
    usable &= label != find(text_array([""]), names)[0]
    # An item that is filed under two classes goes to the first by name.
    item_label = np.full(len(items), len(names) - 1, np.int32)
    np.minimum.at(item_label, item[usable], label[usable])

    active = [np.unique(item[usable & (period == k)]) for k in range(len(bounds) - 1)]
    sizes = [np.bincount(item_label[members], minlength=len(names)) for members in active]
    class_task = _choose_classes(sizes, names.to_pylist(), recipe)
    kept = np.flatnonzero(usable & (class_task[item_label[item]] == period))

    users = sorted_codes(rows.user.take(kept))[1]
    log = joined_touches(Touches(users, item[kept], rows.time[kept]))
    src, dst, time = link_items(log, recipe.window, cap=None, merge=False)
    if recipe.most_ends is not None:
        spared = ~_crowded(item_label[src], item_label[dst], recipe.most_ends)
        src, dst, time = src[spared], dst[spared], time[spared]
    if not len(src):
        raise InputError("No user touches two items of the chosen classes within the window.")
    nodes = np.union1d(src, dst)
    graph = TemporalGraph.from_arrays(
        coded(src, items),
        coded(dst, items),
        pa.array(time).cast(pa.timestamp("ns")),
        names.take(item_label[nodes]),
        node_ids=items.take(nodes),
        tasks=class_task[item_label[nodes]],
    )
    owner = np.full(len(item), -1, np.int32)
    owner[kept] = find(items, text_array(graph.node_ids))[item[kept]]
    return graph, owner


def with_text_features(
    graph: TemporalGraph, owner: np.ndarray, texts: Iterable[pa.Array], encoder: TextEncoder
) -> TemporalGraph:
    """Each node gets the mean vector of its rows' texts. `texts` walks the log a second time."""
    nodes = len(graph.node_ids)
    check_feature_size("the log", nodes, encoder.width)
    features, start = np.zeros((nodes, encoder.width), np.float32), 0
    for part in texts:
        owners = owner[start : start + len(part)]
        start += len(part)
        kept = np.flatnonzero(owners >= 0)
        present, which = np.unique(owners[kept], return_inverse=True)
        entries = (np.ones(len(kept), np.float32), (which, np.arange(len(kept))))
        adder = sparse.csr_array(entries, shape=(len(present), len(kept)))
        features[present] += adder @ encode(encoder, part.take(kept))
    features /= np.bincount(owner[owner >= 0], minlength=nodes)[:, None]
    return replace(graph, features=features, feature_recipe=encoder.recipe)


def _joined(parts: Iterable[LogRows]) -> LogRows:
    held, count = [], 0
    for part in parts:
        held.append(part)
        count += len(part.time)
        check_size("the log", "rows", count)
    if not count:
        raise InputError("The log has no rows.")
    user, item, label, time = zip(*held, strict=True)
    return LogRows(
        pa.concat_arrays(user),
        pa.concat_arrays(item),
        pa.concat_arrays(label),
        np.concatenate(time),
    )


def _choose_classes(sizes: list[np.ndarray], names: list[str], recipe: Recipe) -> np.ndarray:
    """Each class's period, or -1. A period takes its largest classes that are still free."""
    class_task = np.full(len(names), -1)
    allowed = np.array([name not in recipe.banned for name in names])
    for period in recipe.choosing_order or range(len(sizes)):
        ranked = np.argsort(-sizes[period], kind="stable")[recipe.skip_largest :]
        free = ranked[(allowed & (class_task < 0) & (sizes[period] > 0))[ranked]]
        if len(free) < recipe.classes_per_task:
            raise InputError(
                f"The period from {recipe.bounds[period]} has {len(free)} classes to choose from, "
                f"and needs {recipe.classes_per_task}. Is part of the download missing?"
            )
        class_task[free[: recipe.classes_per_task]] = period
    return class_task


def _crowded(first: np.ndarray, second: np.ndarray, most_ends: int) -> np.ndarray:
    """Events within a class that has had `most_ends` event ends before them."""
    crowded = np.zeros(len(first), bool)
    for label in np.unique(first):
        ends = (first == label).astype(np.int64) + (second == label)
        crowded |= (ends == 2) & (np.cumsum(ends) - ends >= most_ends)
    return crowded
