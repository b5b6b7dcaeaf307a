"""The user's names and every true label. Methods never see it; they get a `Period`."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from otgnet_jax.config import Config
from otgnet_jax.data.build.text import hashed_width
from otgnet_jax.data.changes import keys
from otgnet_jax.data.graph import (
    NO_LABEL,
    TEST,
    TRAIN,
    UNLABELLED,
    VAL,
    Log,
    TemporalGraph,
    Touches,
)
from otgnet_jax.graph.facts import Facts
from otgnet_jax.graph.history import Period
from otgnet_jax.graph.neighbours import Events
from otgnet_jax.graph.protocol import CALENDAR, Schedule, make_schedule
from otgnet_jax.tables.columns import find, invert, text_array
from otgnet_jax.tables.times import parse_times

REMOVED = ""  # no id is empty


class Catalogue(NamedTuple):
    """The nodes that have arrived, in the order of the history's rows."""

    ids: np.ndarray  # REMOVED for the empty row of an item that was removed
    truth: np.ndarray  # index into `class_names`, or NO_LABEL
    split: np.ndarray
    stated: np.ndarray  # the split as the data gave it: UNASSIGNED where it was drawn
    class_names: tuple[str, ...]  # in the order they are learned
    class_task: np.ndarray  # one entry per class learned so far

    def period(self, facts: Facts, first_event: int) -> Period:
        seen = self.truth < len(self.class_task)
        label, val_label = (
            np.where(seen & (self.split == part), self.truth, NO_LABEL).astype(np.int32)
            for part in (TRAIN, VAL)
        )
        facts = facts._replace(
            class_keys=keys(self.class_names[: len(self.class_task)]),
            gives_split=bool((self.stated < UNLABELLED).any()),
        )
        held_out = np.isin(self.split, (VAL, TEST))
        return Period(facts, first_event, label, val_label, held_out, self.class_task)

    def among(self, *parts: int) -> np.ndarray:
        """The nodes in these parts of the split."""
        return np.flatnonzero(np.isin(self.split, parts) & (self.ids != REMOVED))


def schedule_for(graph: TemporalGraph, config: Config) -> Schedule:
    periods: str | np.ndarray | None = config.periods and config.periods.strip().lower()
    if config.periods is not None and periods not in (*CALENDAR, "class"):
        source = f"--periods ({', '.join(CALENDAR)}, class or times)"
        periods = parse_times(config.periods, source, dated=graph.dated).values
    return make_schedule(graph, config.split_seed, config.classes_per_task, periods)


def arrivals(
    graph: TemporalGraph, schedule: Schedule, reads_text: bool = False
) -> Iterator[tuple[Catalogue, Period]]:
    """The stream, one period at a time. Nodes are numbered in order of arrival."""
    order = np.argsort(schedule.node_period, kind="stable")
    row_of = invert(order)
    rank = np.append(np.argsort(schedule.class_order), NO_LABEL)
    nodes = [of[order] for of in (graph.node_ids, rank[graph.labels], schedule.split, graph.split)]
    names = tuple(graph.class_names[index] for index in schedule.class_order)
    class_task = schedule.class_task[schedule.class_order]
    event_order = np.argsort(schedule.event_period, kind="stable")
    in_order = (order[1:] > order[:-1]).all()  # then the features need no copy
    whole = Facts(
        Events(row_of[graph.src], row_of[graph.dst], graph.time).take(event_order),
        graph.event_features(event_order),
        graph.features if in_order else graph.features[order],
        keys(nodes[0]),
        keys(names),
        None if graph.texts is None else graph.texts[order],
        graph.log and touches_by_row(graph.log, nodes[0]),
        names_tasks=schedule.names_tasks,
    )
    whole = whole.with_hashed(hashed_width(graph.feature_recipe), drop=reads_text)
    del graph
    node_stops = np.bincount(schedule.node_period, minlength=schedule.periods).cumsum()
    event_stops = np.bincount(schedule.event_period, minlength=schedule.periods).cumsum()
    for task, (stop, events) in enumerate(zip(node_stops, event_stops, strict=True)):
        ids, truth, split, stated = (column[:stop] for column in nodes)
        catalogue = Catalogue(ids, truth, split, stated, names, class_task[class_task <= task])
        facts = whole if task == schedule.periods - 1 else whole.head(stop, events)
        yield catalogue, catalogue.period(facts, event_stops[task - 1] if task else 0)


def touches_by_row(log: Log, ids: np.ndarray) -> Touches:
    """With each item as its position in `ids`. Those of other items are left out."""
    item = find(text_array(log.ids), text_array(ids))[log.touches.item]
    return log.touches._replace(item=item).take(item >= 0)
