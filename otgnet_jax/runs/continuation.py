"""Joins a later delivery to the facts that a checkpoint holds, by the rule of `data.changes`."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from otgnet_jax.data import changes
from otgnet_jax.data.build.links import link_items
from otgnet_jax.data.build.text import hashed_width
from otgnet_jax.data.folder import read_build
from otgnet_jax.data.graph import (
    NO_LABEL,
    TRAIN,
    UNASSIGNED,
    UNLABELLED,
    Removals,
    TemporalGraph,
    Touches,
)
from otgnet_jax.data.load import load
from otgnet_jax.errors import InputError
from otgnet_jax.graph.facts import Facts
from otgnet_jax.graph.history import Period
from otgnet_jax.graph.neighbours import Events
from otgnet_jax.graph.protocol import draw_split, first_training_events
from otgnet_jax.registry import make_learner
from otgnet_jax.runs.admission import check_chain, check_fits
from otgnet_jax.runs.catalogue import REMOVED, Catalogue, touches_by_row
from otgnet_jax.runs.checkpoint import Checkpoint
from otgnet_jax.runs.learning import starts_anew
from otgnet_jax.tables.columns import find, sorted_codes, text_array


class Continuation(NamedTuple):
    catalogue: Catalogue
    period: Period
    rows: np.ndarray  # the catalogue's row for each node of the graph
    skipped_events: int
    idle: bool  # the delivery changes no fact


def later_graph(last: Checkpoint, data: TemporalGraph | str | Path) -> TemporalGraph:
    if isinstance(data, TemporalGraph):
        return data
    # First, as a missing month would otherwise show as an unknown node.
    check_chain(last, read_build(Path(data).expanduser()))
    grouping = last.config.classes_per_task
    return load(data, classes_per_task=grouping, partial=True, known=last.catalogue.ids)


def with_delivery(source: dict[str, Any], graph: TemporalGraph) -> dict[str, Any]:
    """`builds` lists the id of each folder learned so far; None for data made by other means."""
    source = source | {"builds": [*source.get("builds", []), graph.build and graph.build.id]}
    source["name"] = Path(graph.sources.edges).parent.name
    return source | ({"linking": [graph.log.window, graph.log.links]} if graph.log else {})


def continue_with(last: Checkpoint, graph: TemporalGraph, learning: bool) -> Continuation:
    """When `learning`, newly labelled nodes are split and new classes join the learned ones."""
    old, stored = last.catalogue, last.history.facts
    rows = find(text_array(graph.node_ids), text_array(old.ids)).copy()
    is_new = rows < 0
    check_chain(last, graph.build)
    check_fits(last, graph, is_new)
    rows[is_new] = len(old.ids) + np.arange(is_new.sum())
    removals = graph.log.removals if graph.log else Removals()
    facts, edited = _with_nodes(stored, graph, rows)
    facts = facts.with_hashed(hashed_width(last.source["recipe"]))
    catalogue = _with_labels(old, graph, rows, np.isin(facts.keys, removals.labels))
    gone = np.isin(facts.keys, removals.items)
    facts, first_event, skipped = _with_events(last, facts, graph, rows, catalogue.ids, gone)
    unchanged = map(np.array_equal, _told(old, stored), _told(catalogue, facts))
    idle = not (len(edited) or gone.any()) and all(unchanged)

    anew = starts_anew(make_learner(last.config), facts.names_tasks)
    if gone.any():
        catalogue, facts, rows = _without(catalogue, facts, rows, gone, keep_rows=not anew)
    if learning or anew:
        catalogue = _with_split(catalogue, last.config.split_seed, anew)
        catalogue = _with_classes(catalogue, graph, rows, len(last.log), anew)
    else:
        catalogue.split[catalogue.split == UNASSIGNED] = TRAIN
    period = catalogue.period(facts, first_event)
    period = period if anew else period._replace(edited=edited)
    return Continuation(catalogue, period, rows, skipped, idle)


def _told(catalogue: Catalogue, facts: Facts) -> list[np.ndarray]:
    """The labels, events and touches, as arrays to compare."""
    touches = [np.sort(column) for column in facts.touches or [np.zeros(0)] * 3]
    return [catalogue.truth, catalogue.stated, *facts.events, facts.edge_features, *touches]


def _with_nodes(old: Facts, graph: TemporalGraph, rows: np.ndarray) -> tuple[Facts, np.ndarray]:
    """Also gives the known nodes whose features or text have changed."""
    known, added = len(old.keys), graph.node_ids[rows >= len(old.keys)]
    features, edited = np.pad(old.features, ((0, len(added)), (0, 0))), rows[:0]
    if graph.features.any():
        given = graph.features[:, old.dropped_width :]
        filled = given.any(axis=1)
        # Zeros stand in for rows that are left out, unless the delivery restates known ones.
        if graph.build is None and features[rows[filled]].any():
            filled |= True if graph.listed is None else graph.listed
        edited = changes.overwrite(features, rows[filled], given[filled], blank=np.nan)
    texts = old.texts
    if texts is not None or graph.texts is not None:
        texts = np.full(len(features), "", object)
        texts[:known] = "" if old.texts is None else old.texts
        if graph.texts is not None:
            edited = np.union1d(edited, changes.overwrite(texts, rows, graph.texts, blank=""))
    facts = old._replace(
        features=features,
        texts=texts,
        keys=np.append(old.keys, changes.keys(added)),
        names_tasks=old.names_tasks or graph.class_task is not None,
    )
    return facts, edited[edited < known]


def _with_labels(
    old: Catalogue, graph: TemporalGraph, rows: np.ndarray, unlabelled: np.ndarray
) -> Catalogue:
    """A node that gets its first label is UNASSIGNED. A corrected one keeps its part."""
    names = tuple(dict.fromkeys(old.class_names + graph.class_names))
    given = np.array([*map(names.index, graph.class_names), NO_LABEL])[graph.labels]
    ids = np.append(old.ids, graph.node_ids[rows >= len(old.ids)])
    added = 0, len(ids) - len(old.ids)
    truth = np.pad(old.truth, added, constant_values=NO_LABEL)
    split, stated = (np.pad(c, added, constant_values=UNLABELLED) for c in (old.split, old.stated))
    relabelled = changes.overwrite(truth, rows, given, blank=NO_LABEL)
    first = relabelled[split[relabelled] == UNLABELLED]
    split[first] = stated[first] = UNASSIGNED
    marks = np.where(given == NO_LABEL, UNASSIGNED, graph.split)
    moved = changes.overwrite(stated, rows, marks, blank=UNASSIGNED)
    # Weights that have learned a label must not be scored on it.
    moved = moved[(split[moved] != TRAIN) | np.isin(moved, relabelled)]
    split[moved] = stated[moved]
    truth[unlabelled], split[unlabelled], stated[unlabelled] = NO_LABEL, UNLABELLED, UNLABELLED
    return Catalogue(ids, truth, split, stated, names, old.class_task)


def _with_events(
    last: Checkpoint,
    facts: Facts,
    graph: TemporalGraph,
    rows: np.ndarray,
    ids: np.ndarray,
    gone: np.ndarray,
) -> tuple[Facts, int, int]:
    """Also gives the number of stored events that still hold, and of the graph's among them.

    A late or removed touch changes the links around it, so a log's events are derived again.
    """
    stored, touches = facts.events, facts.touches
    given = Events(rows[graph.src], rows[graph.dst], graph.time)
    found = changes.find_events(given, stored)
    skipped, holds = int((found >= 0).sum()), ~(gone[stored.src] | gone[stored.dst])
    values = graph.event_features(np.arange(len(found)))
    if graph.log is not None:
        logs = [log for log in (touches, touches_by_row(graph.log, ids)) if log is not None]
        touches = changes.joined_touches(*logs)
        touches = touches.take(
            ~(gone[touches.item] | np.isin(touches.user, graph.log.removals.users))
        )
        if not facts.edge_features.shape[1]:  # else the events say more than the log does
            if facts.touches is not None:
                before = _linked(facts.touches, ids, *last.source["linking"])
                holds &= changes.find_events(stored, before) < 0
            given = _linked(touches, ids, graph.log.window, graph.log.links)
            found, values = changes.find_events(given, stored), np.zeros((len(given.time), 0))
            holds[found[found >= 0]] = True
    edge_features, new = facts.edge_features.copy(), found < 0
    values = values.reshape(len(found), edge_features.shape[1])
    edge_features[found[~new]] = values[~new]
    facts = facts._replace(
        events=Events(*map(np.concatenate, zip(stored.take(holds), given.take(new), strict=True))),
        edge_features=np.concatenate([edge_features[holds], values[new]], dtype=np.float32),
        touches=touches,
    )
    return facts, int(holds.sum()), skipped


def _linked(touches: Touches, ids: np.ndarray, window: float | None, links: int) -> Events:
    rank = sorted_codes(text_array(ids))[1]  # a user's touches at one moment go by item id
    row = np.zeros(len(ids), np.int32)
    row[rank] = np.arange(len(ids))
    log = changes.joined_touches(touches._replace(item=rank[touches.item]))
    src, dst, time = link_items(log, window, links)
    return Events(row[src], row[dst], time)


def _without(
    catalogue: Catalogue, facts: Facts, rows: np.ndarray, gone: np.ndarray, keep_rows: bool
) -> tuple[Catalogue, Facts, np.ndarray]:
    """Erases removed items. A method's memory refers to rows, so for its sake they stay, empty."""
    catalogue.ids[gone], catalogue.truth[gone] = REMOVED, NO_LABEL
    catalogue.split[gone] = catalogue.stated[gone] = UNLABELLED
    facts.features[gone] = facts.keys[gone] = 0
    if facts.texts is not None:
        facts.texts[gone] = ""
    if keep_rows:
        return catalogue, facts, rows
    row, (src, dst, time), touches = (
        np.cumsum(~gone, dtype=np.int32) - 1,
        facts.events,
        facts.touches,
    )
    facts = facts._replace(
        events=Events(row[src], row[dst], time),
        features=facts.features[~gone],
        keys=facts.keys[~gone],
        texts=None if facts.texts is None else facts.texts[~gone],
        touches=touches and touches._replace(item=row[touches.item]),
    )
    ids, truth, split, stated = (column[~gone] for column in catalogue[:4])
    return catalogue._replace(ids=ids, truth=truth, split=split, stated=stated), facts, row[rows]


