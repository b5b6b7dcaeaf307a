"""One turn of the run loop: learn a period, score it, and give the next checkpoint."""

import statistics
from typing import Any

import numpy as np

from otgnet_jax.config import Config
from otgnet_jax.data.graph import TEST, VAL
from otgnet_jax.errors import TrainingError
from otgnet_jax.graph.capacity import Capacity
from otgnet_jax.graph.history import History, Period, open_task
from otgnet_jax.graph.neighbours import NOBODY, Events
from otgnet_jax.methods.learner import Learner, Memory
from otgnet_jax.methods.registry import make_learner
from otgnet_jax.runs import scoring
from otgnet_jax.runs.catalogue import Catalogue
from otgnet_jax.runs.checkpoint import Checkpoint
from otgnet_jax.runs.progress import Monitor
from otgnet_jax.stopwatch import Stopwatch


def learn_period(
    config: Config,
    source: dict[str, Any],
    capacity: Capacity,
    last: Checkpoint | None,
    arrival: tuple[Catalogue, Period],
    monitor: Monitor,
) -> Checkpoint:
    catalogue, period = arrival
    watch, learner, capacity = Stopwatch(), make_learner(config), Capacity(capacity)
    log = last.log if last else []
    task = open_task(len(log), last.history if last else None, period, config.neighbours)
    curves: list[dict[str, float]] = []
    seconds: dict[str, list[float]] = {"train": [], "validate": []}

    def record(point: dict[str, float]) -> None:
        for stage, times in seconds.items():
            times.append(point.pop(f"{stage}_seconds"))
        curves.append(point)
        monitor.epoch(point)

    memory, notes = learner.learn(last.memory if last else None, task, capacity, record)
    scores = _score(learner, memory, task.history, catalogue, tasks=task.index + 1)
    timing = {f"{stage}_epoch": statistics.median(times or [0]) for stage, times in seconds.items()}
    timing |= {"select": notes.pop("select", 0.0)}
    timing |= {"epochs": len(curves), "total": watch.total(), "compile": watch.compiling()}
    if stored := learner.buffer(memory):
        notes["stored_nodes"] = len(np.setdiff1d(stored["nodes"], NOBODY))
    entry = scores | {"curves": curves, "seconds": timing, "notes": notes}
    monitor.say(_headline(task.index, entry))
    frontier = _frontier(last.frontier if last else None, period.events)
    return Checkpoint(
        config, source, catalogue, task.history, frontier, memory, capacity, [*log, entry]
    )


def _score(
    learner: Learner, memory: Memory, history: History, catalogue: Catalogue, tasks: int
) -> dict[str, Any]:
    class_task = catalogue.class_task
    # All held-out nodes are read, so that no label decides which nodes share a batch.
    held_out = np.flatnonzero(np.isin(catalogue.split, (VAL, TEST)))
    seen = catalogue.truth[held_out] < len(class_task)
    nodes, logits = held_out[seen], learner.score(memory, history, held_out).logits[seen]
    if not np.isfinite(logits.max(axis=1)).all():
        raise TrainingError(f"task {tasks}: a score is not finite")
    truth, is_test = catalogue.truth[nodes], catalogue.split[nodes] == TEST
    predicted = {
        "class_incremental": logits.argmax(axis=1),
        "task_incremental": scoring.within_task(logits, truth, class_task),
    }
    return {
        part: {
            name: scoring.accuracy_row(classes[mask], truth[mask], class_task, tasks)
            for name, classes in predicted.items()
        }
        for part, mask in (("test", is_test), ("validation", ~is_test))
    }


def _frontier(last: Events | None, events: Events) -> Events:
    if last is not None:
        events = Events(*map(np.concatenate, zip(last, events, strict=True)))
    return events.take(events.time == events.time.max()) if len(events.time) else events


def _headline(task: int, entry: dict[str, Any]) -> str:
    seconds = entry["seconds"]
    epochs = f"{seconds['epochs']} epochs, " if seconds["epochs"] else ""
    line = f"task {task + 1}: {epochs}{seconds['total']:.1f} s"
    for name, row in entry["test"].items():
        if (ap := scoring.mean(row)) is not None:
            line += f", {name.replace('_', '-')} {ap:.1f}"
    return line
