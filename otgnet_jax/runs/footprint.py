"""The memory that a run or an update needs, and the refusal of one that would not fit."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import psutil

from otgnet_jax.config import Config
from otgnet_jax.data.build.text import hashed_width
from otgnet_jax.data.graph import TemporalGraph
from otgnet_jax.engine.seeds import default_device
from otgnet_jax.errors import InputError
from otgnet_jax.graph.history import Period
from otgnet_jax.graph.protocol import Schedule
from otgnet_jax.learners.joint import JointLearner
from otgnet_jax.learners.network import NetworkLearner
from otgnet_jax.learners.temporal import TemporalLearner
from otgnet_jax.registry import make_learner, settings_read

_BASE_BYTES = 0.9e9  # the interpreter, JAX and compiled code


class Size(NamedTuple):
    nodes: int
    features: int
    hashed: int  # of the features: those that a method which reads the texts leaves out
    classes: int
    events: int
    edge_values: int
    longest_period: int  # in events

    @classmethod
    def of_run(cls, graph: TemporalGraph, schedule: Schedule) -> "Size":
        hashed = 0 if graph.texts is None else hashed_width(graph.feature_recipe)
        edge_values = 0 if graph.edge_features is None else graph.edge_features.size
        (nodes, features), classes = graph.features.shape, len(graph.class_names)
        longest = int(np.bincount(schedule.event_period).max())
        return cls(nodes, features, hashed, classes, len(graph.time), edge_values, longest)

    @classmethod
    def of_update(cls, period: Period) -> "Size":
        facts, classes, events = period.facts, len(period.class_task), len(period.facts.events.time)
        (nodes, features), edge_values = facts.features.shape, facts.edge_features.size
        new = events - period.first_event
        return cls(nodes, features, facts.hashed_width, classes, events, edge_values, new)


class Footprint(NamedTuple):
    """Peak bytes. The factors are fitted to `experiments.bench growth` on a CPU."""

    total: float
    device: float  # the part that JAX holds


def estimate(size: Size, config: Config, seeds: int) -> Footprint:
    nodes, features, hashed, classes, events, edge_values, longest_period = size
    per_node = 4 * (2 * features + 1.5 * classes) + 50 * config.neighbours + 200
    host = _BASE_BYTES + nodes * per_node + 60 * events + 4 * 3 * edge_values
    learner, read = make_learner(config), settings_read(config.method)
    if not isinstance(learner, NetworkLearner):  # closed form: propagated features, Gram matrices
        features -= hashed * learner.reads_text
        host += 120 * nodes * classes * learner.cross_validates  # tables per fold
        columns = min(3 * features, 3072) + config.ridge_features * ("ridge_features" in read)
        return Footprint(host + 4 * 3 * nodes * features + 8 * 4 * columns**2, 0)
    if not isinstance(learner, TemporalLearner):  # a static graph, with the seeds in turn
        device = 4 * nodes * features + 40 * nodes * config.neighbours**2
        return Footprint(host + device, device)
    states = config.width * (1 if isinstance(learner, JointLearner) else seeds)
    reach = config.neighbours ** (config.layers if "layers" in read else 1) + 2
    mentions = longest_period * reach
    device = 4 * min(nodes, mentions) * (features + 5 * states) + 40 * mentions
    device += 4 * edge_values * learner.reads_edges
    planning = 130 * mentions  # freed before training starts
    return Footprint(host + 4 * nodes * states + max(device, planning), device)


def refuse_oversized(size: Size, config: Config, seeds: int = 1) -> None:
    needed = estimate(size, config, seeds)
    _refuse_above(needed.total, *min(_memory_limits(), key=lambda limit: limit[0]))
    if not needed.device:  # then no accelerator is started to ask it
        return
    device = default_device()
    if limit := (device.memory_stats() or {}).get("bytes_limit"):
        share = -(-seeds // jax.local_device_count(device.platform))
        _refuse_above(estimate(size, config, share).device, limit, device.device_kind)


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
            f"{present / 1e9:.1f} GB; use more memory, or start a run with fewer features or "
            "seeds, a smaller width or shorter periods"
        )
