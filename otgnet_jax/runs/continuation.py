"""Joins a later period's own files to what a checkpoint holds."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from otgnet_jax.data.graph import NO_LABEL, TRAIN, UNASSIGNED, UNLABELLED, TemporalGraph
from otgnet_jax.data.nodes import as_seen
from otgnet_jax.errors import InputError
from otgnet_jax.graph.history import Period
from otgnet_jax.graph.neighbours import NOBODY, Events, Latest
from otgnet_jax.graph.protocol import draw_split, first_training_events
from otgnet_jax.runs.catalogue import Catalogue
from otgnet_jax.runs.checkpoint import Checkpoint


class Continuation(NamedTuple):
    catalogue: Catalogue
    period: Period
    rows: np.ndarray  # the catalogue's row for each node of the graph
    skipped_events: int


def continue_with(last: Checkpoint, graph: TemporalGraph, learning: bool) -> Continuation:
    """When `learning`, new labelled nodes are split and new classes join the learned ones."""
    rows = pd.Index(last.catalogue.ids).get_indexer(graph.node_ids).astype(np.int32)
    is_new = rows < 0
    _check_fits(last, graph, is_new)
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
    covered = _covered(events, last.history.latest.with_rows(len(catalogue.ids)), last.frontier)
    features = graph.features[is_new].reshape(is_new.sum(), last.history.features.shape[1])
    period = catalogue.period(events.take(~covered), features)
    return Continuation(catalogue, period, rows, int(covered.sum()))


def _check_fits(last: Checkpoint, graph: TemporalGraph, is_new: np.ndarray) -> None:
    if graph.listed is not None and (is_new & ~graph.listed).any():
        node = graph.node_ids[is_new & ~graph.listed][0]
        raise InputError(f"node {node!r} has an event but is in neither the run nor the node table")
    if len(graph.time) and graph.dated != last.source["dated"]:
        kinds = ("numbers", "dates")
        raise InputError(
            f"the data's times are {kinds[graph.dated]}, but the run's were "
            f"{kinds[last.source['dated']]}"
        )
    spellings = {as_seen(name): name for name in last.catalogue.class_names}
    for name in graph.class_names:
        if (known := spellings.get(as_seen(name), name)) != name:
            raise InputError(f"the data has class {name!r} and the run {known!r}; spell them alike")
    if not is_new.any():
        return
    width, trained_width = graph.features.shape[1], last.history.features.shape[1]
    if width != trained_width:
        raise InputError(f"the data has {width} features a node, but the run had {trained_width}")
    recipes = [recipe or "your own" for recipe in (graph.feature_recipe, last.source["recipe"])]
    if recipes[0] != recipes[1]:
        raise InputError(
            f"the data's features ({recipes[0]}) were made another way than the run's "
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
        stored = Latest(latest.nodes[end], latest.times[end])
        covered &= (stored.nodes[:, 0] != NOBODY) & (events.time <= stored.last_time())
    on_frontier = np.isin(events.time, frontier.time[:1])
    pairs, seen = (part.src.astype(np.int64) << 32 | part.dst for part in (events, frontier))
    return covered & (~on_frontier | np.isin(pairs, seen))