def _with_split(catalogue: Catalogue, seed: int, anew: bool) -> Catalogue:
    """A learner that starts anew gets the split that one run over all the facts would draw."""
    split = catalogue.stated if anew else catalogue.split
    return catalogue._replace(split=draw_split(catalogue.ids, catalogue.truth, split, seed))


def _with_classes(
    catalogue: Catalogue, graph: TemporalGraph, rows: np.ndarray, task: int, anew: bool
) -> Catalogue:
    """Classes that now have a training node follow the learned ones, in order of appearance.

    A learner that starts anew also loses the classes that no longer have one.
    """
    names = catalogue.class_names
    trained = {names[index] for index in np.unique(catalogue.truth[catalogue.split == TRAIN])}
    if not trained:
        raise InputError(f"{graph.sources.nodes}: leaves no training node with a label")
    learned = zip(names, catalogue.class_task, strict=False)
    tasks = {name: own for name, own in learned if name in trained or not anew}
    split = np.where(graph.labels == NO_LABEL, UNLABELLED, catalogue.split[rows])
    first = dict(zip(graph.class_names, first_training_events(graph, split), strict=True))
    new = sorted(trained - tasks.keys(), key=lambda name: (first.get(name, 0), name))
    tasks |= dict.fromkeys(new, task)
    order = {name: at for at, name in enumerate(dict.fromkeys([*tasks, *names]))}
    return catalogue._replace(
        truth=np.array([*map(order.get, names), NO_LABEL])[catalogue.truth],
        class_names=tuple(order),
        class_task=np.array(list(tasks.values()), np.int32),
    )
