"""All that a method may know: the facts, what follows from them, and the events of one period."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from otgnet_jax.data.graph import NO_LABEL
from otgnet_jax.graph.facts import Facts
from otgnet_jax.graph.neighbours import NOBODY, Events, Latest, NeighbourIndex

# A column that barely varies in the first task must not swamp the others in a later one.
FEATURE_CLIP = 10.0
# With fewer validation nodes and no new class, older ones help to decide when to stop.
FEW_VALIDATION_NODES = 50
OLDER_VALIDATION_NODES = 300
SCALE_ROWS = 1 << 17  # about this many, evenly spread, give a column's mean and scale
AGE_EVENTS = 1 << 18


class Period(NamedTuple):
    """All that is known at the end of a period. It holds no test label."""

    facts: Facts
    first_event: int  # the events before it were known already
    label: np.ndarray  # [nodes] class of each training node, else NO_LABEL
    val_label: np.ndarray  # [nodes] class of each validation node of a class seen so far
    held_out: np.ndarray  # [nodes] a validation or test node
    class_task: np.ndarray  # [classes seen so far]
    edited: np.ndarray = np.zeros(0, np.int32)  # known nodes whose features have changed

    @property
    def events(self) -> Events:
        """The new ones."""
        return self.facts.events.take(slice(self.first_event, None))


class History(NamedTuple):
    """The stream up to the end of a period: the facts, the labels, and what follows from them."""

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
    held_out: np.ndarray  # [nodes]
    facts: Facts

    def standardised(self) -> "History":
        """With `features` and `edge_features` made from the facts and the scales."""
        edge_features = _standardised(self.facts.edge_features, self.edge_mean, self.edge_scale)
        return self._replace(
            features=_standardised(self.facts.features, self.feature_mean, self.feature_scale),
            edge_features=np.pad(edge_features, ((1, 0), (0, 0))),
        )


@dataclass(frozen=True, eq=False)
class Task:
    """One period, ready to learn from."""

    index: int
    history: History  # as of the period's end
    stream: NeighbourIndex  # all of the period's events
    training: NeighbourIndex  # those with no validation or test node
    fresh: np.ndarray  # training nodes that arrived, or whose label or features changed
    validation: np.ndarray  # the nodes whose accuracy decides when to stop


def open_task(
    index: int,
    before: History | None,
    period: Period,
    neighbours: int,
    rescale: bool = True,
    raw: bool = False,
) -> Task:
    """Brings the history up to date with a period.

    Where the data names tasks, the first one fixes the scales of the features. Otherwise they
    follow the facts, unless `rescale` is off because no training will adapt the weights to them.
    A method that reads only the `raw` facts gets no counts, neighbours or standardised features.
    """
    facts, past = period.facts, before or _blank_history(period, neighbours)
    history, numbers = past, np.arange(0 if raw else len(facts.events.time))
    if _revises(past, period):
        uncounted = past._replace(**_no_counts(neighbours))
        history, _, _ = _count_events(uncounted, period, numbers[: period.first_event])
    history, stream, training = _count_events(history, period, numbers[period.first_event :])
    history = history._replace(
        facts=facts,
        label=period.label,
        val_label=period.val_label,
        held_out=period.held_out,
        class_task=period.class_task,
        time_unit=past.time_unit if np.isfinite(past.time_unit) else _median_age(stream),
    )
    if before is None or (rescale and not facts.names_tasks):
        history = _with_scales(history)
    if raw:
        history = history._replace(feature_mean=np.zeros(0, "f"), feature_scale=np.ones(0, "f"))
    edited = period.edited[period.label[period.edited] != NO_LABEL]
    fresh = np.union1d(_newly_labelled(past.label, period.label), edited)
    return Task(
        index, history.standardised(), stream, training, fresh, _validation_nodes(past, period)
    )


def _revises(past: History, period: Period) -> bool:
    """Whether the past's counts are out of date, as opposed to incomplete."""
    known = len(past.label)
    return not (
        period.first_event == len(past.facts.events.time)
        and np.array_equal(period.label[:known], past.label)
        and np.array_equal(period.held_out[:known], past.held_out)
    )


