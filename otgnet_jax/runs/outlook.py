"""How good a run's predictions for its latest nodes are likely to be, where no tasks are named."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from otgnet_jax.data.graph import NO_LABEL, TEST, TRAIN, UNLABELLED, VAL
from otgnet_jax.intervals import interval
from otgnet_jax.learners.plus.sources import first_times
from otgnet_jax.registry import make_learner
from otgnet_jax.runs.checkpoint import Checkpoint
from otgnet_jax.runs.prediction import Prediction

LATEST_SHARE = 0.2  # of a first run's nodes
UNIX_SECONDS = 6e8, 4e9  # the years 1989 to 2096
FEWEST_CHECKS = 100  # older labels fill up to this many


def node_table(checkpoint: Checkpoint, hidden: Prediction) -> pd.DataFrame:
    """The unlabelled nodes, and the labelled ones that were classified without their label.

    Classes are numbers. `checks` marks the labelled nodes on which the estimate rests.
    """
    catalogue, facts = checkpoint.catalogue, checkpoint.history.facts
    learner, nodes = make_learner(checkpoint.config), catalogue.among(VAL, TEST, UNLABELLED)
    probabilities, baseline, unknown = hidden.probabilities, None, hidden.table.get("unknown")
    if learner.cross_validates:
        nodes = catalogue.among(TRAIN, VAL, TEST, UNLABELLED)
        logits, _, unknown, baseline = learner.score(checkpoint.memory, checkpoint.history, nodes)
        probabilities = softmax(logits, axis=1)
    first = first_times(facts)
    table = pd.DataFrame(
        {
            "node": catalogue.ids[nodes],
            "title": "" if facts.texts is None else facts.texts[nodes],
            "label": catalogue.truth[nodes],
            "predicted": probabilities.argmax(axis=1),
            "confidence": probabilities.max(axis=1).astype(float),
            "unknown": unknown,
            "first": first[nodes],
            "latest": _latest(checkpoint.log, first)[nodes],
        }
    )
    if baseline is not None:
        table["baseline"] = baseline.argmax(axis=1)
        table["baseline_confidence"] = softmax(baseline, axis=1).max(axis=1).astype(float)
    if not learner.cross_validates:  # validation nodes have steered its training
        table = table[catalogue.split[nodes] != VAL]
    labelled = table[table.label != NO_LABEL].sort_values(["latest", "first"], na_position="first")
    checks = labelled.index[-max(labelled.latest.sum(), FEWEST_CHECKS) :]
    return table.assign(checks=table.index.isin(checks))


def expected(table: pd.DataFrame) -> dict[str, Any] | None:
    """The `latest` entry of result.json, in percent. None if no label can serve as a check.

    The estimate is the mean confidence in the latest unlabelled nodes, corrected by how far
    confidence missed accuracy on the checks. So it holds where those nodes are harder or easier.
    """
    checks, asked = table[table.checks], table[table.latest & (table.label == NO_LABEL)]
    if checks.empty:
        return None

    def estimate(predicted: str, confidence: str) -> float:
        missed = (checks[predicted] == checks.label).mean() - checks[confidence].mean()
        sure = (checks if asked.empty else asked)[confidence].mean()
        return float(100 * np.clip(sure + missed, 0, 1))

    accuracy = estimate("predicted", "confidence")
    count = len(checks) / (1 + len(checks) / (len(asked) or np.inf))  # both sets are samples
    return {
        "accuracy": accuracy,
        "interval": list(interval([accuracy], [max(round(count), 1)])),
        "baseline": estimate("baseline", "baseline_confidence") if "baseline" in table else None,
        "unlabelled": len(asked),
        "checks": len(checks),
        "older_checks": int((~checks.latest).sum()),
    }


def describe(latest: dict[str, Any]) -> str:
    low, high = latest["interval"]
    baseline = latest["baseline"]
    return (
        f"Expected accuracy on the latest nodes: {latest['accuracy']:.1f} "
        f"(95% interval: {low:.1f} to {high:.1f}, from {latest['checks']:,} labels)"
        + ("" if baseline is None else f"; from text and features alone: {baseline:.1f}")
    )


def about(checkpoint: Checkpoint, table: pd.DataFrame) -> dict[str, str]:
    """The data's name, size and dates, in words."""
    catalogue, facts, source = checkpoint.catalogue, checkpoint.history.facts, checkpoint.source
    times = facts.events.time if facts.touches is None else facts.touches.time
    since = table["first"][table.latest].min()

    unix = (
        not source["dated"] and len(times) > 0 and UNIX_SECONDS[0] < times.max() < UNIX_SECONDS[1]
    )

    def date(time: Any) -> str:
        if source["dated"] or unix:
            return str(np.datetime64(int(time), "s" if unix else "ns"))[:10]
        return str(times.dtype.type(time))

    nodes, labels = len(catalogue.ids), (catalogue.truth != NO_LABEL).sum()
    span = f", from {date(times.min())} to {date(times.max())}" if len(times) else ""
    span += " (reading the times as Unix seconds)" * bool(unix)
    return {
        "name": source.get("name") or "your data",
        "data": f"{nodes:,} nodes, {labels:,} of them labelled with {len(catalogue.class_task):,} "
        f"classes, and {len(times):,} {'events' if facts.touches is None else 'log rows'}{span}.",
        "latest": "" if np.isnan(since) else f", the first of which dates from {date(since)}",
    }


def _latest(log: list[dict[str, Any]], first: np.ndarray) -> np.ndarray:
    """The nodes of the last update that brought any; before any update, the newest by time."""
    for entry in reversed(log):
        if entry.get("nodes", len(first)) < len(first):
            return np.arange(len(first)) >= entry["nodes"]
    first = np.nan_to_num(first, nan=np.inf)  # a node that nothing has touched yet is new
    return first >= np.quantile(first, 1 - LATEST_SHARE, method="lower")
