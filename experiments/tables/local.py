"""Runs jobs in worker processes on this machine."""

import multiprocessing
import os
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

import psutil

from experiments.tables import worker
from experiments.tables.runs import Job, Run

# A process serves several jobs, since methods on one backbone share compiled code. It is replaced
# at either limit, because that code is never freed.
MOST_JOBS = 6
MOST_BYTES = 2.5e9


def run_locally(jobs: Sequence[Job], workers: int, ended: Callable[[Run], None]) -> None:
    """Takes the jobs in order, and calls `ended` after each run, whether it failed or not."""
    queue, workers = deque(jobs), min(workers, len(jobs))
    most_bytes = min(MOST_BYTES, psutil.virtual_memory().total / 2 / max(workers, 1))
    slots = [Slot(cores, most_bytes) for cores in core_shares(workers)]
    running: dict[Any, Slot] = {}

    def feed(slot: Slot) -> None:
        if not slot.runs and queue:
            slot.take(queue.popleft())
        if slot.runs:
            running[slot.start_run()] = slot
        else:
            slot.stop()

    try:
        for slot in slots:
            feed(slot)
        while running:
            for answered in wait(list(running)):
                slot = running.pop(answered)
                ended(slot.end_run())
                feed(slot)
    finally:
        for slot in slots:
            slot.stop()


def core_shares(workers: int) -> list[list[int] | None]:
    """Neighbouring cores for each worker. With more workers than cores, some share one."""
    if workers == 1:
        return [None]
    if hasattr(os, "sched_getaffinity"):
        cores = sorted(os.sched_getaffinity(0))
    else:
        cores = list(range(os.cpu_count() or 1))
    bounds = [(i * len(cores) // workers, (i + 1) * len(cores) // workers) for i in range(workers)]
    return [cores[start : max(stop, start + 1)] for start, stop in bounds]


class Slot:
    """A share of the machine, the job it works on, and its current process."""

    def __init__(self, cores: list[int] | None, most_bytes: float) -> None:
        self.runs: deque[Run] = deque()
        self._cores, self._most_bytes = cores, most_bytes
        self._process: BaseProcess | None = None
        self._plugins: tuple = ()
        self._jobs = self._bytes = 0

    def take(self, job: Job) -> None:
        worn = self._jobs >= MOST_JOBS or self._bytes > self._most_bytes
        if worn or job[0].plugins != self._plugins:
            self.stop()
        self.runs.extend(job)
        self._plugins = job[0].plugins
        self._jobs += 1

    def start_run(self) -> Connection:
        """Gives the pipe that becomes readable when the run ends."""
        if self._process is None:
            context = multiprocessing.get_context("spawn")  # JAX does not survive a fork
            self._pipe, theirs = context.Pipe()
            process = context.Process(target=worker.serve, args=(theirs, self._cores))
            with theirs:
                process.start()
            self._process = process
        with suppress(ConnectionError):  # a dead process shows in `end_run`
            self._pipe.send(self.runs[0])
        return self._pipe

    def end_run(self) -> Run:
        run = self.runs.popleft()
        try:
            self._bytes = self._pipe.recv()
        except (EOFError, ConnectionError):
            run.fail("its process died, perhaps for want of memory")
            self.stop()
        return run

    def stop(self) -> None:
        """Safe at any moment: a run goes on from its last checkpoint."""
        if self._process:
            self._process.kill()
            self._process.join()
            self._pipe.close()
        self._process, self._jobs, self._bytes = None, 0, 0
