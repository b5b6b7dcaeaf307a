"""`run`, `update` and `predict`."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from otgnet_jax.config import Config
from otgnet_jax.data.graph import NO_LABEL, TEST, UNLABELLED, VAL, TemporalGraph
from otgnet_jax.data.load import load
from otgnet_jax.errors import InputError
from otgnet_jax.graph.capacity import Capacity
from otgnet_jax.graph.history import open_task
from otgnet_jax.graph.protocol import Schedule
from otgnet_jax.methods.registry import make_learner, with_method_defaults
from otgnet_jax.runs import checkpoint as checkpoints
from otgnet_jax.runs.catalogue import arrivals, schedule_for
from otgnet_jax.runs.checkpoint import Checkpoint
from otgnet_jax.runs.continuation import continue_with, later_graph, with_build
from otgnet_jax.runs.folder import CHECKPOINT, RESULT, claimed
from otgnet_jax.runs.inspection import lopsided_cut
from otgnet_jax.runs.learning import learn_period
from otgnet_jax.runs.machine import refuse_oversized, use_compilation_cache
from otgnet_jax.runs.prediction import Prediction, classify
from otgnet_jax.runs.progress import Monitor, skipped_note
from otgnet_jax.runs.result import Result
from otgnet_jax.stopwatch import Stopwatch

Run = Result | Checkpoint | str | Path  # a finished run, or its folder
Data = TemporalGraph | str | Path  # a graph, or what `load` takes
UPDATE_SETTINGS = ("epochs", "patience", "learning_rate", "batch_size")


def run(
    graph: Data,
    config: Config | None = None,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    progress: bool = False,
) -> Result:
    """Learns a graph task by task. With `out`, writes a checkpoint after each, and the results."""
    config = config or Config()
    if not isinstance(graph, TemporalGraph):
        graph = load(graph, classes_per_task=config.classes_per_task)
    config, schedule = check(graph, config)
    source = {"hash": graph.fingerprint(), "dated": graph.dated, "recipe": graph.feature_recipe}
    source = with_build(source, graph)
    tasks = min(config.tasks or schedule.periods, schedule.periods)
    with _session(out, resume, progress, config, source) as (last, monitor, keep, finish):
        if last and len(last.log) > tasks:
            raise InputError(f"{out}: has learned {len(last.log)} tasks, more than --tasks {tasks}")
        monitor.begin(last.log if last else [], tasks, config.epochs)
        monitor.say(lopsided_cut(graph, schedule, config))
        capacity = last.capacity if last else reserve(graph, schedule, config)
        for arrival in islice(arrivals(graph, schedule), len(last.log) if last else 0, tasks):
            last = keep(learn_period(config, source, capacity, last, arrival, monitor))
            capacity = last.capacity
        return finish(last)


def update(
    previous: Run,
    graph: Data,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    progress: bool = False,
    **settings: Any,
) -> Result:
    """Learns one more period from its own data. The previous run stays as it is.

    Data with nothing new adds no task: the result is a copy of that run.
    """
    old = open_checkpoint(previous)
    for name in settings.keys() - UPDATE_SETTINGS:
        raise InputError(f"an update can change {', '.join(UPDATE_SETTINGS)}, but not {name}")
    config, graph = old.config.with_settings(**settings), later_graph(old, graph)
    joined = hashlib.sha256(f"{old.source['hash']} {graph.fingerprint()}".encode())
    source = with_build(old.source, graph) | {"hash": joined.hexdigest()}
    catalogue, period, _, skipped = continue_with(old, graph, learning=True)
    same_nodes = period.late is None and np.array_equal(catalogue.truth, old.catalogue.truth)
    idle = same_nodes and not len(period.events.time)
    config = old.config if idle else config
    with _session(out, resume, progress, config, source) as (last, monitor, keep, finish):
        monitor.begin((last or old).log, len(old.log) + 1, config.epochs)
        monitor.say(skipped_note(skipped))
        if idle:
            monitor.say("no new event, node or label: the run is kept unchanged")
            return finish(last or keep(replace(old, source=source)))
        arrival = catalogue, period
        return finish(
            last or keep(learn_period(config, source, old.capacity, old, arrival, monitor))
        )


def predict(previous: Run, graph: Data) -> Prediction:
    """Classifies every unlabelled node after the events since the checkpoint. Changes nothing.

    Nodes that `graph` lists without a label, or for validation or testing, are classified too.
    """
    use_compilation_cache()
    old = open_checkpoint(previous)
    graph = later_graph(old, graph)
    catalogue, period, rows, skipped = continue_with(old, graph, learning=False)
    task = open_task(len(old.log), old.history, period, old.config.neighbours)
    memory = make_learner(old.config).advance(old.memory, task, Capacity(old.capacity))
    listed = True if graph.listed is None else graph.listed
    asked = listed & ((graph.labels == NO_LABEL) | np.isin(graph.split, (VAL, TEST)))
    nodes = np.union1d(np.flatnonzero(catalogue.split == UNLABELLED), rows[asked])
    now = replace(old, catalogue=catalogue, history=task.history, memory=memory)
    return classify(now, nodes)._replace(skipped_events=skipped)


def check(graph: TemporalGraph, config: Config) -> tuple[Config, Schedule]:
    """Refuses a run that cannot work, before anything is trained or written."""
    config = with_method_defaults(config)
    schedule = schedule_for(graph, config)
    refuse_oversized(graph, schedule, config)
    return config, schedule


def open_checkpoint(run: Run) -> Checkpoint:
    if isinstance(run, Result):
        return run.checkpoint
    return run if isinstance(run, Checkpoint) else checkpoints.load(Path(run))


@contextmanager
def _session(
    out: str | Path | None, resume: bool, progress: bool, config: Config, source: dict[str, Any]
) -> Iterator[tuple[Checkpoint | None, Monitor, Callable, Callable]]:
    """Claims the folder. Gives its checkpoint, and functions to keep a later one and to finish."""
    if resume and out is None:
        raise InputError("--resume needs the run's folder: add --out DIR")
    use_compilation_cache()
    watch, folder = Stopwatch(), None if out is None else Path(out)
    with claimed(folder, resume) if folder else nullcontext(), Monitor(folder, progress) as monitor:
        found = None
        if folder and (folder / CHECKPOINT).exists():
            found = _matching_checkpoint(folder, config, source)

        def keep(checkpoint: Checkpoint) -> Checkpoint:
            if folder:
                (folder / RESULT).unlink(missing_ok=True)  # of a run that --tasks had stopped
                checkpoints.save(checkpoint, folder)
            return checkpoint

        def finish(checkpoint: Checkpoint) -> Result:
            earlier = [entry["seconds"] for entry in found.log] if found else []
            seconds = {
                "total": watch.total() + sum(task["total"] for task in earlier),
                "compile": watch.compiling() + sum(task["compile"] for task in earlier),
                "tasks": [entry["seconds"] for entry in checkpoint.log],
            }
            result = Result(checkpoint, seconds, folder)
            if folder and not (folder / RESULT).exists():
                result.write(folder)
            return result

        yield found, monitor, keep, finish


def _matching_checkpoint(folder: Path, config: Config, source: dict[str, Any]) -> Checkpoint:
    found = checkpoints.load(folder)
    if found.source["hash"] != source["hash"]:
        raise InputError(f"{folder / CHECKPOINT}: was made from other data")
    for name, stored in asdict(found.config).items():
        if name != "tasks" and stored != getattr(config, name):
            raise InputError(
                f"{folder / CHECKPOINT}: was made with {name} = {stored!r}, "
                f"not {getattr(config, name)!r}"
            )
    return found


def reserve(graph: TemporalGraph, schedule: Schedule, config: Config) -> Capacity:
    """Counts what every task will need. No feature is read, and nothing is learned."""
    learner, capacity, history = make_learner(config), Capacity(), None
    bare = replace(graph, features=graph.features[:, :0])
    for index, (_, period) in enumerate(arrivals(bare, schedule)):
        task = open_task(index, history, period, config.neighbours)
        learner.reserve(task, capacity)
        history = task.history
    return capacity
