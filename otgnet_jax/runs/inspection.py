"""What a run would make of a graph: its periods, classes and triads."""

from dataclasses import replace

import numpy as np
import pandas as pd

from otgnet_jax.config import Config
from otgnet_jax.data.graph import NO_LABEL, SPLIT_NAMES, UNLABELLED, TemporalGraph
from otgnet_jax.data.times import Times, time_column
from otgnet_jax.graph.history import open_task
from otgnet_jax.graph.protocol import Schedule
from otgnet_jax.graph.triads import find_triads
from otgnet_jax.runs.catalogue import arrivals, schedule_for


def describe(graph: TemporalGraph, config: Config) -> str:
    schedule = schedule_for(graph, config)
    parts = zip(SPLIT_NAMES, np.bincount(schedule.split, minlength=len(SPLIT_NAMES)), strict=True)
    linked = np.zeros(len(graph.node_ids), bool)
    linked[graph.src] = linked[graph.dst] = True
    classes = class_table(graph, schedule, config)
    triads = classes[["closed triads", "open triads"]].sum()
    recipe = f" ({graph.feature_recipe})" if graph.feature_recipe else ""
    facts = {
        "nodes": f"{len(graph.node_ids):,}: " + ", ".join(f"{n:,} {name}" for name, n in parts),
        "nodes with no event": f"{(~linked).sum():,}",
        "events": f"{len(graph.time):,}, timed by {'dates' if graph.dated else 'numbers'}",
        "features": f"{graph.features.shape[1]:,}{recipe}",
        "classes": f"{len(graph.class_names):,}",
        "tasks": f"{schedule.periods:,}",
        "triads": "{:,} closed, {:,} open".format(*triads),
        "cross-class share": f"{_cross_class(graph, slice(None))} of events between labelled nodes",
    }
    return "\n\n".join(
        [
            "\n".join(f"{name:<21}{fact}" for name, fact in facts.items()),
            "Periods\n" + period_table(graph, schedule).to_string(index=False),
            "Classes, in the order they are learned\n" + classes.to_string(index=False),
        ]
    )


def period_table(graph: TemporalGraph, schedule: Schedule) -> pd.DataFrame:
    def count(periods: np.ndarray) -> np.ndarray:
        return np.bincount(periods, minlength=schedule.periods)

    order = np.argsort(schedule.event_period, kind="stable")
    events = np.split(order, count(schedule.event_period).cumsum()[:-1])
    spans = [_span(graph, rows) for rows in events]
    return pd.DataFrame(
        {
            "task": np.arange(schedule.periods) + 1,
            "first event": [first for first, _ in spans],
            "last event": [last for _, last in spans],
            "events": count(schedule.event_period),
            "new nodes": count(schedule.node_period),
            "new classes": count(schedule.class_task),
            "cross-class": [_cross_class(graph, rows) for rows in events],
        }
    )


def class_table(graph: TemporalGraph, schedule: Schedule, config: Config) -> pd.DataFrame:
    order = schedule.class_order
    triads, history = np.zeros((len(order), 2), np.int64), None
    bare = replace(graph, features=graph.features[:, :0])
    for index, (_, period) in enumerate(arrivals(bare, schedule)):
        task = open_task(index, history, period, config.neighbours)
        found, history = find_triads(task), task.history
        np.add.at(triads, (history.label[found.nodes[:, 0]], found.closed.astype(int)), 1)
    nodes = {
        name: np.bincount(graph.labels[schedule.split == part], minlength=len(order))[order]
        for part, name in enumerate(SPLIT_NAMES[:UNLABELLED])
    }
    names = [graph.class_names[label] for label in order]
    return pd.DataFrame(
        {
            # A control character must not reach the terminal.
            "class": [name if name.isprintable() else repr(name) for name in names],
            "task": schedule.class_task[order] + 1,
            **nodes,
            "closed triads": triads[:, 1],
            "open triads": triads[:, 0],
        }
    )


def _span(graph: TemporalGraph, events: np.ndarray) -> list[str]:
    if not len(events):
        return ["-", "-"]
    ends = time_column(Times(graph.time[events[[0, -1]]], graph.dated))
    return [str(end) for end in ends.to_pylist()]


def _cross_class(graph: TemporalGraph, events: np.ndarray | slice) -> str:
    one, two = graph.labels[graph.src[events]], graph.labels[graph.dst[events]]
    differs = (one != two)[(one != NO_LABEL) & (two != NO_LABEL)]
    return f"{differs.mean():.1%}" if len(differs) else "-"