def _count_events(
    past: History, period: Period, numbers: np.ndarray
) -> tuple[History, NeighbourIndex, NeighbourIndex]:
    """Adds these events of the facts to the neighbours and the counts."""
    numbers = numbers[np.argsort(period.facts.events.time[numbers], kind="stable")]
    events, nodes = period.facts.events.take(numbers), len(period.label)
    trains = ~(period.held_out[events.src] | period.held_out[events.dst])
    stream = NeighbourIndex(past.latest.with_rows(nodes), events, 1 + numbers)
    training = NeighbourIndex(
        past.latest_training.with_rows(nodes), events.take(trains), 1 + numbers[trains]
    )
    counts = np.zeros((nodes, len(period.class_task)), np.int32)
    counts[: len(past.label_counts), : past.label_counts.shape[1]] = past.label_counts
    ends = events.ends()
    ends = ends.take((period.label[ends.dst] != NO_LABEL) & (ends.src != ends.dst))
    np.add.at(counts, (ends.src, period.label[ends.dst]), np.int32(1))
    degree = np.bincount(training.events.ends().src, minlength=nodes).astype(np.int32)
    history = past._replace(
        label_counts=counts,
        guess=np.where(counts.any(axis=1), counts.argmax(axis=1), NO_LABEL).astype(np.int32),
        degree=_extend(past.degree, nodes, 0) + degree,
        latest=stream.updated(),
        latest_training=training.updated(),
    )
    return history, stream, training


def _validation_nodes(past: History, period: Period) -> np.ndarray:
    new = _newly_labelled(past.val_label, period.val_label)
    if len(new) >= FEW_VALIDATION_NODES or len(period.class_task) > len(past.class_task):
        return new
    older = np.setdiff1d(np.flatnonzero(period.val_label != NO_LABEL), new)
    return np.union1d(new, older[-OLDER_VALIDATION_NODES:])  # rows are in order of arrival


def _blank_history(period: Period, neighbours: int) -> History:
    none, facts = np.zeros(0, np.int32), period.facts
    unset: Any = dict.fromkeys(History._fields, none) | _no_counts(neighbours)
    return History(**unset)._replace(
        time_unit=np.asarray(np.inf), facts=facts._replace(events=facts.events.take(none))
    )


def _no_counts(neighbours: int) -> dict[str, Any]:
    none, nobody = np.zeros(0, np.int32), Latest.empty(0, neighbours)
    tables = {"latest": nobody, "latest_training": nobody}
    return tables | {"label_counts": none.reshape(0, 0), "degree": none}


def _with_scales(history: History) -> History:
    facts = history.facts
    # A hidden node with no event belongs to no period, so it stays out of the statistics.
    present = (history.label != NO_LABEL) | (history.latest.nodes[:, 0] != NOBODY)
    mean, scale = _mean_and_scale(facts.features, np.flatnonzero(present))
    edge_mean, edge_scale = _mean_and_scale(facts.edge_features, np.arange(len(facts.events.time)))
    return history._replace(
        feature_mean=mean, feature_scale=scale, edge_mean=edge_mean, edge_scale=edge_scale
    )


def _mean_and_scale(values: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows = rows[:: len(rows) // SCALE_ROWS + 1]
    sample = values[rows] if len(rows) else np.zeros((1, values.shape[1]))
    spread = sample.std(axis=0, dtype=np.float64).astype(np.float32)
    typical = np.median(spread[spread > 0]) if spread.any() else np.float32(1)
    mean = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
    return mean, np.where(spread > 0, spread, typical)


def _standardised(features: np.ndarray, mean: np.ndarray, scale: np.ndarray) -> np.ndarray:
    scaled = np.subtract(features[:, : len(mean)], mean, dtype=np.float32)
    scaled /= scale
    return scaled.clip(-FEATURE_CLIP, FEATURE_CLIP, out=scaled)


def _median_age(index: NeighbourIndex) -> np.ndarray:
    """Over at most `AGE_EVENTS` events, evenly spread."""
    ends = index.events.take(slice(None, None, len(index.events.time) // AGE_EVENTS + 1)).ends()
    found = index.before(ends.src, ends.time)
    ages = (ends.time[:, None] - found.times)[found.nodes != NOBODY]
    return np.asarray(np.median(ages) if ages.size else np.inf)


def _newly_labelled(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    return np.flatnonzero((new != NO_LABEL) & (new != _extend(old, len(new), NO_LABEL)))


def _extend(values: np.ndarray, length: int, fill: int) -> np.ndarray:
    return np.pad(values, (0, length - len(values)), constant_values=fill)
