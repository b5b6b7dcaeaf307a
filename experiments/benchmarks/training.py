"""OTGNet and the `tgn` row on the paper's Yelp graph, beside PyG's TGN."""

import json
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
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
from otgnet_jax.graph.capacity import Capacity
from otgnet_jax.graph.history import Task, open_task
from otgnet_jax.methods import steps, workspace
from otgnet_jax.methods.fitting import Rates, new_trainee
from otgnet_jax.methods.registry import find_method
from otgnet_jax.methods.temporal import TemporalLearner
from otgnet_jax.runs.catalogue import arrivals
from otgnet_jax.runs.loop import check, reserve
from otgnet_jax.runs.machine import CACHE_VARIABLE

PYG, AUTHORS = "PyG TGN", "authors' code, scaled"
# The authors' code is no package. Its seconds were measured beside a PyG epoch of 2.8 s, and are
# scaled by PyG's epoch in this run.
REFERENCE = {"pyg": 2.8, "both": 7.6, "select": 333.0, "run": 1100.0}


class Stages(NamedTuple):
    train: Callable[[], Any]
    validate: Callable[[], Any]
    select: Callable[[], Any]
    flops: float  # of one epoch, padding included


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
    ours, tgn = (
        _stages(task, each, reserve(graph, schedule, each))
        for each in (config, config.with_settings(method="tgn"))
    )
    square = jnp.ones((2048, 2048))
    works = {"train": ours.train, "validate": ours.validate, "select": ours.select}
    works |= {"tgn": tgn.train, "product": lambda: square @ square}
    if import_peer("torch_geometric"):
        works["pyg"] = pyg_epoch(task, config)
    timings = side_by_side(works)
    seconds = {stage: timing.seconds for stage, timing in timings.items()}
    pyg = seconds.get("pyg")

    def scaled(work: str) -> float | None:
        return pyg and REFERENCE[work] * pyg / REFERENCE["pyg"]

    share = ours.flops / seconds["train"] / (peak := 2 * len(square) ** 3 / seconds["product"])
    note = f"{len(task.training.events.time):,} events; {share:.0%} of {peak / 1e9:.0f} GFLOP/s"
    yield Row(f"{name}: a training epoch", seconds["train"], PYG, pyg, 16, note)
    both = seconds["train"] + seconds["validate"]
    yield Row(f"{name}: training and validation", both, AUTHORS, scaled("both"), 30)
    work = f"{name}: influence, triads and selection"
    note = f"first call {timings['select'].first_seconds:.1f} s"
    yield Row(work, seconds["select"], AUTHORS, scaled("select"), 200, note)
    yield Row(f"{name}: a training epoch of `tgn`", seconds["tgn"], PYG, pyg, 8)

    code = command_code("run", data, "--preset", "yelp", "--epochs", 100, "--out", "run")
    code += "\nfrom otgnet_jax.methods.steps import train_epoch"
    code += "\nprint(train_epoch._cache_size(), file=open('compilations', 'w'), flush=True)"
    total, memory = in_fresh_process(code, scratch, **{CACHE_VARIABLE: ""})
    compiling = json.loads((scratch / "run/result.json").read_text())["seconds"]["compile"]
    count = int((scratch / "compilations").read_text())
    note = f"{compiling:.1f} s compiling; training step compiled {count}×; {memory}"
    yield Row(f"{name}: all tasks, 100 epochs each, cold", total, AUTHORS, scaled("run"), 30, note)


def _stages(task: Task, config: otg.Config, capacity: Capacity) -> Stages:
    """The calls that a run makes for its first task, at the capacities of the whole run."""
    learner = TemporalLearner(find_method(config.method), config)
    keys, strategy = learner.keys(task), learner.strategy
    model, kept = learner.start(None, task, capacity, keys[0])
    network, plan = model.network, strategy.plan(kept, task)
    work = workspace.plan_work(task, plan, config.batch_size, network.reach, capacity)
    space, _ = workspace.to_device(work, model, capacity)
    rates = Rates(*np.array([config.learning_rate, config.bottleneck_rate, 0], np.float32))
    rest = plan.constants, new_trainee(model.params), rates, keys[1]
    trained = learner.train(model, plan, task, capacity, keys[1], lambda _: None)

    # XLA counts a loop's body once, and the first task replays nothing.
    bare = space._replace(work=space.work._replace(replay=None))
    cost: Any = steps.train_epoch.lower(network, strategy, bare, *rest).cost_analysis() or {}
    assert work.train is not None
    params = jax.device_put(trained.params)
    return Stages(
        partial(steps.train_epoch, network, strategy, space, *rest),
        lambda: steps.validate(network, space, params, steps.advance(network, space, params)),
        partial(strategy.end_task, kept, trained, task, keys[2]),
        cost.get("flops", np.nan) * int(work.train.count),
    )
