"""Finishes a set of runs, here or on Slurm, and tells how that goes."""

import itertools
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from experiments.tables.local import run_locally
from experiments.tables.options import Workers
from experiments.tables.planning import jobs_for
from experiments.tables.runs import Run
from experiments.tables.slurm import run_on_slurm
from otgnet_jax.cli.exits import resumable


def finish(runs: Sequence[Run], out: Path, workers: Workers) -> list[str]:
    """Tries every run that has no result yet. Gives one line for each that failed."""
    jobs, runs = jobs_for(runs), list(dict.fromkeys(runs))
    left, count = [run for job in jobs for run in job], itertools.count(1)
    print(f"{len(runs) - len(left):,} of {len(runs):,} runs are finished.", file=sys.stderr)
    for run in left:
        run.error_file.unlink(missing_ok=True)

    def ended(run: Run) -> None:
        result = run.result()
        outcome = f"{result['seconds']['total']:.1f} s" if result else f"failed: {run.cause()}"
        print(f"[{next(count)}/{len(left)}] {run}: {outcome}", file=sys.stderr)

    with resumable(lambda: shlex.join(sys.orig_argv)):
        if jobs and (workers.slurm or workers.partition):
            run_on_slurm(jobs, workers, ended, out / "slurm")
        elif jobs:
            run_locally(jobs, workers.jobs, ended)
    return [f"{run}: {run.cause()}" for run in left if not run.finished]


def exit_on(failures: Sequence[str], out: Path) -> None:
    if failures:
        print("Failed runs:", *failures, sep="\n  ", file=sys.stderr)
        print(f"See the .error.txt files under {out}. A rerun tries them again.", file=sys.stderr)
        sys.exit(1)
