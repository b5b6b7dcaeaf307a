"""Runs jobs in worker processes on this machine."""

import multiprocessing
import os
import shutil
import subprocess
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing
from itertools import pairwise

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
        shares = machine_shares(min(workers, len(jobs)))
        free = [stack.enter_context(closing(_work(queue, share, ended))) for share in shares]
        running: dict[Future, Generator[Future, None, None]] = {}
        while running := running | {
            started: slot for slot in free if (started := next(slot, None))
        }:
            free = [running.pop(done) for done in wait(running, return_when=FIRST_COMPLETED).done]


def _work(
    queue: deque[Job], share: worker.Share, ended: Callable[[Run], None]
) -> Generator[Future, None, None]:
    """One worker's share of the queue. Yields what it starts, and goes on once that ends."""
    while queue:
        plugins = queue[0][0].plugins  # a plug-in may change any code, so it gets its own process
        context = multiprocessing.get_context("spawn")  # JAX does not survive a fork
        pool = ProcessPool(1, MOST_RUNS, worker.start, [share], context)
        try:
            while queue and queue[0][0].plugins == plugins:
                left, may_stack = queue.popleft(), True
                while left:
                    yield (future := pool.schedule(worker.perform_next, [left, may_stack]))
                    try:
                        done = future.result()
                    except ProcessExpired:
                        done, may_stack = left[:1], False  # a stack may be what was too large
                        if not left[0].finished:
                            left[0].fail("its process died, perhaps for want of memory")
                    left = [run for run in left if run not in done]
                    for run in done:
                        ended(run)
        finally:  # safe at any moment: a run goes on from its last checkpoint
            pool.stop()
            pool.join()


def machine_shares(workers: int) -> list[worker.Share]:
    """Neighbouring cores and GPUs for each worker. Where there are too few, some share one."""
    if workers <= 1:
        return [worker.Share()] * workers
    if hasattr(os, "sched_getaffinity"):
        cores = sorted(os.sched_getaffinity(0))
    else:
        cores = list(range(os.cpu_count() or 1))
    gpus = _divided(_visible_gpus(), workers)
    return [
        worker.Share(own_cores, own_gpus, shares_gpu=not own_gpus or gpus.count(own_gpus) > 1)
        for own_cores, own_gpus in zip(_divided(cores, workers), gpus, strict=True)
    ]


def _divided(items: list, parts: int) -> list[list]:
    bounds = [i * len(items) // parts for i in range(parts + 1)]
    return [items[start : max(stop, start + 1)] for start, stop in pairwise(bounds)]


def _visible_gpus() -> list[str]:
    """Found without JAX, which would reserve their memory for this process."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None and shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        answer = subprocess.run(query, capture_output=True, text=True)
        listed = "" if answer.returncode else answer.stdout
    return (listed or "").replace(",", " ").split()
