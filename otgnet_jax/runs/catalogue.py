"""The user's names and every true label. Methods never see it; they get a `Period`."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from otgnet_jax.config import Config
from otgnet_jax.data.graph import NO_LABEL, TEST, TRAIN, VAL, TemporalGraph
from otgnet_jax.graph.history import Period
from otgnet_jax.graph.neighbours import Events
from otgnet_jax.graph.protocol import CALENDAR, Schedule, make_schedule
from otgnet_jax.tables.times import parse_times


class Catalogue(NamedTuple):
    """The nodes that have arrived, in the order of the history's rows."""

    ids: np.ndarray
    truth: np.ndarray  # index into `class_names`, or NO_LABEL
    split: np.ndarray
    class_names: tuple[str, ...]  # in the order they are learned
    class_task: np.ndarray  # one entry per class learned so far

    def period(self, events: Events, new_features: np.ndarray, edge_features: np.ndarray) -> Period:
        seen = self.truth < len(self.class_task)
        label, val_label = (
            np.where(seen & (self.split == part), self.truth, NO_LABEL).astype(np.int32)
            for part in (TRAIN, VAL)
        )
        held_out = np.isin(self.split, (VAL, TEST))
        return Period(
            events, edge_features, new_features, label, val_label, held_out, self.class_task
        )


def schedule_for(graph: TemporalGraph, config: Config) -> Schedule:
    periods: str | np.ndarray | None = config.periods and config.periods.strip().lower()
    if config.periods is not None and periods not in (*CALENDAR, "class"):
        source = f"--periods ({', '.join(CALENDAR)}, class or times)"
        periods = parse_times(config.periods, source, dated=graph.dated).values
    return make_schedule(graph, config.split_seed, config.classes_per_task, periods)


def arrivals(graph: TemporalGraph, schedule: Schedule) -> Iterator[tuple[Catalogue, Period]]:
    """The stream, one period at a time. Nodes are numbered in order of arrival."""
    order = np.argsort(schedule.node_period, kind="stable")
    row_of = np.argsort(order).astype(np.int32)
    rank = np.append(np.argsort(schedule.class_order), NO_LABEL)
    ids, truth, split = graph.node_ids[order], rank[graph.labels[order]], schedule.split[order]
    names = tuple(graph.class_names[index] for index in schedule.class_order)
    class_task = schedule.class_task[schedule.class_order]
    events = Events(row_of[graph.src], row_of[graph.dst], graph.time)
    event_order = np.argsort(schedule.event_period, kind="stable")
    bounds = np.arange(schedule.periods + 1)
    node_bounds = np.searchsorted(schedule.node_period[order], bounds)
    event_bounds = np.searchsorted(schedule.event_period[event_order], bounds)
    # Cut now, so that the graph and each used part can be freed as the run goes on.
    features = deque(map(graph.features.__getitem__, np.split(order, node_bounds[1:-1])))
    edge_features = deque(map(graph.event_features, np.split(event_order, event_bounds[1:-1])))
    del graph
    for task, stop in enumerate(node_bounds[1:]):
        catalogue = Catalogue(
            ids[:stop], truth[:stop], split[:stop], names, class_task[class_task <= task]
        )
        own_events = events.take(event_order[event_bounds[task] : event_bounds[task + 1]])
        yield catalogue, catalogue.period(own_events, features.popleft(), edge_features.popleft())
