"""What a worker process does. It imports NumPy and JAX only once it is pinned to its cores."""

import multiprocessing
import os
import signal
import threading
import traceback
from functools import cache, lru_cache
from pathlib import Path

import otgnet_jax as otg
from experiments.tables.identity import code_hash
from experiments.tables.runs import Run, Source
from otgnet_jax.cli.options import prepare


def start(cores: list[int] | None) -> None:
    """`cores` is None for the whole machine."""
    if cores:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leaves GPU memory
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, cores)
    # Ctrl-C and Slurm's notice of a time limit are for the parent, which stops its workers.
    for number in {signal.SIGINT, getattr(signal, "SIGUSR2", signal.SIGINT)}:
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, daemon=True).start()


def perform(run: Run) -> None:
    """Finishes a run, or records why not."""
    try:
        if _load_code(run.device, run.plugins) != run.code_hash:
            raise otg.InputError("the code changed after the command started")
        graph = _load_graph(run.source, run.config.classes_per_task)
        otg.run(graph, run.config, out=run.folder, resume=True)
    except Exception as error:
        run.fail(f"{type(error).__name__}: {error}", traceback.format_exc())


@cache
def _load_code(device: str | None, plugins: tuple[Path, ...]) -> str:
    import otgnet_jax.runs.loop  # noqa: F401  (so that what is hashed is what runs)

    prepare(device, list(plugins))
    return code_hash(plugins)


@lru_cache(maxsize=1)
def _load_graph(source: Source, classes_per_task: int | None) -> "otg.TemporalGraph":
    graph = otg.load(source.path, classes_per_task=classes_per_task)
    if graph.fingerprint() != source.data_hash:
        raise otg.InputError(f"{source.path}: the data changed after the command started")
    return graph


def _die_with_parent() -> None:
    """An orphan would keep its run's folder locked against the next command."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
