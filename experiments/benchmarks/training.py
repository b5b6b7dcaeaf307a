"""OTGNet and the `tgn` row on the paper's Yelp graph, beside PyG's TGN."""

import json
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import otgnet_jax as otg
from experiments.benchmarks.measure import (
    Row,
    command_code,
    import_peer,
    in_fresh_process,
    side_by_side,
)
from experiments.benchmarks.pyg_tgn import pyg_epoch
from otgnet_jax.engine import seeds, steps, workspace
from otgnet_jax.engine.compiler import DETERMINISTIC_GPU
from otgnet_jax.engine.fitting import Rates, begin
from otgnet_jax.engine.snapshot import Snapshot
from otgnet_jax.graph.capacity import Capacity
from otgnet_jax.graph.history import Task, open_task
from otgnet_jax.learners.temporal import Start, TemporalLearner
from otgnet_jax.registry import find_method
from otgnet_jax.runs.catalogue import arrivals
from otgnet_jax.runs.loop import check, reserve
from otgnet_jax.runs.machine import CACHE_VARIABLE

PYG, AUTHORS = "PyG TGN", "authors' code, scaled"
# The authors' code is no package. Its seconds were measured beside a PyG epoch of 2.8 s, and are
# scaled by PyG's epoch in this run.
REFERENCE = {"pyg": 2.8, "both": 7.6, "select": 333.0, "run": 1100.0}
SEEDS = 5


class Stages(NamedTuple):
    train: partial
    validate: Callable[[], Any]
    select: Callable[[], Any]


def rows(yelp: Path | None) -> Iterator[Row]:
    """`yelp` is the paper's graph in the authors' format; without it, a synthetic one stands in."""
    with tempfile.TemporaryDirectory() as folder:
        name, data = "Yelp", yelp
        if data is None:
            name, data = "Synthetic stand-in for Yelp", Path(folder, "graph")
            otg.save(otg.synthesize(nodes=20_000, events=100_000, tasks=2, features=300), data)
        yield from _rows(name, data.resolve(), Path(folder))


def _rows(name: str, data: Path, scratch: Path) -> Iterator[Row]:
    config = otg.Config.create("yelp", epochs=3)
    graph = otg.load(data, classes_per_task=config.classes_per_task)
    config, schedule = check(graph, config)
    task = open_task(0, None, next(arrivals(graph, schedule))[1], config.neighbours)

    def stages(count: int = 1, **settings: Any) -> Stages:
        changed = config.with_settings(**settings)
        return _stages(task, changed, reserve(graph, schedule, changed), count)

    ours = stages()
    square, platform = jnp.ones((2048, 2048)), seeds.default_device().platform
    works: dict[str, Callable[[], Any]]
    works = {"train": ours.train, "validate": ours.validate, "select": ours.select}
    works |= {"tgn": stages(method="tgn").train, "bfloat16": stages(bfloat16=True).train}
    works |= {"together": stages(SEEDS).train, "product": lambda: square @ square}
    if platform == "gpu":
        works["any order"] = _in_any_order(ours.train)
    if import_peer("torch_geometric"):
        works["pyg"] = pyg_epoch(task, config)
    timings = side_by_side(works)
    seconds = {stage: timing.seconds for stage, timing in timings.items()}
    train, pyg = seconds["train"], seconds.get("pyg")

    def beside_authors(work: str, stage: str, time: float, target: float, note: str = "") -> Row:
        if platform != "cpu":  # their seconds are a CPU's
            return Row(f"{name}: {work}", time, note=note)
        scaled = pyg and REFERENCE[stage] * pyg / REFERENCE["pyg"]
        return Row(f"{name}: {work}", time, AUTHORS, scaled, target, note)

    share = _flops(ours.train) / train / (peak := 2 * len(square) ** 3 / seconds["product"])
    note = f"{len(task.training.events.time):,} events; {share:.0%} of {peak / 1e9:.0f} GFLOP/s"
    yield Row(f"{name}: a training epoch", train, PYG, pyg, 16, note)
    yield beside_authors("training and validation", "both", train + seconds["validate"], 30)
    yield beside_authors("influence, triads and selection", "select", seconds["select"], 200)
    yield Row(f"{name}: a training epoch of `tgn`", seconds["tgn"], PYG, pyg, 8)
    work, target = f"{name}: an epoch of {SEEDS} seeds at once", 2.5 if platform == "gpu" else None
    yield Row(work, seconds["together"], "ours, seed by seed", SEEDS * train, target)
    yield Row(f"{name}: an epoch in bfloat16", seconds["bfloat16"], "ours, by default", train)
    if "any order" in seconds:
        work = f"{name}: an epoch that does not repeat exactly"
        yield Row(work, seconds["any order"], "ours, by default", train)
    yield beside_authors("all tasks, 100 epochs each, cold", "run", *_cold_run(data, scratch))


