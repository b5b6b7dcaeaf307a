"""One turn of the run loop: learn a period, score it, and give the next checkpoint."""

import statistics
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from otgnet_jax.data.graph import NO_LABEL, TEST, VAL
from otgnet_jax.engine import heap
from otgnet_jax.engine.stopwatch import Stopwatch
from otgnet_jax.errors import TrainingError
from otgnet_jax.graph.history import History, Period, Task, open_task
from otgnet_jax.graph.neighbours import NOBODY
from otgnet_jax.methods.learner import Learner, Memory, Turn
from otgnet_jax.registry import make_learner
from otgnet_jax.runs import scoring
from otgnet_jax.runs.catalogue import Catalogue
from otgnet_jax.runs.checkpoint import Checkpoint
from otgnet_jax.runs.progress import Monitor
from otgnet_jax.runs.session import Session

Arrival = Callable[[], tuple[Catalogue, Period]]


def learn_period(sessions: Sequence[Session], arrival: Arrival) -> None:
    """Gives each session its next checkpoint. They differ only in seed and learning rate."""
    with Stopwatch() as watch:
        _learn_period(sessions, arrival, watch)


def _learn_period(sessions: Sequence[Session], arrival: Arrival, watch: Stopwatch) -> None:
    catalogue, period = arrival()
    task, goes_on = next_task(make_learner(sessions[0].config), sessions[0].last, catalogue, period)
    epochs = [_Epochs(session.monitor) for session in sessions]
    turns = []
    for session, own in zip(sessions, epochs, strict=True):
        memory = session.last.memory if session.last and goes_on else None
        turns.append(Turn(make_learner(session.config), memory, own.record))
        session.last = None  # its history is as large as the task's, which replaces it
    heap.trim()
    learned = turns[0].learner.learn_together(turns, task)
    for session, turn, own, (memory, notes) in zip(sessions, turns, epochs, learned, strict=True):
        scores = _score(turn.learner, memory, task.history, catalogue, tasks=task.index + 1)
        timing = own.medians() | {"select": notes.pop("select", 0.0)}
        timing |= {"epochs": len(own.curves), "total": watch.total(), "compile": watch.compiling()}
        if len(sessions) > 1:
            timing["seeds"] = len(sessions)  # who all spent these same seconds
        if stored := turn.learner.buffer(memory):
            notes["stored_nodes"] = len(np.setdiff1d(stored["nodes"], NOBODY))
        entry = scores | {"curves": own.curves, "seconds": timing, "notes": notes}
        entry["nodes"] = len(catalogue.ids)
        seed = f"seed {session.config.seed}, " if len(sessions) > 1 else ""
        session.monitor.say(seed + _headline(task.index, entry))
        config, source, log = session.config, session.source, [*session.log, entry]
        session.keep(Checkpoint(config, source, catalogue, task.history, memory, log))


def next_task(
    learner: Learner,
    last: Checkpoint | None,
    catalogue: Catalogue,
    period: Period,
    training: bool = True,
) -> tuple[Task, bool]:
    """The task that follows a checkpoint, and whether the learner goes on from its memory."""
    index, neighbours = len(last.log) if last else 0, learner.config.neighbours
    if learner.cross_validates and not (period.facts.names_tasks or period.facts.gives_split):
        seen = catalogue.truth < len(catalogue.class_task)
        period = period._replace(label=np.where(seen, catalogue.truth, NO_LABEL).astype(np.int32))
    raw = learner.reads_text
    if last is None or starts_anew(learner, period.facts.names_tasks):
        return open_task(index, None, period._replace(first_event=0), neighbours, raw=raw), False
    return open_task(index, last.history, period, neighbours, training, raw), True


def starts_anew(learner: Learner, names_tasks: bool) -> bool:
    return learner.refits and not names_tasks


class _Epochs:
    """One task's records, with the seconds kept apart so that the curves repeat exactly."""

    def __init__(self, monitor: Monitor) -> None:
        self.curves: list[dict[str, float]] = []
        self._seconds: dict[str, list[float]] = {"train": [], "validate": []}
        self._monitor = monitor

    def record(self, point: dict[str, float]) -> None:
        for stage, times in self._seconds.items():
            if (name := f"{stage}_seconds") in point:
                times.append(point.pop(name))
        self.curves.append(point)
        self._monitor.epoch(point)

    def medians(self) -> dict[str, float]:
        return {
            f"{stage}_epoch": statistics.median(times or [0])
            for stage, times in self._seconds.items()
        }


def _score(
    learner: Learner, memory: Memory, history: History, catalogue: Catalogue, tasks: int
) -> dict[str, Any]:
    class_task = catalogue.class_task
    # All held-out nodes are read, so that no label decides which nodes share a batch.
    held_out = catalogue.among(VAL, TEST)
    seen = catalogue.truth[held_out] < len(class_task)
    nodes, logits = held_out[seen], learner.score(memory, history, held_out).logits[seen]
    if not np.isfinite(logits.max(axis=1)).all():
        raise TrainingError(f"task {tasks}: a score is not finite")
    truth, is_test = catalogue.truth[nodes], catalogue.split[nodes] == TEST
    return {
        part: scoring.score_row(logits[mask], truth[mask], class_task, tasks)
        for part, mask in (("test", is_test), ("validation", ~is_test))
    }


def _headline(task: int, entry: dict[str, Any]) -> str:
    seconds = entry["seconds"]
    epochs = f"{seconds['epochs']} epochs, " if seconds["epochs"] else ""
    line = f"task {task + 1}: {epochs}{seconds['total']:.1f} s"
    for name in scoring.SCORES:
        if (ap := scoring.mean(entry["test"][name])) is not None:
            line += f", {name.replace('_', '-')} {ap:.1f}"
    return line
