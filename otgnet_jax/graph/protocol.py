"""The split, the order of classes, and the cut of a stream into periods."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from otgnet_jax.data.graph import NO_LABEL, TEST, TRAIN, UNASSIGNED, VAL, TemporalGraph
from otgnet_jax.errors import InputError, warn
from otgnet_jax.graph.padding import ranks_within

HELD_OUT_SHARE = 0.1  # for validation, and again for testing
MAX_PERIODS = 1000
CLASSES_PER_TASK = 3  # for `--periods class`, where neither the data nor the settings say
CALENDAR = ("day", "week", "month", "quarter", "year")
EARLIEST_UNIX_SECOND = 10**8  # the year 1973; smaller numbers count something else
LATEST_UNIX_SECOND = 10**10  # the year 2286; later numbers are milliseconds or finer
CUT_ANOTHER_WAY = "cut the stream with --periods month, --periods class or --periods TIME,TIME,..."


@dataclass(frozen=True, eq=False)
class Schedule:
    """When each event, node and class of a graph comes into view."""

    split: np.ndarray  # [nodes]
    event_period: np.ndarray  # [events]
    node_period: np.ndarray  # [nodes]
    class_order: np.ndarray  # the graph's classes, in the order they are learned
    class_task: np.ndarray  # [classes]
    periods: int
    names_tasks: bool  # the data or the settings group the classes into tasks


def draw_split(ids: np.ndarray, labels: np.ndarray, split: np.ndarray, seed: int) -> np.ndarray:
    """Places each unassigned node by a hash of its id, so that no class depends on another."""
    nodes = np.flatnonzero(split == UNASSIGNED)
    draw = pd.util.hash_array(ids[nodes], hash_key=f"{seed:016x}", categorize=False)
    nodes = nodes[np.lexsort((draw, labels[nodes]))]
    label = labels[nodes]
    rank = ranks_within(label)
    held = np.floor(np.bincount(label)[label] * HELD_OUT_SHARE + 0.5)
    split = split.copy()
    split[nodes] = np.select([rank < held, rank < 2 * held], [TEST, VAL], TRAIN)
    return split


def first_training_events(graph: TemporalGraph, split: np.ndarray) -> np.ndarray:
    """Per class, the first event of a training node; the number of events if there is none."""
    first = np.full(len(graph.class_names), len(graph.time))
    train = split == TRAIN
    np.minimum.at(first, graph.labels[train], _first_of(graph, np.arange(len(graph.time)))[train])
    return first


def make_schedule(
    graph: TemporalGraph,
    split_seed: int,
    classes_per_task: int | None,
    periods: str | np.ndarray | None,
) -> Schedule:
    """`periods` is None (by the tasks' first events), a calendar unit, "class" or times to cut at.

    Where neither the data nor the arguments name tasks, all classes are one task.
    """
    if not len(graph.time):
        raise InputError("the data has no events")
    split = draw_split(graph.node_ids, graph.labels, graph.split, split_seed)
    _check_classes(graph, split)
    first = first_training_events(graph, split)
    order = np.argsort(first, kind="stable")
    task = graph.class_task
    by_class = isinstance(periods, str) and periods == "class"
    if task is None:
        task = np.argsort(order) // (
            classes_per_task or (CLASSES_PER_TASK if by_class else len(order))
        )

    if by_class:
        event_period = _cut_by_class(graph, task)
    elif periods is None:
        starts, task = _task_starts(graph, task, first)
        event_period = np.searchsorted(starts, graph.time, side="right")
    else:
        event_period = _cut_by_time(graph, periods, first.min())
        task = event_period[np.minimum(first, len(graph.time) - 1)]

    count = int(max(event_period.max(), task.max())) + 1
    if count > MAX_PERIODS:
        raise InputError(f"the stream has {count} periods; the limit is {MAX_PERIODS}")
    node_period = _first_of(graph, event_period)
    # With no event, a training node comes with its class; a hidden one is there from the start.
    eventless = node_period >= count
    node_period[eventless] = np.where(split == TRAIN, task[graph.labels], 0)[eventless]
    if not ((node_period == 0) & (split == TRAIN)).any():
        raise InputError(
            "no training node arrives in the first period, so it has nothing to learn; "
            "cut the stream another way with --periods or --classes-per-task"
        )
    order = order[np.argsort(task[order], kind="stable")]
    named = graph.class_task is not None or classes_per_task is not None or by_class
    return Schedule(split, event_period, node_period, order, task.astype(np.int32), count, named)


def _first_of(graph: TemporalGraph, values: np.ndarray) -> np.ndarray:
    """The least value over each node's events; for a node with none, more than any value."""
    least = np.full(len(graph.node_ids), max(len(values), MAX_PERIODS))
    np.minimum.at(least, graph.src, values)
    np.minimum.at(least, graph.dst, values)
    return least


def _check_classes(graph: TemporalGraph, split: np.ndarray) -> None:
    if not graph.class_names:
        raise InputError("no node has a label, so there is nothing to learn")
    trained = np.bincount(graph.labels[split == TRAIN], minlength=len(graph.class_names))
    if not trained.all():
        name = graph.class_names[trained.argmin()]
        raise InputError(f"class {name!r} has no training node: mark one `train` in column `split`")


def _task_starts(
    graph: TemporalGraph, task: np.ndarray, first: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The time at which each task but the first starts, and each class's task."""
    first_of_task = np.full(task.max() + 1, len(graph.time) - 1)
    np.minimum.at(first_of_task, task, first)
    starts = graph.time[first_of_task]
    if graph.class_task is None:
        # Groups of classes that appear at the same instant can only be learned together.
        starts, merged = np.unique(starts, return_inverse=True)
        return starts[1:], merged[task]
    early = np.flatnonzero(starts[1:] <= starts[:-1])
    if early.size:
        names = np.array(graph.class_names)[task == early[0] + 1]
        raise InputError(
            f"the task of class {str(names[0])!r} starts no later than the task before it, so "
            f"the tasks do not follow each other in time: {CUT_ANOTHER_WAY}"
        )
    return starts[1:], task


def _cut_by_class(graph: TemporalGraph, task: np.ndarray) -> np.ndarray:
    if (graph.labels == NO_LABEL).any():
        node = graph.node_ids[graph.labels.argmin()]
        raise InputError(f"--periods class needs a label on every node, and {node!r} has none")
    return np.maximum(task[graph.labels[graph.src]], task[graph.labels[graph.dst]])


def _cut_by_time(graph: TemporalGraph, cuts: str | np.ndarray, first_labelled: int) -> np.ndarray:
    if isinstance(cuts, str):
        bins = _calendar_bins(graph, cuts)
    else:
        bins = np.searchsorted(np.sort(cuts), graph.time, side="right")
    # Empty periods vanish, and those before the first training node join the first task.
    bins = np.maximum(bins, bins[min(first_labelled, len(bins) - 1)])
    return np.unique(bins, return_inverse=True)[1]


def _calendar_bins(graph: TemporalGraph, unit: str) -> np.ndarray:
    """Numbers are read as Unix seconds, or for `year` as years if they all have four digits."""
    time, span = graph.time, f"{graph.time[0]} to {graph.time[-1]}"
    advice = "give the times as dates or Unix seconds, or cut with --periods TIME,TIME,..."
    if not graph.dated:
        if np.abs(time).max() > LATEST_UNIX_SECOND:
            raise InputError(f"the times {span} are too large for --periods {unit}; {advice}")
        time = np.floor(time).astype(np.int64)
    if not graph.dated and unit == "year" and time[0] >= 1000 and time[-1] < 3000:
        return time
    day = time.astype("M8[ns]" if graph.dated else "M8[s]").astype("M8[D]")
    days, months = day.astype(np.int64), day.astype("M8[M]").astype(np.int64)
    monday = (days + 3) // 7  # 1970 began on a Thursday
    bins = dict(zip(CALENDAR, (days, monday, months, months // 3, months // 12), strict=True))[unit]
    if not graph.dated and bins[0] == bins[-1]:
        cause = f"--periods {unit} reads the times {span} as Unix seconds, all in one {unit}"
        if time[0] < EARLIEST_UNIX_SECOND:
            raise InputError(f"{cause}; for years use --periods year, else {advice}")
        warn(f"{cause}, so there is one period")
    return bins