def _cold_run(data: Path, scratch: Path) -> tuple[float, float, str]:
    """Its seconds, its target and a note."""
    code = command_code("run", data, "--preset", "yelp", "--epochs", 100, "--out", "run")
    code += "\nfrom otgnet_jax.engine.steps import train_epoch"
    code += "\nprint(train_epoch.jitted._cache_size(), file=open('compilations', 'w'), flush=True)"
    # This process keeps its share of a GPU's memory.
    environment = {CACHE_VARIABLE: "", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    total, memory = in_fresh_process(code, scratch, **environment)
    compiling = json.loads((scratch / "run/result.json").read_text())["seconds"]["compile"]
    count = int((scratch / "compilations").read_text())
    return total, 30, f"{compiling:.1f} s compiling; training step compiled {count}×; {memory}"


def _stages(task: Task, config: otg.Config, capacity: Capacity, count: int) -> Stages:
    """The calls that `count` seeds make for the first task, at the capacities of the whole run."""
    learner = TemporalLearner(find_method(config.method), config)
    strategy, keys = learner.strategy, list(jax.random.split(jax.random.key(0), count))
    models, kept = zip(*(learner.start(None, task, capacity, key) for key in keys), strict=True)
    network, plans = models[0].network, [strategy.plan(memory, task) for memory in kept]
    works = workspace.plan_for_seeds(task, plans, config.batch_size, network.reach, capacity)
    space, _ = workspace.to_device(works, models, capacity)
    params, key = (seeds.to_devices(seeds.stack(x)) for x in ([m.params for m in models], keys))
    rates = Rates(*np.array([config.learning_rate, config.bottleneck_rate, 0], np.float32))
    trainee, _ = begin(config.average_weights, params)

    @cache
    def trained() -> Snapshot:
        start = Start(models[0], plans[0], keys[0], lambda _: None)
        return learner.train([start], task, capacity)[0]

    rest = plans[0].constants, trainee, rates, key
    return Stages(
        partial(steps.train_epoch, network, strategy, space, *rest),
        lambda: steps.validate(network, space, params, steps.advance(network, space, params)),
        lambda: strategy.end_task(kept[0], trained(), task, keys[0]),
    )


def _flops(train: partial) -> float:
    """Of one epoch, padding included. XLA counts a loop's body once; task one replays nothing."""
    network, strategy, space, *rest = train.args
    bare = space._replace(work=space.work._replace(replay=None))
    lowered = steps.train_epoch.jitted.lower(network, strategy, bare, *rest)
    return (lowered.cost_analysis() or {}).get("flops", np.nan) * int(space.work.train.count)


def _in_any_order(train: partial) -> Callable[[], Any]:
    """The epoch with a GPU free to add scattered sums as they come."""
    lowered = steps.train_epoch.jitted.lower(*train.args)
    return partial(lowered.compile({DETERMINISTIC_GPU: False}), *train.args[2:])
