"""OTGNet and the `tgn` row on the paper's Yelp graph, beside PyG's and TGM's TGN."""

import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import otgnet_jax as otg
from experiments.benchmarks.measure import (
    Row,
    command_code,
    import_peer,
    in_fresh_process,
    side_by_side,
)
from experiments.benchmarks.peer_tgn import tgn_epoch
from experiments.benchmarks.stages import stages_of
from otgnet_jax import stream
from otgnet_jax.engine import seeds
from otgnet_jax.engine.cache import CACHE_VARIABLE

PYG, AUTHORS = "PyG TGN", "authors' code, scaled"
# The authors' code is no package. Its seconds were measured beside a PyG epoch of 2.8 s, and are
# scaled by PyG's epoch in this run.
REFERENCE = {"pyg": 2.8, "both": 7.6, "select": 333.0, "run": 1100.0}
SEEDS = 10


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
    task = next(stream.tasks(graph, config))

    def train(count: int = 1, **settings: Any) -> Callable[[], Any]:
        return stages_of(task, config.with_settings(**settings), count).train

    ours, platform = stages_of(task, config), seeds.default_device().platform
    works: dict[str, Callable[[], Any]]
    works = {"train": ours.train, "both": ours.both, "select": ours.select}
    works["tgn"] = train(method="tgn")
    if platform != "cpu":
        works |= {"together": train(SEEDS), "bfloat16": train(bfloat16=True)}
    for library in filter(import_peer, ("torch_geometric", "tgm")):
        works[library] = tgn_epoch(library, task, config)
    timings = side_by_side(works)
    seconds = {stage: timing.seconds for stage, timing in timings.items()}
    epoch, pyg = seconds["train"], seconds.get("torch_geometric")

    def beside_authors(work: str, stage: str, time: float, target: float, note: str = "") -> Row:
        if platform != "cpu":  # their seconds are a CPU's
            return Row(f"{name}: {work}", time, note=note)
        scaled = pyg and REFERENCE[stage] * pyg / REFERENCE["pyg"]
        return Row(f"{name}: {work}", time, AUTHORS, scaled, target, note)

    note = f"{len(task.training.events.time):,} events"
    yield Row(f"{name}: a training epoch", epoch, PYG, pyg, 16, note)
    yield beside_authors("training and validation", "both", seconds["both"], 30)
    yield beside_authors("influence, triads and selection", "select", seconds["select"], 200)
    for peer in ((PYG, pyg), ("TGM TGN", seconds.get("tgm"))):
        yield Row(f"{name}: a training epoch of `tgn`", seconds["tgn"], *peer, 10)
    if platform != "cpu":
        work = f"{name}: an epoch of {SEEDS} seeds at once"
        yield Row(work, seconds["together"], "ours, seed by seed", SEEDS * epoch, 5)
        yield Row(f"{name}: an epoch in bfloat16", seconds["bfloat16"], "ours, by default", epoch)
    yield beside_authors("all tasks, 100 epochs each, cold", "run", *_cold_run(data, scratch))


def _cold_run(data: Path, scratch: Path) -> tuple[float, float, str]:
    """Its seconds, its target and a note."""
    code = command_code("run", data, "--preset", "yelp", "--epochs", 100, "--out", "run")
    # This process keeps its share of a GPU's memory.
    environment = {CACHE_VARIABLE: "", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    total, memory = in_fresh_process(code, scratch, **environment)
    compiling = json.loads((scratch / "run/result.json").read_text())["seconds"]["compile"]
    return total, 30, f"{compiling:.1f} s compiling; {memory}"
