"""Runs jobs on Slurm, through submitit."""

import logging
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from experiments.tables.local import run_locally
from experiments.tables.options import Workers
from experiments.tables.runs import Job, Run
from otgnet_jax.errors import InputError

MOST_REQUEUES = 20  # after a time limit; pre-emptions are not counted
POLL_SECONDS = 5
# submitit takes these states for ends, but the job will go on.
_PAUSED = ("SUSPENDED", "STOPPED", "CONFIGURING", "RESIZING", "SIGNALING", "REQUEUE_", "RESV_DEL")


@dataclass(frozen=True)
class Allocation:
    """Jobs that run side by side on one node, and divide its GPUs."""

    jobs: Sequence[Job]

    def __call__(self) -> None:
        left = [[run for run in job if not run.finished] for job in self.jobs]
        run_locally([job for job in left if job], len(left), lambda run: print(run, flush=True))

    def checkpoint(self) -> Any:
        """submitit calls this to requeue. Each run then goes on from its own checkpoint."""
        import submitit

        return submitit.helpers.DelayedSubmission(self)


def run_on_slurm(
    jobs: Sequence[Job], slurm: Workers, ended: Callable[[Run], None], logs: Path
) -> None:
    """Submits one job array, with `slurm.jobs` jobs in each allocation, and waits for it."""
    try:
        import submitit
    except ImportError:
        raise InputError('--slurm needs submitit: pip install ".[slurm]"') from None

    logging.getLogger("submitit").handlers.clear()  # they write to standard output
    workers = slurm.jobs
    cpus = slurm.cpus * min(workers, len(jobs))
    allocations = [Allocation(jobs[at : at + workers]) for at in range(0, len(jobs), workers)]
    try:
        executor = submitit.SlurmExecutor(logs, max_num_timeout=MOST_REQUEUES)
        executor.update_parameters(
            job_name="otgnet",
            partition=slurm.partition,
            account=slurm.account,
            time=slurm.time,
            cpus_per_task=cpus,
            srun_args=[f"--cpus-per-task={cpus}"],  # Slurm 22.05 to 23.02 does not pass it on
            gres=f"gpu:{slurm.gpus}" if slurm.gpus else None,
            mem=f"{slurm.memory}G" if slurm.memory else None,
        )
        submitted = executor.submit_array(allocations)
    except RuntimeError as error:
        raise InputError(f"the jobs could not be submitted to Slurm: {error}") from None
    print(f"Slurm jobs: {len(submitted)}, with logs in {logs}", file=sys.stderr)
    waiting = dict(zip(submitted, allocations, strict=True))
    try:
        while waiting:
            for done in list(filter(_has_ended, waiting)):
                for run in chain(*waiting.pop(done).jobs):
                    ended(run)
            time.sleep(POLL_SECONDS if waiting else 0)
    finally:
        for left in waiting:
            left.cancel(check=False)


def _has_ended(job: Any) -> bool:
    return job.done() and not job.watcher.get_state(job.job_id, "cache").startswith(_PAUSED)
