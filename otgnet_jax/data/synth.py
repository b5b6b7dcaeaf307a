"""Seeded synthetic open temporal graphs.

Each node starts events in the period of its arrival, with partners that have arrived by then.
Wiring and features follow a class's *kin*: the class itself, except that a timing class shares
the kin of its sibling and differs only in being active for a short while.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from otgnet_jax.data.assemble import in_order
from otgnet_jax.data.graph import NO_LABEL, UNASSIGNED, UNLABELLED, TemporalGraph
from otgnet_jax.data.nodes import FeatureRows, NodeTable
from otgnet_jax.errors import InputError
from otgnet_jax.tables.columns import TEXT, sorted_codes
from otgnet_jax.tables.limits import check_feature_size, check_size
from otgnet_jax.tables.times import Times

PERIOD = 30 * 86_400
_SIGNAL = 1.8  # length of a class's mean feature vector, against noise of 1 in each direction
_TRIAD_SHARE = 0.15  # of the same-class events: those that two more events close into a triad
_TRIAD_GAP = 0.01  # of a period, at most, between the events of a triad
_BURST = 0.08  # of a period: how long a node of a timing class is active
_LEAST = 3  # nodes of each class in its own period


def synthesize(
    *,
    nodes: int = 900,
    events: int = 6000,
    tasks: int = 3,
    classes_per_task: int = 3,
    features: int = 32,
    homophily: float = 0.7,
    late_share: float = 0.0,
    labelled: float = 1.0,
    timing_class: bool = False,
    hub_events: int = 0,
    seed: int = 0,
) -> TemporalGraph:
    """A graph with one period per task. The defaults give the `demo` graph.

    `homophily` is the share of events within a class. `late_share` of each class's nodes arrive
    in a later period, if there is one. With `timing_class`, the last class of each task differs
    from the one before it only in when its events happen, and the two count as one class for
    `homophily`. `hub_events` of the events all touch one node.
    """
    classes = tasks * classes_per_task
    _check_range("--tasks", tasks, 1)
    _check_range("--classes-per-task", classes_per_task, 2 if timing_class else 1)
    _check_range("--nodes", nodes, _LEAST * classes + bool(hub_events))
    _check_range("--events", events, tasks)
    _check_range("--hub-events", hub_events, 0, events - tasks)
    _check_range("--features", features, 0)
    _check_range("--homophily", homophily, 0, 1)
    _check_range("--late-share", late_share, 0, 1)
    _check_range("--labelled", labelled, 0, 1)
    _check_range("--seed", seed, 0)
    for what, count in (("nodes", nodes), ("events", events), ("classes", classes)):
        check_size("synth", what, count)
    check_feature_size("synth", nodes, features)

    rng = np.random.default_rng(seed)
    wired = nodes - bool(hub_events)
    crowd = _Crowd.draw(rng, wired, tasks, classes_per_task, late_share, timing_class)
    src, dst, time = _draw_events(rng, crowd, events, homophily, hub_events)

    label = np.append(crowd.label, np.zeros(nodes - wired, np.int32))  # the hub comes last
    rank = np.append(np.arange(wired) - crowd.class_start[crowd.label], np.zeros(nodes - wired))
    shown = (rank == 0) | (np.ceil((rank + 1) * labelled) > np.ceil(rank * labelled))
    # Ids are shuffled, so that they say nothing of the class.
    ids, place = sorted_codes(pa.array(rng.permutation(nodes)).cast(TEXT))
    by_id = np.argsort(place)
    digits = len(str(classes - 1))
    table = NodeTable(
        ids=ids,
        labels=np.where(shown, label, NO_LABEL).astype(np.int32)[by_id],
        class_names=tuple(f"class_{number:0{digits}}" for number in range(classes)),
        split=np.where(shown, UNASSIGNED, UNLABELLED).astype(np.int8)[by_id],
        class_task=np.arange(classes, dtype=np.int32) // classes_per_task,
        position=by_id,
    )
    kin = FeatureRows("synth", crowd.kin[label][:, None])
    graph = TemporalGraph(**in_order(table, place[src], place[dst], Times(time, False), kin))
    values = _draw_features(rng, graph.features[:, 0].astype(np.int32), features)
    return replace(graph, features=values)


def _check_range(option: str, value: float, least: float, most: float = np.inf) -> None:
    if not least <= value <= most:
        allowed = f"at least {least}" if most == np.inf else f"from {least} to {most}"
        raise InputError(f"{option} must be {allowed} here, not {value}.")


@dataclass(frozen=True)
class _Crowd:
    """Nodes sorted by class, then by period of arrival. A cohort shares both."""

    label: np.ndarray  # [nodes]
    period: np.ndarray  # [nodes]
    class_start: np.ndarray  # [classes]
    cohort_start: np.ndarray  # [classes * periods + 1]
    kin: np.ndarray  # [classes]
    bursty: np.ndarray  # [classes]
    periods: int

    @classmethod
    def draw(
        cls,
        rng: np.random.Generator,
        nodes: int,
        tasks: int,
        classes_per_task: int,
        late_share: float,
        timing_class: bool,
    ) -> "_Crowd":
        classes = np.arange(tasks * classes_per_task)
        label = (np.arange(nodes) * len(classes) // nodes).astype(np.int32)
        class_start, size = np.searchsorted(label, classes), np.bincount(label)
        punctual = np.maximum(size - np.round(size * late_share), _LEAST)
        task = label // classes_per_task
        late = np.arange(nodes) - class_start[label] >= punctual[label]
        later = task + 1 + (rng.random(nodes) * (tasks - 1 - task)).astype(np.int32)
        cohort = np.sort(label * tasks + np.where(late, np.minimum(later, tasks - 1), task))
        cohort_start = np.searchsorted(cohort, np.arange(len(classes) * tasks + 1))
        bursty = timing_class & (classes % classes_per_task == classes_per_task - 1)
        kin = np.cumsum(~bursty) - 1
        return cls(label, cohort % tasks, class_start, cohort_start, kin, bursty, tasks)

    def cohort(self, node: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first node and the size of each node's cohort."""
        number = self.label[node] * self.periods + self.period[node]
        return self.cohort_start[number], np.diff(self.cohort_start)[number]

    def moment(self, rng: np.random.Generator, node: np.ndarray) -> np.ndarray:
        """A share of the period at which each node is active."""
        moment = rng.random(len(node))
        bursty = np.flatnonzero(self.bursty[self.label[node]])
        start, size = self.cohort(node[bursty])
        centre = (node[bursty] - start + 0.5) / size
        moment[bursty] = _reflect(centre + _BURST * (moment[bursty] - 0.5))
        return moment

    def partner(
        self,
        rng: np.random.Generator,
        kin: np.ndarray,
        period: np.ndarray,
        moment: np.ndarray,
        avoid: tuple[np.ndarray, ...],
    ) -> np.ndarray:
        """A node of each kin that has arrived and is active, and is none of `avoid`."""
        members = np.bincount(self.kin)
        label = (members.cumsum() - members)[kin] + _below(rng, members[kin])
        first = self.class_start[label]
        arrived = self.cohort_start[label * self.periods + period + 1] - first
        node = first + _below(rng, arrived)
        bursty = np.flatnonzero(self.bursty[label])
        start, size = self.cohort(node[bursty])
        centre = _reflect(moment[bursty] + _BURST * (rng.random(len(bursty)) - 0.5))
        node[bursty] = start + np.minimum((centre * size).astype(np.int64), size - 1)
        for _ in avoid:
            taken = np.flatnonzero(np.any([node == other for other in avoid], axis=0))
            node[taken] = first[taken] + (node[taken] - first[taken] + 1) % arrived[taken]
        return node

    def other_kin(
        self, rng: np.random.Generator, kin: np.ndarray, period: np.ndarray
    ) -> np.ndarray:
        """Half the time the next kin of the same task, else any other that exists by then."""
        per_task = (self.kin[-1] + 1) // self.periods
        seen = (period + 1) * per_task
        anyone = (kin + 1 + _below(rng, seen - 1)) % seen
        following = kin - kin % per_task + (kin + 1) % per_task
        return np.where((rng.random(len(kin)) < 0.5) & (per_task > 1), following, anyone)


