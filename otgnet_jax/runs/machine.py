"""The machine under a run: its device, its memory and the compilation cache."""

import os
from contextlib import suppress
from pathlib import Path

import jax
import numpy as np
import psutil

from otgnet_jax.config import Config
from otgnet_jax.data.graph import TemporalGraph
from otgnet_jax.errors import InputError
from otgnet_jax.graph.protocol import Schedule

CACHE_VARIABLE = "OTGNET_CACHE_DIR"
_PLATFORMS = {"cpu": "cpu", "gpu": "cuda", "cuda": "cuda", "tpu": "tpu"}
_BASE_BYTES = 1e9  # the interpreter, JAX and compiled code


def select_device(name: str | None) -> None:
    """Call before any array is made. Without a name, JAX takes the best device installed."""
    if name is None:
        return
    if (platform := _PLATFORMS.get(name.lower())) is None:
        raise InputError(f"unknown device {name!r}; choose cpu, gpu or tpu")
    try:
        jax.config.update("jax_default_device", jax.local_devices(backend=platform)[0])
    except RuntimeError:
        raise InputError(
            f"no {name} device is available; it needs the hardware and the `{platform}` extra "
            f'(pip install ".[{platform}]" in a checkout)'
        ) from None


def use_compilation_cache() -> None:
    """Keeps compiled code between processes, unless JAX's cache is already set up.

    Whoever can write the cache can run code as its user, so only a private folder is used.
    """
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    place = os.environ.get(CACHE_VARIABLE, f"{home}/otgnet-jax")
    if not place or jax.config.values["jax_compilation_cache_dir"]:
        return
    with suppress(OSError, RuntimeError):  # a run without a cache is only slower
        folder = Path(place).expanduser()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        shared = os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022)
        if os.access(folder, os.W_OK) and not shared:
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def estimate_bytes(
    graph: TemporalGraph, schedule: Schedule, config: Config, seeds: int = 1
) -> float:
    """Peak memory on a CPU, fitted to `experiments.bench growth`: nodes, and the longest period."""
    nodes, width = graph.features.shape
    per_node = 4 * (6 * width + 5 * seeds * config.width + 2 * len(graph.class_names))
    per_node += 50 * config.neighbours + 200
    per_event = 130 * (config.neighbours + 2)
    longest = np.bincount(schedule.event_period).max()
    return _BASE_BYTES + nodes * per_node + 60 * len(graph.time) + float(longest) * per_event


def refuse_oversized(
    graph: TemporalGraph, schedule: Schedule, config: Config, seeds: int = 1
) -> None:
    needed, present = estimate_bytes(graph, schedule, config, seeds), psutil.virtual_memory().total
    if needed > present:
        raise InputError(
            f"this run needs about {needed / 1e9:.1f} GB of memory, and the machine has "
            f"{present / 1e9:.1f} GB; use fewer features, a smaller width or shorter periods"
        )
