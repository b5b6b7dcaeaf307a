"""The machine under a run: its device, its memory and the compilation cache."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import psutil

from otgnet_jax.config import Config
from otgnet_jax.data.graph import TemporalGraph
from otgnet_jax.engine.seeds import default_device
from otgnet_jax.errors import InputError
from otgnet_jax.graph.protocol import Schedule

CACHE_VARIABLE = "OTGNET_CACHE_DIR"
_PLATFORMS = {"cpu": "cpu", "gpu": "cuda", "cuda": "cuda", "tpu": "tpu"}
_BASE_BYTES = 0.9e9  # the interpreter, JAX and compiled code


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


class Footprint(NamedTuple):
    """Peak bytes, fitted to `experiments.bench growth` on a CPU."""

    total: float
    device: float  # the part that JAX holds


def estimate(graph: TemporalGraph, schedule: Schedule, config: Config, seeds: int) -> Footprint:
    nodes, features = graph.features.shape
    mentions = float(np.bincount(schedule.event_period).max()) * (config.neighbours + 2)
    states = seeds * config.width
    device = 4 * nodes * (features + 3.5 * states) + 40 * mentions
    planning = 130 * mentions  # freed before training starts
    per_node = 4 * (1.5 * features + states + 1.5 * len(graph.class_names))
    per_node += 50 * config.neighbours + 200
    host = _BASE_BYTES + nodes * per_node + 60 * len(graph.time)
    return Footprint(host + max(device, planning), device)


def refuse_oversized(graph: TemporalGraph, schedule: Schedule, config: Config, seeds: int) -> None:
    needed, device = estimate(graph, schedule, config, seeds), default_device()
    _refuse_above(needed.total, psutil.virtual_memory().total, "the machine")
    if limit := (device.memory_stats() or {}).get("bytes_limit"):
        share = -(-seeds // jax.local_device_count(device.platform))
        _refuse_above(estimate(graph, schedule, config, share).device, limit, device.device_kind)


def _refuse_above(needed: float, present: float, holder: str) -> None:
    if needed > present:
        raise InputError(
            f"this run needs about {needed / 1e9:.1f} GB of memory, and {holder} has "
            f"{present / 1e9:.1f} GB; use fewer features or seeds, a smaller width or "
            "shorter periods"
        )
