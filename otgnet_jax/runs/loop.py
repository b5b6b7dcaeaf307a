"""`run`, `run_seeds`, `update` and `predict`."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import jax
import numpy as np

from otgnet_jax.config import Config
from otgnet_jax.data.graph import NO_LABEL, TEST, UNLABELLED, VAL, TemporalGraph
from otgnet_jax.data.load import load
from otgnet_jax.errors import InputError, warn
from otgnet_jax.graph.protocol import Schedule
from otgnet_jax.registry import make_learner, with_method_defaults
from otgnet_jax.runs import checkpoint as checkpoints
from otgnet_jax.runs.catalogue import arrivals, schedule_for
from otgnet_jax.runs.checkpoint import Checkpoint
from otgnet_jax.runs.continuation import continue_with, later_graph, with_delivery
from otgnet_jax.runs.folder import SEED_PREFIX, Folder, refuse_occupied_seeds
from otgnet_jax.runs.footprint import Size, refuse_oversized
from otgnet_jax.runs.inspection import lopsided_cut
from otgnet_jax.runs.learning import learn_period, next_task
from otgnet_jax.runs.machine import ending_together
from otgnet_jax.runs.prediction import Prediction, classify
from otgnet_jax.runs.progress import OnEpoch, skipped_note
from otgnet_jax.runs.result import Result
from otgnet_jax.runs.session import Session, open_session, resumed_config

Run = Result | Checkpoint | str | Path  # a finished run, or its folder
GraphOrPath = TemporalGraph | str | Path  # a path is what `load` takes
MOST_SEEDS = 100  # in one call
UPDATE_SETTINGS = ("epochs", "patience", "learning_rate", "batch_size")


def run(
    graph: GraphOrPath,
    config: Config | None = None,
    *,
    out: Folder | None = None,
    resume: bool = False,
    progress: bool = False,
    on_epoch: OnEpoch | None = None,
) -> Result:
    """Learns a graph task by task. With `out`, writes a checkpoint after each, and the results.

    `on_epoch` gets each epoch's line of curves.jsonl as a dict, with the `seed` added. An exception
    that it raises ends the run and passes through; the finished tasks' checkpoint is kept.
    """
    config = resumed_config(config or Config(), out if resume else None)
    return run_together(graph, [config], [out], resume, progress, on_epoch)[0]


def run_seeds(
    graph: GraphOrPath,
    config: Config | None = None,
    seeds: int | Iterable[int] = 5,
    *,
    out: Folder | None = None,
    resume: bool = False,
    progress: bool = False,
    on_epoch: OnEpoch | None = None,
) -> list[Result]:
    """`run` for several seeds at once: those listed, or that many from the config's own.

    Each goes to `out/seed-N`. Under `jax.distributed`, a process runs and returns its share.
    """
    config = config or Config()
    asked = seeds if isinstance(seeds, Iterable) else range(config.seed, config.seed + seeds)
    listed = [np.asarray(seed).item() for seed in islice(asked, MOST_SEEDS + 1)]
    if not 0 < len(listed) <= MOST_SEEDS or len(set(listed)) < len(listed):
        raise InputError(f"give 1 to {MOST_SEEDS} seeds, each of them once")
    if resume and out is not None:
        config = resumed_config(config, Path(out, f"{SEED_PREFIX}{listed[0]}"))
    configs = [config.with_settings(seed=seed) for seed in listed]
    own = configs[jax.process_index() :: jax.process_count()]
    names = [f"{SEED_PREFIX}{each.seed}" for each in own]

    def outs() -> Iterator[Path | None]:  # read once the data has passed its checks
        if out is not None:
            refuse_occupied_seeds(Path(out), names, resume)
        yield from (None if out is None else Path(out, name) for name in names)

    with ending_together():
        return run_together(graph, own, outs(), resume, progress, on_epoch) if own else []


def update(
    previous: Run,
    graph: GraphOrPath,
    *,
    out: Folder | None = None,
    resume: bool = False,
    progress: bool = False,
    on_epoch: OnEpoch | None = None,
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
    source = with_delivery(old.source, graph) | {"hash": joined.hexdigest(), "migrated": False}
    catalogue, period, _, skipped, idle = continue_with(old, graph, learning=True)
    config, source["tasks"] = old.config if idle else config, len(old.log) + (not idle)
    if not idle:
        refuse_oversized(Size.of_update(period), config)
    with open_session(config, source, out, resume, progress, on_epoch) as session:
        session.monitor.begin(session.log or old.log, len(old.log) + 1, config.epochs)
        session.monitor.say(skipped_note(skipped))
        if idle:
            session.monitor.say("no new event, node or label: the run is kept unchanged")
        if session.last is None and idle:
            session.keep(replace(old, source=source))
        elif session.last is None:
            session.last, session.log = old, old.log
            learn_period([session], lambda: (catalogue, period))
        return session.finish()


def predict(previous: Run, graph: GraphOrPath) -> Prediction:
    """Classifies every unlabelled node after the events since the checkpoint. Changes nothing.

    Nodes that `graph` lists without a label, or for validation or testing, are classified too.
    """
    old = open_checkpoint(previous)
    graph = later_graph(old, graph)
    catalogue, period, rows, skipped, _ = continue_with(old, graph, learning=False)
    learner = make_learner(old.config)
    task, goes_on = next_task(learner, old, catalogue, period, training=False)
    if goes_on:
        memory = learner.advance(old.memory, task)
    else:
        memory = learner.learn(None, task, lambda _: None).memory
    listed = True if graph.listed is None else graph.listed
    asked = listed & ((graph.labels == NO_LABEL) | np.isin(graph.split, (VAL, TEST)))
    nodes = np.union1d(catalogue.among(UNLABELLED), rows[asked])
    now = replace(old, catalogue=catalogue, history=task.history, memory=memory)
    return classify(now, nodes)._replace(skipped_events=skipped)


def check(graph: TemporalGraph, config: Config, seeds: int = 1) -> tuple[Config, Schedule]:
    """Refuses a run that cannot work, before anything is trained or written."""
    config = with_method_defaults(config)
    schedule = schedule_for(graph, config)
    refuse_oversized(Size.of_run(graph, schedule), config, seeds)
    return config, schedule


def open_checkpoint(run: Run) -> Checkpoint:
    if isinstance(run, Result):
        return run.checkpoint
    return run if isinstance(run, Checkpoint) else checkpoints.load_finished(Path(run))


def run_together(
    graph: GraphOrPath,
    configs: Sequence[Config],
    outs: Iterable[Folder | None],
    resume: bool = False,
    progress: bool = False,
    on_epoch: OnEpoch | None = None,
) -> list[Result]:
    """`run` for configs that differ only in seed and learning rate, trained as one stack."""
    config = configs[0]
    if len({each.with_settings(seed=0, learning_rate=None) for each in configs}) > 1:
        raise InputError("runs that train together may differ only in seed and learning_rate")
    if not isinstance(graph, TemporalGraph):
        graph = load(graph, classes_per_task=config.classes_per_task)
    config, schedule = check(graph, config, len(configs))
    if graph.edge_features is not None and not make_learner(config).reads_edges:
        warn(f"{config.method} cannot use edge features and ignores them; otgnet, tgn and tgat can")
    source = {"hash": graph.fingerprint(), "dated": graph.dated, "recipe": graph.feature_recipe}
    tasks = min(config.tasks or schedule.periods, schedule.periods)
    source = with_delivery(source, graph) | {"tasks": tasks}
    with ExitStack() as stack:
        sessions: list[Session] = []
        for own, folder in zip(map(with_method_defaults, configs), outs, strict=True):
            session = stack.enter_context(
                open_session(own, source, folder, resume, progress, on_epoch, bar=not sessions)
            )
            if (learned := len(session.log)) > tasks:
                raise InputError(
                    f"{session.folder}: has learned {learned} tasks, more than --tasks {tasks}"
                )
            session.monitor.begin(session.log, tasks, config.epochs)
            sessions.append(session)
        sessions[0].monitor.say(lopsided_cut(graph, schedule, config))
        first = min(len(session.log) for session in sessions)
        stream = islice(arrivals(graph, schedule, make_learner(config).reads_text), first, None)
        del graph  # so that its features are freed, unless the caller holds them
        for index in range(first, tasks):
            # A kill between two seeds' checkpoints leaves some of them a task behind.
            due = [session for session in sessions if len(session.log) == index]
            learn_period(due, partial(next, stream))
        return [session.finish() for session in sessions]
