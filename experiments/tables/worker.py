"""What a worker process does. It imports NumPy and JAX only once it is pinned to its cores."""

import multiprocessing
import os
import signal
import threading
import traceback
import warnings
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import otgnet_jax as otg
from experiments.tables.identity import code_hash
from experiments.tables.runs import Run
from otgnet_jax.cli.options import prepare

MOST_STACKED = 32


class Share(NamedTuple):
    """A worker's part of the machine. An empty list sets no limit."""

    cores: Sequence[int] = ()
    gpus: Sequence[str] = ()
    shares_gpu: bool = False


def start(share: Share) -> None:
    if share.gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(share.gpus)
    if share.shares_gpu:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leaves the others memory
    if share.cores and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, share.cores)
    warnings.simplefilter("ignore", otg.InputWarning)  # the parent has loaded the same data
    # Ctrl-C and Slurm's notice of a time limit are for the parent, which stops its workers.
    for number in {signal.SIGINT, getattr(signal, "SIGUSR2", signal.SIGINT)}:
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, daemon=True).start()


def perform_next(runs: Sequence[Run], may_stack: bool = True) -> list[Run]:
    """Ends the first run, and on an accelerator those that can join it. Gives the runs ended."""
    from otgnet_jax.engine import seeds
    from otgnet_jax.runs.loop import run_together

    stack = [runs[0]]
    try:
        graph = _prepared(runs[0])
        if may_stack and seeds.gain_from_stacks():
            stack = [run for run in runs if _stack_key(run) == _stack_key(runs[0])][:MOST_STACKED]
        if len(stack) > 1:
            run_together(
                graph, [run.config for run in stack], [run.folder for run in stack], resume=True
            )
        else:
            otg.run(graph, runs[0].config, out=runs[0].folder, resume=True)
        return stack
    except Exception as error:
        if len(stack) == 1:
            runs[0].fail(f"{type(error).__name__}: {error}", traceback.format_exc())
            return stack
    # One rate that diverges, or a stack too large for the device, must not fail the others.
    for run in stack:
        perform_next([run])
    return stack


def _stack_key(run: Run) -> "otg.Config":
    return run.config.with_settings(seed=0, learning_rate=None)


def _prepared(run: Run) -> "otg.TemporalGraph":
    if _load_code(run.device, run.plugins) != run.code_hash:
        raise otg.InputError("the code changed after the command started")
    return _load_graph(run.source.path, run.source.data_hash, run.config.classes_per_task)


@cache
def _load_code(device: str | None, plugins: tuple[Path, ...]) -> str:
    import otgnet_jax.runs.loop  # noqa: F401  (so that what is hashed is what runs)

    prepare(device, list(plugins))
    return code_hash(plugins)


@lru_cache(maxsize=1)
def _load_graph(path: str, data_hash: str, classes_per_task: int | None) -> "otg.TemporalGraph":
    graph = otg.load(path, classes_per_task=classes_per_task)
    if graph.fingerprint() != data_hash:
        raise otg.InputError(f"{path}: the data changed after the command started")
    return graph


def _die_with_parent() -> None:
    """An orphan would keep its run's folder locked against the next command."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
