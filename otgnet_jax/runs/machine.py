"""The machine under a run: its device and its memory."""

from typing import NamedTuple

import jax
import numpy as np
import psutil

from otgnet_jax.config import Config
from otgnet_jax.data.graph import TemporalGraph
from otgnet_jax.engine.seeds import default_device
from otgnet_jax.errors import InputError
from otgnet_jax.graph.protocol import Schedule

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
