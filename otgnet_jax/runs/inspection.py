"""What a run would make of a graph: its periods, classes and triads."""

from dataclasses import replace

import numpy as np
import pandas as pd

from otgnet_jax.config import Config
from otgnet_jax.data.graph import NO_LABEL, SPLIT_NAMES, UNLABELLED, TemporalGraph
from otgnet_jax.graph.history import open_task
from otgnet_jax.graph.protocol import Schedule
from otgnet_jax.runs.catalogue import arrivals, schedule_for
from otgnet_jax.tables.times import Times, spelt
from otgnet_jax.triads import of_task

LOPSIDED_SHARE = 0.8  # of all events, in one period


def describe(graph: TemporalGraph, config: Config) -> str:
    schedule = schedule_for(graph, config)
    parts = zip(SPLIT_NAMES, np.bincount(schedule.split, minlength=len(SPLIT_NAMES)), strict=True)
    linked = np.zeros(len(graph.node_ids), bool)
    linked[graph.src] = linked[graph.dst] = True
    classes = class_table(graph, schedule, config)
    triads = classes[["closed triads", "open triads"]].sum()
    facts = {
        "nodes": f"{len(graph.node_ids):,}: " + ", ".join(f"{n:,} {name}" for name, n in parts),
        "nodes with no event": f"{(~linked).sum():,}",
        "events": _events(graph),
        "features": _features(graph),
        "classes": f"{len(graph.class_names):,}",
        "tasks": f"{schedule.periods:,}",
        "triads": "{:,} closed, {:,} open".format(*triads),
        "cross-class share": f"{_cross_class(graph, slice(None))} of events between labelled nodes",
    }
    sections = [
        _listing(facts),
        "Periods\n" + period_table(graph, schedule).to_string(index=False),
        "Classes, in the order they are learned\n" + classes.to_string(index=False),
        lopsided_cut(graph, schedule, config),
    ]
    return "\n\n".join(filter(None, sections))


def describe_later(graph: TemporalGraph) -> str:
    """Data for `update` and `predict`. Its split and its new classes depend on the run."""
    listed = np.ones(len(graph.labels), bool) if graph.listed is None else graph.listed
    labels = graph.labels[graph.labels != NO_LABEL]
    facts = {
        "nodes with a row": f"{listed.sum():,}: {len(labels):,} labelled",
        "earlier nodes": f"{(~listed).sum():,} more, in events only",
        "events": _events(graph),
        "time range": "{} to {}".format(*_span(graph, np.arange(len(graph.time)))),
        "features": _features(graph),
        "classes": f"{len(graph.class_names):,}",
    }
    if graph.build and graph.build.parent:
        facts = {"built on": _printable(str(graph.build.parent_name))} | facts
    if not graph.class_names:
        return _listing(facts)
    counts = np.bincount(labels, minlength=len(graph.class_names))
    classes = pd.DataFrame({"class": map(_printable, graph.class_names), "nodes": counts})
    return f"{_listing(facts)}\n\nClasses\n{classes.to_string(index=False)}"


def lopsided_cut(graph: TemporalGraph, schedule: Schedule, config: Config) -> str:
    """A hint if the cut that nobody chose leaves nearly all events in one period, else empty."""
    if config.periods is not None or graph.class_task is not None or schedule.periods == 1:
        return ""
    shares = np.bincount(schedule.event_period) / len(graph.time)
    if shares.max() <= LOPSIDED_SHARE:
        return ""
    return (
        f"hint: task {shares.argmax() + 1} of {schedule.periods} gets {shares.max():.0%} of the "
        "events, as periods start where new classes first appear; to cut by time, add "
        "--periods month or --periods TIME,TIME,..."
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
    bare = replace(graph, features=graph.features[:, :0], texts=None, log=None)
    for index, (_, period) in enumerate(arrivals(bare, schedule)):
        task = open_task(index, history, period, config.neighbours)
        found, history = of_task(task), task.history
        np.add.at(triads, (history.label[found.nodes[:, 0]], found.closed.astype(int)), 1)
    nodes = {
        name: np.bincount(graph.labels[schedule.split == part], minlength=len(order))[order]
        for part, name in enumerate(SPLIT_NAMES[:UNLABELLED])
    }
    names = [graph.class_names[label] for label in order]
    return pd.DataFrame(
        {
            "class": list(map(_printable, names)),
            "task": schedule.class_task[order] + 1,
            **nodes,
            "closed triads": triads[:, 1],
            "open triads": triads[:, 0],
        }
    )


def _listing(facts: dict[str, str]) -> str:
    return "\n".join(f"{name:<21}{fact}" for name, fact in facts.items())


def _events(graph: TemporalGraph) -> str:
    kind = f", timed by {'dates' if graph.dated else 'numbers'}" if len(graph.time) else ""
    return f"{len(graph.time):,}{kind}"


def _features(graph: TemporalGraph) -> str:
    recipe = f" ({graph.feature_recipe})" if graph.feature_recipe else ""
    return f"{graph.features.shape[1]:,}{recipe}"


def _printable(name: str) -> str:
    """A control character must not reach the terminal."""
    return name if name.isprintable() else repr(name)


def _span(graph: TemporalGraph, events: np.ndarray) -> list[str]:
    if not len(events):
        return ["-", "-"]
    return spelt(Times(graph.time[events[[0, -1]]], graph.dated))


def _cross_class(graph: TemporalGraph, events: np.ndarray | slice) -> str:
    one, two = graph.labels[graph.src[events]], graph.labels[graph.dst[events]]
    differs = (one != two)[(one != NO_LABEL) & (two != NO_LABEL)]
    return f"{differs.mean():.1%}" if len(differs) else "-"
