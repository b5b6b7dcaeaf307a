"""Joins a later period's own files to what a checkpoint holds."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from otgnet_jax.data.folder import read_build
from otgnet_jax.data.graph import NO_LABEL, TRAIN, UNASSIGNED, UNLABELLED, Build, TemporalGraph
from otgnet_jax.data.load import load
from otgnet_jax.data.nodes import as_seen
from otgnet_jax.errors import InputError
from otgnet_jax.graph.history import History, Period
from otgnet_jax.graph.neighbours import NOBODY, Events, Latest, pair_key
from otgnet_jax.graph.protocol import draw_split, first_training_events
from otgnet_jax.runs.catalogue import Catalogue
from otgnet_jax.runs.checkpoint import Checkpoint


class Continuation(NamedTuple):
    catalogue: Catalogue
    period: Period
    rows: np.ndarray  # the catalogue's row for each node of the graph
    skipped_events: int


def later_graph(last: Checkpoint, data: TemporalGraph | str | Path) -> TemporalGraph:
    if isinstance(data, TemporalGraph):
        return data
    # First, as a missing month would otherwise show as an unknown node.
    _check_chain(last, read_build(Path(data).expanduser()))
    grouping = last.config.classes_per_task
    return load(data, classes_per_task=grouping, partial=True, known=last.catalogue.ids)


def with_build(source: dict[str, Any], graph: TemporalGraph) -> dict[str, Any]:
    """`builds` lists the id of each folder learned so far; None for data made by other means."""
    return source | {"builds": [*source.get("builds", []), graph.build and graph.build.id]}


def continue_with(last: Checkpoint, graph: TemporalGraph, learning: bool) -> Continuation:
    """When `learning`, new labelled nodes are split and new classes join the learned ones."""
    rows = pd.Index(last.catalogue.ids).get_indexer(graph.node_ids).astype(np.int32)
    is_new = rows < 0
    late = _first_features(last.history, graph, rows)
    _check_chain(last, graph.build)
    _check_fits(last, graph, is_new, reads_features=is_new.any() or len(late) > 0)
    rows[is_new] = len(last.catalogue.ids) + np.arange(is_new.sum())
    split = graph.split.copy()
    if learning:
        split[is_new] = draw_split(
            graph.node_ids[is_new], graph.labels[is_new], split[is_new], last.config.split_seed
        )
    split[split == UNASSIGNED] = TRAIN
    catalogue = _relabel(last.catalogue, graph, rows, split)
    if learning:
        catalogue = _admit_classes(catalogue, graph, split, task=len(last.log))
    events = Events(rows[graph.src], rows[graph.dst], graph.time)
    latest = last.history.latest.with_rows(len(catalogue.ids))
    covered = _covered(events, latest, last.frontier)
    if graph.build and graph.build.parent and graph.build.parent in _builds(last)[-1:]:
        # The build has dropped what its parent held, so even an old event is new.
        covered &= np.isin(events.time, last.frontier.time[:1])
    features = graph.features[is_new].reshape(is_new.sum(), last.history.features.shape[1])
    period = catalogue.period(events.take(~covered), features, graph.event_features(~covered))
    if len(late):
        period = period._replace(late=(rows[late], graph.features[late]))
    return Continuation(catalogue, period, rows, int(covered.sum()))


def _builds(last: Checkpoint) -> list[str | None]:
    return last.source.get("builds", [])


def _check_chain(last: Checkpoint, build: Build | None) -> None:
    """A folder holds only what its parent lacks, so none may be left out or taken again later."""
    learned = list(filter(None, _builds(last)))
    if build is None or not learned or learned[-1] in (build.id, build.parent):
        return
    rebuild = "with --previous set to the folder that the run learned last"
    if build.id in learned:
        raise InputError(
            f"{build.folder}: the run has learned this folder and later ones, whose labels it "
            f"could undo; build any new files {rebuild}"
        )
    if build.parent in learned:
        raise InputError(
            f"{build.folder}: was built on {build.parent_name}, but the run has learned another "
            f"folder since; build these files again {rebuild}"
        )
    if build.parent is not None:
        raise InputError(
            f"{build.folder}: was built on {build.parent_name}, which the run has not learned. "
            f"Update with each missing folder first, up to {build.parent_name}, or build all "
            f"files since the run {rebuild}"
        )


def _first_features(history: History, graph: TemporalGraph, rows: np.ndarray) -> np.ndarray:
    """The graph's nodes that bring features for a known node whose own were all zero.

    A training node is left as it is: closed-form methods hold sums over its row.
    """
    width = history.features.shape[1]
    nodes = np.flatnonzero((rows >= 0) & graph.features.any(axis=1) & (width > 0))
    blank = history.standardised(np.zeros(width, np.float32))
    had_none = (history.features[rows[nodes]] == blank).all(axis=1)
    return nodes[had_none & (history.label[rows[nodes]] == NO_LABEL)]


def _check_fits(
    last: Checkpoint, graph: TemporalGraph, is_new: np.ndarray, reads_features: bool
) -> None:
    edges, nodes, features = graph.sources
    if graph.listed is not None and (is_new & ~graph.listed).any():
        node = graph.node_ids[is_new & ~graph.listed][0]
        raise InputError(f"{edges}: node {node!r} is in neither the run nor {nodes}")
    if len(graph.time) and graph.dated != last.source["dated"]:
        kinds = ("numbers", "dates")
        raise InputError(
            f"{edges}: the times are {kinds[graph.dated]}, but the run's were "
            f"{kinds[last.source['dated']]}"
        )
    spellings = {as_seen(name): name for name in last.catalogue.class_names}
    for name in graph.class_names:
        if (known := spellings.get(as_seen(name), name)) != name:
            raise InputError(f"{nodes}: has class {name!r} and the run {known!r}; spell them alike")
    if not reads_features:
        return
    width, trained_width = graph.features.shape[1], last.history.features.shape[1]
    if width != trained_width:
        raise InputError(
            f"{features}: comes with {width} features a node, but the run had {trained_width}"
        )
    recipes = [recipe or "your own" for recipe in (graph.feature_recipe, last.source["recipe"])]
    if recipes[0] != recipes[1]:
        raise InputError(
            f"{features}: these features ({recipes[0]}) were made another way than the run's "
            f"({recipes[1]}); build the data with the same feature options"
        )


def _relabel(
    old: Catalogue, graph: TemporalGraph, rows: np.ndarray, split: np.ndarray
) -> Catalogue:
    """Adds the new nodes. A label that differs from the stored one replaces it."""
    names = tuple(dict.fromkeys(old.class_names + graph.class_names))
    given = np.array([*map(names.index, graph.class_names), NO_LABEL])[graph.labels]
    ids = np.append(old.ids, graph.node_ids[rows >= len(old.ids)])
    added = 0, len(ids) - len(old.ids)
    truth = np.pad(old.truth, added, constant_values=NO_LABEL)
    parts = np.pad(old.split, added, constant_values=UNLABELLED)
    changed = (given != NO_LABEL) & (given != truth[rows])
    truth[rows[changed]], parts[rows[changed]] = given[changed], split[changed]
    return Catalogue(ids, truth, parts, names, old.class_task)


def _admit_classes(
    catalogue: Catalogue, graph: TemporalGraph, split: np.ndarray, task: int
) -> Catalogue:
    """Classes that now have a training node follow the learned ones, in order of appearance."""
    names, learned = catalogue.class_names, len(catalogue.class_task)
    trained = {names[index] for index in np.unique(catalogue.truth[catalogue.split == TRAIN])}
    first = dict(zip(graph.class_names, first_training_events(graph, split), strict=True))
    new = sorted(trained - set(names[:learned]), key=lambda name: (first.get(name, 0), name))
    order = tuple(dict.fromkeys([*names[:learned], *new, *names]))
    return catalogue._replace(
        truth=np.array([*map(order.index, names), NO_LABEL])[catalogue.truth],
        class_names=order,
        class_task=np.append(catalogue.class_task, np.full(len(new), task, np.int32)),
    )


def _covered(events: Events, latest: Latest, frontier: Events) -> np.ndarray:
    """An event later than the last one stored for either end cannot have been seen.

    At the last instant covered, which a month's files may share with the next month's, the
    stored events themselves decide.
    """
    covered = np.ones(len(events.time), bool)
    for end in (events.src, events.dst):
        stored = latest.take(end)
        covered &= (stored.nodes[:, 0] != NOBODY) & (events.time <= stored.last_time())
    on_frontier = np.isin(events.time, frontier.time[:1])
    pairs, seen = (pair_key(part.src, part.dst) for part in (events, frontier))
    return covered & (~on_frontier | np.isin(pairs, seen))
