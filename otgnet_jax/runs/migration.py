"""Checkpoints of format 1, which held counts and each node's latest neighbours but no facts."""

from typing import Any

import numpy as np

from otgnet_jax.data.changes import find_events, keys
from otgnet_jax.data.graph import TEST, VAL
from otgnet_jax.graph.history import FEATURE_CLIP
from otgnet_jax.graph.neighbours import NOBODY, Events
from otgnet_jax.runs.scoring import count_row
from otgnet_jax.tables.columns import plain_numbers, text_array


def from_format_1(manifest: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Rewrites both in place as format 2. The counts stay, so predictions do not change."""
    history, catalogue = arrays["history"], arrays["catalogue"]
    manifest |= {name: _as_read_now(manifest[name]) for name in ("ids", "class_names")}
    events = _remembered_events(history["latest"], Events(**arrays["frontier"]))
    no_width = np.zeros(0, np.float32)
    for table in ("latest", "latest_training"):
        history[table]["events"] = np.zeros_like(history[table]["nodes"])
    history |= {
        "edge_mean": no_width,
        "edge_scale": no_width,
        "held_out": np.isin(catalogue["split"], (VAL, TEST)),
        "facts": {
            "events": events._asdict(),
            "edge_features": np.zeros((len(events.time), 0), np.float32),
            "features": _unscaled(history),
            "keys": keys(manifest["ids"]),
            "class_keys": keys(manifest["class_names"][: len(catalogue["class_task"])]),
            "touches": None,
        },
    }
    _add_counts(manifest["log"], catalogue)
    catalogue["stated"] = catalogue["split"]
    config = manifest["config"]
    names_tasks = config["classes_per_task"] is not None or config["periods"] == "class"
    if not names_tasks and config["periods"] is None:
        config["classes_per_task"] = 3  # its default, unless the data named the tasks
    manifest["source"]["migrated"] = True
    manifest |= {"texts": None, "flags": {"names_tasks": names_tasks, "gives_split": True}}


def _add_counts(log: list[dict[str, Any]], catalogue: dict[str, np.ndarray]) -> None:
    """Only the last task's can be told, as nothing says when each node arrived."""
    truth, class_task = catalogue["truth"], catalogue["class_task"]
    for name, part in (("test", TEST), ("validation", VAL)):
        for tasks, entry in enumerate(log, 1):
            entry[name]["counts"] = [None] * tasks
        scored = (catalogue["split"] == part) & (truth < len(class_task))
        log[-1][name]["counts"] = count_row(truth[scored], class_task, len(log))


def _as_read_now(names: list[str]) -> list[str]:
    """Format 1 kept 1.0 apart from 1. Later data spells both as 1, so must the run where it can."""
    taken, plain = set(names), plain_numbers(text_array(names)).to_pylist()
    return [old if new in taken else new for old, new in zip(names, plain, strict=True)]


def _remembered_events(latest: dict[str, np.ndarray], last: Events) -> Events:
    """The events among some node's latest. Only those at the `last` instant kept their direction.

    The others are taken to go from the newer node to the older, as most links of a log do.
    """
    node, slot = np.nonzero(latest["nodes"] != NOBODY)
    other, time = latest["nodes"][node, slot], latest["times"][node, slot]
    seen = Events(np.maximum(node, other).astype(np.int32), np.minimum(node, other), time)
    own, theirs = seen.take(node >= other), seen.take(node < other)
    events = _joined(own, theirs.take(find_events(theirs, own) < 0))
    return _joined(events.take(~np.isin(events.time, last.time)), last)


def _joined(*parts: Events) -> Events:
    events = Events(*map(np.concatenate, zip(*parts, strict=True)))
    return events.take(np.argsort(events.time, kind="stable"))


def _unscaled(history: dict[str, Any]) -> np.ndarray:
    scaled, mean, scale = history["features"], history["feature_mean"], history["feature_scale"]
    was_zero = (scaled == -mean / scale) & (np.abs(scaled) < FEATURE_CLIP)
    return np.where(was_zero, np.float32(0), scaled * scale + mean)
