"""Runs jobs in worker processes on this machine."""

import multiprocessing
import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool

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
    others = set(multiprocessing.active_children())
    running: dict[Future, Slot] = {}

    def feed(slot: Slot) -> None:
        if not slot.runs and queue:
            slot.take(queue.popleft())
        if slot.runs:
            running[slot.submit()] = slot
        else:
            slot.close()

    try:
        for slot in slots:
            feed(slot)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                slot = running.pop(future)
                ended(slot.collect(future))
                feed(slot)
    finally:
        for child in set(multiprocessing.active_children()) - others:
            child.kill()  # safe at any moment: a run goes on from its last checkpoint
        for slot in slots:
            slot.close()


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
        self._process: ProcessPoolExecutor | None = None
        self._plugins: tuple = ()
        self._jobs = self._bytes = 0

    def take(self, job: Job) -> None:
        worn = self._jobs >= MOST_JOBS or self._bytes > self._most_bytes
        if worn or job[0].plugins != self._plugins:
            self.close()
        self.runs.extend(job)
        self._plugins = job[0].plugins
        self._jobs += 1

    def submit(self) -> Future:
        self._process = self._process or ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn"), worker.start, (self._cores,)
        )
        try:
            return self._process.submit(worker.perform, self.runs[0])
        except BrokenProcessPool:  # it was killed between two runs
            self.close()
            return self.submit()

    def collect(self, future: Future) -> Run:
        run = self.runs.popleft()
        if (error := future.exception()) is None:
            self._bytes = future.result()
        else:
            run.fail("its process died, perhaps for want of memory", repr(error))
            self.close()
        return run

    def close(self) -> None:
        if self._process:
            self._process.shutdown()
        self._process, self._jobs, self._bytes = None, 0, 0
