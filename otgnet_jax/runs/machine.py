"""The machine under a run: its device and its memory."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import psutil
from jax.experimental import multihost_utils

from otgnet_jax.config import Config
from otgnet_jax.data.build.text import hashed_width
from otgnet_jax.data.graph import TemporalGraph
from otgnet_jax.engine.seeds import default_device
from otgnet_jax.errors import InputError
from otgnet_jax.graph.protocol import Schedule
from otgnet_jax.learners.joint import JointLearner
from otgnet_jax.learners.network import NetworkLearner
from otgnet_jax.learners.temporal import TemporalLearner
from otgnet_jax.registry import make_learner, settings_read

_PLATFORMS = {"cpu": "cpu", "gpu": "cuda", "cuda": "cuda", "tpu": "tpu"}
_BASE_BYTES = 0.9e9  # the interpreter, JAX and compiled code


def select_device(name: str | None) -> None:
    """For commands, before any array is made. Without a name, JAX takes the best device installed.

    No other accelerator is started, since a TPU admits one process and a GPU's memory is reserved.
    """
    if name is None:
        return
    if (platform := _PLATFORMS.get(name.lower())) is None:
        raise InputError(f"unknown device {name!r}; choose cpu, gpu or tpu")
    before = jax.config.values["jax_platforms"]
    jax.config.update("jax_platforms", ",".join(dict.fromkeys((platform, "cpu"))))
    try:
        jax.config.update("jax_default_device", jax.local_devices(backend=platform)[0])
    except RuntimeError as error:
        jax.config.update("jax_platforms", before)
        raise InputError(
            f"no {name} device is available; it needs the hardware and the `{platform}` extra "
            f'(pip install ".[{platform}]" in a checkout). JAX says: {error}'
        ) from error


@contextmanager
def ending_together() -> Iterator[None]:
    """Waits, with no time limit, for the other processes of `jax.distributed`.

    JAX aborts them all once one has waited five minutes at its exit.
    """
    try:
        yield
    except Exception:  # but not Ctrl-C
        _wait_for_others()
        raise
    _wait_for_others()


def _wait_for_others() -> None:
    if jax.distributed.is_initialized():
        with multihost_utils.live_devices(jax.devices()):  # a barrier, on entry and on exit
            pass


class Footprint(NamedTuple):
    """Peak bytes. The factors are fitted to `experiments.bench growth` on a CPU."""

    total: float
    device: float  # the part that JAX holds


def estimate(graph: TemporalGraph, schedule: Schedule, config: Config, seeds: int) -> Footprint:
    (nodes, features), events = graph.features.shape, len(graph.time)
    edge_features = 0 if graph.edge_features is None else graph.edge_features.size
    per_node = 4 * 1.5 * (features + len(graph.class_names)) + 50 * config.neighbours + 200
    host = _BASE_BYTES + nodes * per_node + 60 * events + 4 * 3 * edge_features
    learner, read = make_learner(config), settings_read(config.method)
    if not isinstance(learner, NetworkLearner):  # closed form: propagated features, Gram matrices
        if learner.reads_text and graph.texts is not None:
            features -= hashed_width(graph.feature_recipe)
        host += 120 * nodes * len(graph.class_names) * learner.cross_validates  # tables per fold
        columns = min(3 * features, 3072) + config.ridge_features * ("ridge_features" in read)
        return Footprint(host + 4 * 3 * nodes * features + 8 * 4 * columns**2, 0)
    if not isinstance(learner, TemporalLearner):  # a static graph, with the seeds in turn
        device = 4 * nodes * features + 40 * nodes * config.neighbours**2
        return Footprint(host + device, device)
    states = config.width * (1 if isinstance(learner, JointLearner) else seeds)
    reach = config.neighbours ** (config.layers if "layers" in read else 1) + 2
    mentions = float(np.bincount(schedule.event_period).max()) * reach
    device = 4 * nodes * (features + 3.5 * states) + 40 * mentions
    device += 4 * edge_features * learner.reads_edges
    planning = 130 * mentions  # freed before training starts
    return Footprint(host + 4 * nodes * states + max(device, planning), device)


def refuse_oversized(graph: TemporalGraph, schedule: Schedule, config: Config, seeds: int) -> None:
    needed = estimate(graph, schedule, config, seeds)
    _refuse_above(needed.total, *min(_memory_limits(), key=lambda limit: limit[0]))
    if not needed.device:  # then no accelerator is started to ask it
        return
    device = default_device()
    if limit := (device.memory_stats() or {}).get("bytes_limit"):
        share = -(-seeds // jax.local_device_count(device.platform))
        _refuse_above(estimate(graph, schedule, config, share).device, limit, device.device_kind)


def _memory_limits(root: Path = Path("/")) -> Iterator[tuple[float, str]]:
    """Containers and Slurm both set theirs through Linux's control groups, of either version."""
    yield psutil.virtual_memory().total, "the machine"
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers in ("", "memory"):
                name = "memory.limit_in_bytes" if controllers else "memory.max"
                own = Path(group.lstrip("/"))
                for each in (own, *own.parents):
                    with suppress(OSError, ValueError):  # not mounted here, or "max"
                        limit = int(
                            (root / "sys/fs/cgroup" / controllers / each / name).read_text()
                        )
                        yield limit, "this container or job"
    if megabytes := int(os.environ.get("SLURM_MEM_PER_NODE") or 0):  # where Slurm polls instead
        yield megabytes * 2**20, "this Slurm job"


def _refuse_above(needed: float, present: float, holder: str) -> None:
    if needed > present:
        raise InputError(
            f"this run needs about {needed / 1e9:.1f} GB of memory, and {holder} has "
            f"{present / 1e9:.1f} GB; use fewer features or seeds, a smaller width or "
            "shorter periods"
        )
