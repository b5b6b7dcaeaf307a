"""Each command in a fresh process, with an empty compilation cache and then a full one."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise, product, starmap
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import otgnet_jax as otg
from experiments.benchmarks.measure import Row, command_code, in_fresh_process, side_by_side
from otgnet_jax.engine.cache import CACHE_VARIABLE
from otgnet_jax.registry import METHODS
from otgnet_jax.report import render

UPDATES = 5


def rows(data: list[Path]) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        for words in (["--help"], ["methods"], ["inspect", "demo"]):
            seconds, memory = in_fresh_process(command_code(*words), scratch)
            yield Row(f"otgnet {' '.join(words)}", seconds, note=memory)
    for source in dict.fromkeys(["demo", *_sources(data)]):
        for method in ("otgnet", "otgnet-plus"):
            with tempfile.TemporaryDirectory() as scratch:
                yield from _monthly_job(source, method, Path(scratch))
        yield from _in_python(source)


def method_rows(data: list[Path]) -> Iterator[Row]:
    """A whole run of every method, with the default settings."""
    for source, method in product(_sources(data), METHODS):
        with tempfile.TemporaryDirectory() as scratch:
            words = ["run", source, "--method", method]
            yield _cold_and_warm(f"{Path(source).name}, {method}", words, Path(scratch))


def _sources(data: list[Path]) -> list[str]:
    return [str(path.resolve()) for path in data] or ["demo"]


def _cold_and_warm(work: str, words: list[str], scratch: Path) -> Row:
    cache = {CACHE_VARIABLE: str(scratch / f"cache-{words[0]}")}
    (cold, _), (warm, memory) = (
        in_fresh_process(command_code(*words, "--out", f"{words[0]}-{turn}"), scratch, **cache)
        for turn in range(2)
    )
    return Row(work, warm, note=f"cold {cold:.1f} s; {memory}")


def _in_python(source: str) -> Iterator[Row]:
    """What a process pays once it has its imports and its compiled code."""
    graph = otg.load(source)
    result = otg.run(graph)
    curves = [point for entry in result.checkpoint.log for point in entry["curves"]]
    works: dict[str, Callable[[], Any]] = {
        "otg.load": lambda: otg.load(source),
        "otg.run": lambda: otg.run(graph),
        "otg.predict": lambda: otg.predict(result, graph),
        "the report": partial(render, result.to_dict(), curves, result.triads),
    }
    for name, timing in side_by_side(works, repeats=1).items():
        yield Row(f"{Path(source).name}, in Python: {name}", timing.seconds)


def _monthly_job(source: str, method: str, scratch: Path) -> Iterator[Row]:
    """A run on the first half of the events; then a prediction, and updates on equal parts."""
    graph, work = otg.load(source), f"{Path(source).name}, {method}"
    edges = pd.DataFrame(
        {"src": graph.node_ids[graph.src], "dst": graph.node_ids[graph.dst], "time": graph.time}
    )
    names = np.array([*graph.class_names, ""])
    nodes = pd.DataFrame({"node": graph.node_ids, "label": names[graph.labels]})
    cuts = np.linspace(len(edges) // 2, len(edges), UPDATES + 1, dtype=int)
    arrived = np.maximum.accumulate(np.maximum(graph.src, graph.dst))[cuts - 1] + 1
    parts = zip(*(starmap(slice, pairwise([0, *ends])) for ends in (cuts, arrived)), strict=True)
    for month, (events, rows) in enumerate(parts):
        part = edges[events], nodes[rows], graph.features[rows]
        otg.save(otg.TemporalGraph.from_frames(*part, partial=month > 0), scratch / f"data-{month}")

    yield _cold_and_warm(f"{work}: run", ["run", "data-0", "--method", method], scratch)
    yield _cold_and_warm(f"{work}: predict", ["predict", "run-0", "data-1"], scratch)
    cache = scratch / "cache-run"
    for month in range(1, UPDATES + 1):
        before, previous = len([*cache.glob("*")]), f"month-{month - 1}" if month > 1 else "run-0"
        code = command_code("update", previous, f"data-{month}", "--out", f"month-{month}")
        seconds, memory = in_fresh_process(code, scratch, **{CACHE_VARIABLE: str(cache)})
        note = f"{len([*cache.glob('*')]) - before} functions compiled; {memory}"
        yield Row(f"{work}: update {month}", seconds, note=note)
