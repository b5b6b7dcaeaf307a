"""Tells how training goes: a bar on standard error, and JSON lines in the run's folder."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from otgnet_jax.runs.folder import CURVES

OnEpoch = Callable[[dict[str, float]], object]


def skipped_note(events: int) -> str:
    return f"skipped {events:,} events that the checkpoint already covers" if events else ""


class Monitor:
    def __init__(
        self, folder: Path | None, visible: bool, bar: bool, on_epoch: OnEpoch | None
    ) -> None:
        self._on_epoch = on_epoch
        self._curves = folder / CURVES if folder else None
        self._console = Console(stderr=True, quiet=not visible, markup=False, highlight=False)
        self._bar = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            TimeElapsedColumn(),
            console=self._console,
            transient=True,
            disable=not (bar and self._console.is_terminal),
        )
        self._row = self._bar.add_task("preparing", total=None)
        self._tasks = self._epochs = 1

    def __enter__(self) -> "Monitor":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def begin(self, log: list[dict[str, Any]], tasks: int, epochs: int) -> None:
        """Starts from the curves of the finished tasks; a killed task's lines are dropped."""
        self._tasks, self._epochs = tasks, epochs
        self._bar.update(self._row, total=tasks, completed=len(log))
        self._write("w", (point for entry in log for point in entry["curves"]))

    def epoch(self, point: dict[str, float]) -> None:
        self._write("a", [point])
        task, epoch = point["task"], point["epoch"] + 1
        self._bar.update(
            self._row,
            completed=task + epoch / self._epochs,
            description=f"task {task + 1}/{self._tasks}, epoch {epoch}",
        )
        if self._on_epoch:
            self._on_epoch(point)

    def say(self, message: str) -> None:
        if message:
            self._console.print(message, soft_wrap=True)

    def _write(self, mode: str, points: Iterable[dict[str, float]]) -> None:
        if self._curves:
            with self._curves.open(mode) as file:
                file.writelines(json.dumps(point) + "\n" for point in points)
