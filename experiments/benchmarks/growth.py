"""Time per event and peak memory on synthetic graphs of growing size, one epoch a task."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from experiments.benchmarks.measure import Row, command_code, in_fresh_process

# Nodes, events, tasks, classes per task, features, events of one hub; then the preset.
SHAPES = {
    "Reddit's shape": (10_845, 216_397, 6, 3, 300, 0, "reddit"),
    "A hub of 100,000 events": (20_000, 200_000, 3, 3, 300, 100_000, "yelp"),
    "Taobao's shape": (114_232, 455_662, 3, 30, 128, 0, "taobao"),
    "Ten times Taobao's": (1_142_320, 4_556_620, 3, 30, 128, 0, "taobao"),
}
_FLAGS = ("--nodes", "--events", "--tasks", "--classes-per-task", "--features", "--hub-events")


def rows() -> Iterator[Row]:
    for name, (*shape, preset) in SHAPES.items():
        with tempfile.TemporaryDirectory() as scratch:
            flags = [f"{flag}={value}" for flag, value in zip(_FLAGS, shape, strict=True)]
            in_fresh_process(command_code("synth", "graph", *flags), scratch)
            run = command_code("run", "graph", "--preset", preset, "--epochs", 1, "--out", "run")
            seconds, memory = in_fresh_process(run, scratch)
            timing = json.loads(Path(scratch, "run/result.json").read_text())["seconds"]
        per_event = 1e6 * (timing["total"] - timing["compile"]) / shape[1]
        yield Row(name, seconds, note=f"{per_event:.0f} µs an event without compiling; {memory}")