def _draw_events(
    rng: np.random.Generator, crowd: _Crowd, events: int, homophily: float, hub_events: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    nodes, ordinary = len(crowd.label), events - hub_events
    triads = int(_TRIAD_SHARE * homophily * ordinary)
    count = ordinary - 2 * triads
    starters = (2 * np.arange(count) + 1) * nodes // (2 * count)  # evenly, so that none is left out
    src = np.append(starters, np.full(hub_events, nodes))
    kin = np.append(crowd.kin[crowd.label[starters]], np.zeros(hub_events, np.int64))
    period = np.append(crowd.period[starters], rng.integers(crowd.periods, size=hub_events))
    moment = np.append(crowd.moment(rng, starters), rng.random(hub_events))

    other = crowd.other_kin(rng, kin, period)
    can_cross = rng.permutation(np.flatnonzero(other != kin))
    crossing = can_cross[: round((1 - homophily) * events)]
    within = np.ones(len(src), bool)
    within[crossing] = False
    dst = crowd.partner(rng, np.where(within, kin, other), period, moment, (src,))

    base = np.resize(rng.permutation(np.flatnonzero(within[:count])), triads)
    third = crowd.partner(rng, kin[base], period[base], moment[base], (src[base], dst[base]))
    gaps = np.cumsum(rng.uniform(0.1, 1, (2, triads)) * _TRIAD_GAP, axis=0)
    moment = np.append(moment, moment[base] + gaps) / (1 + 3 * _TRIAD_GAP)
    time = np.append(period, [period[base]] * 2) * PERIOD + (moment * PERIOD).astype(np.int64)
    return np.concatenate([src, src[base], dst[base]]), np.concatenate([dst, third, third]), time


def _draw_features(rng: np.random.Generator, kin: np.ndarray, width: int) -> np.ndarray:
    means = rng.standard_normal((kin.max() + 1, width), np.float32)
    means *= _SIGNAL / np.linalg.norm(means, axis=1, keepdims=True).clip(1e-9)
    values = rng.standard_normal((len(kin), width), np.float32)
    for start in range(0, len(kin), 4096):  # in blocks, to need no second copy
        values[start : start + 4096] += means[kin[start : start + 4096]]
    return values


def _below(rng: np.random.Generator, bounds: np.ndarray) -> np.ndarray:
    return (rng.random(len(bounds)) * bounds).astype(np.int64)


def _reflect(share: np.ndarray) -> np.ndarray:
    return 1 - np.abs(1 - np.abs(share))
