"""Scores the predictions of a method in another framework, as a run's own are scored."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from otgnet_jax.config import Config
from otgnet_jax.data.graph import TEST, TemporalGraph
from otgnet_jax.data.reading import read_table
from otgnet_jax.errors import InputError
from otgnet_jax.graph.protocol import Schedule
from otgnet_jax.runs import scoring
from otgnet_jax.runs.catalogue import schedule_for
from otgnet_jax.tables.columns import find, text_array
from otgnet_jax.tables.numbers import read_numbers

COLUMNS = ("task", "node", "label", "score")
# What every row of one table has in common.
SHARED_SETTINGS = ("split_seed", "classes_per_task", "periods", "tasks", "per_task_heads")
_SAME_OPTIONS = "Give `score` the options that `export` had."


class ScoredRows(NamedTuple):
    """Checked predictions. Tasks count from 0, and classes in the order they are learned."""

    task: np.ndarray
    node: np.ndarray
    label: np.ndarray
    score: np.ndarray


def score(
    graph: TemporalGraph, config: Config, predictions: Path, seconds: float | None = None
) -> dict[str, Any]:
    """The content of a result.json. `config` gives the protocol, the method's name and its seed."""
    schedule = schedule_for(graph, config)
    tasks = _tasks(schedule, config)
    rows = _read(predictions, graph, schedule)
    class_task = schedule.class_task[schedule.class_order]
    scored = []
    for task in range(tasks):
        seen = class_task[class_task <= task]
        nodes = np.flatnonzero((schedule.split == TEST) & (schedule.node_period <= task))
        logits = _logits(rows, task, nodes, len(seen))
        _refuse_gaps(predictions, task, graph.node_ids[nodes], logits, seen)
        truth = np.argsort(schedule.class_order)[graph.labels[nodes]]
        logits, truth = logits[truth < len(seen)], truth[truth < len(seen)]
        scored.append(scoring.score_row(logits, truth, seen, task + 1))
    names = [graph.class_names[label] for label in schedule.class_order]
    return scoring.result_content(scored, names, seen, logits.argmax(axis=1), truth) | {
        "method": config.method,
        "seed": config.seed,
        "config": {name: getattr(config, name) for name in SHARED_SETTINGS},
        "versions": {},
        "device": None,
        "data_hash": graph.fingerprint(),
        "protocol_hash": protocol_hash(schedule, config),
        "seconds": {"total": seconds, "compile": 0.0, "tasks": []},
    }


def protocol_hash(schedule: Schedule, config: Config) -> str:
    """Equal for the same split, periods and tasks, however the settings spell them."""
    parts = schedule.split, schedule.event_period, schedule.class_task, [_tasks(schedule, config)]
    return hashlib.sha256(np.concatenate(parts, dtype="<i4").data).hexdigest()[:32]


def _tasks(schedule: Schedule, config: Config) -> int:
    return min(config.tasks or schedule.periods, schedule.periods)


def _read(path: Path, graph: TemporalGraph, schedule: Schedule) -> ScoredRows:
    table = read_table(path, COLUMNS)
    if not len(table):
        raise InputError(f"{path}: there are no rows under the header.")
    task = read_numbers(table, "task") - 1
    unknown = ~np.isin(task, np.arange(schedule.periods))
    table.refuse(unknown, "task", f"is not a whole number from 1 to {schedule.periods}.")
    node = find(table.ids("node"), text_array(graph.node_ids))
    table.refuse(node < 0, "node", "is not a node of the data.")
    names = text_array(graph.class_names[label] for label in schedule.class_order)
    label = find(table.ids("label"), names)
    table.refuse(label < 0, "label", "is not a class of the data.")
    early = f"appears only after this row's task. {_SAME_OPTIONS}"
    table.refuse(schedule.node_period[node] > task, "node", early)
    table.refuse(schedule.class_task[schedule.class_order][label] > task, "label", early)
    rows = ScoredRows(task.astype(np.int64), node, label, read_numbers(table, "score"))
    shape = schedule.periods, len(graph.node_ids), len(names)
    repeated = np.ones(len(table), bool)
    repeated[np.unique(np.ravel_multi_index(rows[:3], shape), return_index=True)[1]] = False
    table.refuse(repeated, "node", "already has a score for this task and label.")
    return rows


def _logits(rows: ScoredRows, task: int, nodes: np.ndarray, classes: int) -> np.ndarray:
    """One row per node; a class without a score is never chosen."""
    wanted = np.flatnonzero(rows.task == task)
    wanted = wanted[np.isin(rows.node[wanted], nodes)]
    logits = np.full((len(nodes), classes), -np.inf)
    logits[np.searchsorted(nodes, rows.node[wanted]), rows.label[wanted]] = rows.score[wanted]
    return logits


def _refuse_gaps(
    path: Path, task: int, ids: np.ndarray, logits: np.ndarray, class_task: np.ndarray
) -> None:
    """Asks for a class of every task, so that no message gives away a node's true one."""
    groups, starts = np.unique(class_task, return_index=True)
    lacking = ~np.logical_or.reduceat(np.isfinite(logits), starts, axis=1)
    if (absent := lacking.all(axis=1)).any():
        raise InputError(
            f"{path}: task {task + 1} has no row for {absent.sum():,} of the {len(ids):,} test "
            f"nodes that have arrived by then, such as {ids[absent.argmax()]!r}. {_SAME_OPTIONS}"
        )
    if lacking.any():
        node, group = np.argwhere(lacking)[0]
        raise InputError(
            f"{path}: after task {task + 1}, node {ids[node]!r} has no score for any class of task "
            f"{groups[group] + 1}. Score every class seen so far, or each task's best one."
        )
