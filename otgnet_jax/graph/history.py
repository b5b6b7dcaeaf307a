"""All that a method may know: fixed-size data per node, and the events of one period."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from otgnet_jax.data.graph import NO_LABEL
from otgnet_jax.graph.neighbours import NOBODY, Events, Latest, NeighbourIndex

# A column that barely varies in the first task must not swamp the others in a later one.
FEATURE_CLIP = 10.0
# With fewer validation nodes and no new class, older ones help to decide when to stop.
FEW_VALIDATION_NODES = 50
OLDER_VALIDATION_NODES = 300


def gate_class(label: Any, guess: Any) -> Any:
    """What OTGNet's gate sees of a node: its training label, else its pseudo-label."""
    return label + (label == NO_LABEL) * (guess - label)  # for NumPy and JAX alike


class Period(NamedTuple):
    """What one period adds. It holds no test label."""

    events: Events
    edge_features: np.ndarray  # [events, edge width]; the width may be 0
    features: np.ndarray  # [new nodes, width], appended to the nodes so far
    label: np.ndarray  # [nodes] class of each training node, else NO_LABEL
    val_label: np.ndarray  # [nodes] class of each validation node of a class seen so far
    held_out: np.ndarray  # [nodes] a validation or test node
    class_task: np.ndarray  # [classes seen so far]
    late: tuple[np.ndarray, np.ndarray] | None = None  # known nodes and their first features


class History(NamedTuple):
    """The stream up to the end of a period. No row grows with the number of events."""

    features: np.ndarray  # [nodes, width], standardised
    label: np.ndarray  # [nodes]
    val_label: np.ndarray  # [nodes]
    label_counts: np.ndarray  # [nodes, classes] events with training nodes of each class
    guess: np.ndarray  # [nodes] pseudo-label: the commonest of those classes, else NO_LABEL
    degree: np.ndarray  # [nodes] training events
    latest: Latest  # over all events
    latest_training: Latest  # over events with no validation or test node
    class_task: np.ndarray  # [classes]
    feature_mean: np.ndarray
    feature_scale: np.ndarray
    time_unit: np.ndarray  # scalar; infinite until some node has had events at two times
    edge_features: np.ndarray  # [1 + events so far, edge width], standardised; row 0 is zeros
    edge_mean: np.ndarray
    edge_scale: np.ndarray

    def standardised(self, features: np.ndarray) -> np.ndarray:
        return _standardised(features, self.feature_mean, self.feature_scale)


@dataclass(frozen=True, eq=False)
class Task:
    """One period, ready to learn from."""

    index: int
    history: History  # as of the period's end
    stream: NeighbourIndex  # all of the period's events
    training: NeighbourIndex  # those with no validation or test node
    fresh: np.ndarray  # training nodes that arrived or got their label in this period
    validation: np.ndarray  # the nodes whose accuracy decides when to stop


def open_task(index: int, before: History | None, period: Period, neighbours: int) -> Task:
    """Adds a period to the history. Scales of features and time are fixed once, early."""
    events, nodes = period.events, len(period.label)
    past = before or _first_history(period, neighbours)
    trains = ~(period.held_out[events.src] | period.held_out[events.dst])
    training_events, numbers = events.take(trains), len(past.edge_features) + np.arange(len(trains))
    stream = NeighbourIndex(past.latest.with_rows(nodes), events, numbers)
    training = NeighbourIndex(
        past.latest_training.with_rows(nodes), training_events, numbers[trains]
    )
    edge_features = _standardised(period.edge_features, past.edge_mean, past.edge_scale)
    label_counts, guess = _count_labels(past, period)
    features = np.concatenate([past.features, past.standardised(period.features)], dtype=np.float32)
    if period.late is not None:
        features[period.late[0]] = past.standardised(period.late[1])
    history = past._replace(
        features=features,
        edge_features=np.concatenate([past.edge_features, edge_features]),
        label=period.label,
        val_label=period.val_label,
        label_counts=label_counts,
        guess=guess,
        degree=_extend(past.degree, nodes, 0)
        + np.bincount(training_events.ends().src, minlength=nodes).astype(np.int32),
        latest=stream.updated(),
        latest_training=training.updated(),
        class_task=period.class_task,
        time_unit=past.time_unit if np.isfinite(past.time_unit) else _median_age(stream),
    )
    return Task(
        index,
        history,
        stream,
        training,
        fresh=_newly_labelled(past.label, period.label),
        validation=_validation_nodes(past, period),
    )


def _validation_nodes(past: History, period: Period) -> np.ndarray:
    new = _newly_labelled(past.val_label, period.val_label)
    if len(new) >= FEW_VALIDATION_NODES or len(period.class_task) > len(past.class_task):
        return new
    older = np.setdiff1d(np.flatnonzero(period.val_label != NO_LABEL), new)
    return np.union1d(new, older[-OLDER_VALIDATION_NODES:])  # rows are in order of arrival


def _first_history(period: Period, neighbours: int) -> History:
    # A hidden node with no event belongs to no period, so it stays out of the statistics.
    present = period.label != NO_LABEL
    present[period.events.ends().src] = True
    feature_mean, feature_scale = _mean_and_scale(period.features[present])
    edge_mean, edge_scale = _mean_and_scale(period.edge_features)
    none = np.zeros(0, np.int32)
    return History(
        features=period.features[:0],
        label=none,
        val_label=none,
        label_counts=none.reshape(0, 0),
        guess=none,
        degree=none,
        latest=Latest.empty(0, neighbours),
        latest_training=Latest.empty(0, neighbours),
        class_task=none,
        feature_mean=feature_mean,
        feature_scale=feature_scale,
        time_unit=np.asarray(np.inf),
        edge_features=np.zeros((1, len(edge_mean)), np.float32),
        edge_mean=edge_mean,
        edge_scale=edge_scale,
    )


def _mean_and_scale(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sample = sample if len(sample) else np.zeros((1, sample.shape[1]))
    spread = sample.std(axis=0, dtype=np.float64).astype(np.float32)
    typical = np.median(spread[spread > 0]) if spread.any() else np.float32(1)
    mean = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
    return mean, np.where(spread > 0, spread, typical)


def _standardised(features: np.ndarray, mean: np.ndarray, scale: np.ndarray) -> np.ndarray:
    scaled = (features - mean) / scale
    return scaled.clip(-FEATURE_CLIP, FEATURE_CLIP).astype(np.float32, copy=False)


def _median_age(index: NeighbourIndex) -> np.ndarray:
    ends = index.events.ends()
    found = index.before(ends.src, ends.time)
    ages = (ends.time[:, None] - found.times)[found.nodes != NOBODY]
    return np.asarray(np.median(ages) if ages.size else np.inf)


def _count_labels(past: History, period: Period) -> tuple[np.ndarray, np.ndarray]:
    counts = np.zeros((len(period.label), len(period.class_task)), np.int32)
    counts[: len(past.label), : len(past.class_task)] = past.label_counts
    ends = period.events.ends()
    ends = ends.take(period.label[ends.dst] != NO_LABEL)
    np.add.at(counts, (ends.src, period.label[ends.dst]), 1)
    guess = _extend(past.guess, len(counts), NO_LABEL)
    touched = np.unique(ends.src)
    guess[touched] = counts[touched].argmax(axis=1)
    return counts, guess


def _newly_labelled(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    return np.flatnonzero((new != NO_LABEL) & (new != _extend(old, len(new), NO_LABEL)))


def _extend(values: np.ndarray, length: int, fill: int) -> np.ndarray:
    return np.pad(values, (0, length - len(values)), constant_values=fill)
