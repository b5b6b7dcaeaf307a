"""Runs jobs in worker processes on this machine."""

import multiprocessing
import os
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing

from pebble import ProcessExpired, ProcessPool

from experiments.tables import worker
from experiments.tables.runs import Job, Run

# A process serves several jobs, since methods on one backbone share compiled code. That code is
# never freed, so the process is replaced after this many runs.
MOST_RUNS = 15


def run_locally(jobs: Sequence[Job], workers: int, ended: Callable[[Run], None]) -> None:
    """Takes the jobs in order, and calls `ended` after each run, whether it failed or not."""
    queue = deque(jobs)
    with ExitStack() as stack:
        shares = core_shares(min(workers, len(jobs)))
        free = [stack.enter_context(closing(_work(queue, share, ended))) for share in shares]
        running: dict[Future, Iterator[Future]] = {}
        while running := running | {
            started: slot for slot in free if (started := next(slot, None))
        }:
            free = [running.pop(done) for done in wait(running, return_when=FIRST_COMPLETED).done]


def _work(
    queue: deque[Job], cores: list[int] | None, ended: Callable[[Run], None]
) -> Generator[Future, None, None]:
    """One worker's share of the queue. Yields each run that it starts, and goes on once it ends."""
    while queue:
        plugins = queue[0][0].plugins  # a plug-in may change any code, so it gets its own process
        context = multiprocessing.get_context("spawn")  # JAX does not survive a fork
        pool = ProcessPool(1, MOST_RUNS, worker.start, [cores], context)
        try:
            while queue and queue[0][0].plugins == plugins:
                for run in queue.popleft():
                    yield (future := pool.schedule(worker.perform, [run]))
                    try:
                        future.result()
                    except ProcessExpired:
                        run.fail("its process died, perhaps for want of memory")
                    ended(run)
        finally:  # safe at any moment: a run goes on from its last checkpoint
            pool.stop()
            pool.join()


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
