"""Small graphs and settings that many tests share, so that they also share compiled code."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd

import otgnet_jax as otg
from otgnet_jax.data.graph import SPLIT_NAMES
from otgnet_jax.graph.facts import Facts
from otgnet_jax.graph.history import Period, open_task
from otgnet_jax.graph.neighbours import Events
from otgnet_jax.registry import make_learner
from otgnet_jax.runs.catalogue import arrivals, schedule_for

SETTINGS = {
    **{"width": 16, "head_width": 16, "neighbours": 3, "batch_size": 100},
    **{"epochs": 4, "triads": 3, "candidates": 50, "learning_rate": 0.01},
    "classes_per_task": 3,
}
CONFIG = otg.Config(**SETTINGS)
FLAGS = [f"--set={name}={value}" for name, value in SETTINGS.items()]


def frames():
    """Edges, nodes with the split given, and features, of a stream of three tasks."""
    graph = otg.synthesize(nodes=360, events=2400, features=8, labelled=0.9, seed=1)
    split = schedule_for(graph, CONFIG).split
    ids = graph.node_ids
    edges = pd.DataFrame({"src": ids[graph.src], "dst": ids[graph.dst], "time": graph.time})
    nodes = pd.DataFrame(
        {
            "node": ids,
            "label": np.array([*graph.class_names, ""])[graph.labels],
            "split": np.array([*SPLIT_NAMES[:3], ""])[split],
        }
    )
    return edges, nodes, graph.features


def graph():
    return otg.TemporalGraph.from_frames(*frames())


def tasks(graph, config=CONFIG):
    history = None
    for index, (_, period) in enumerate(arrivals(graph, schedule_for(graph, config))):
        task = open_task(index, history, period, config.neighbours)
        history = task.history
        yield task


def task_of(
    events, label, neighbours=3, before=None, held_out=(), features=None, edge_features=None
):
    """One period from (src, dst, time) rows and each node's training label."""
    label = np.array(label, np.int32)
    new = len(label) - (len(before.history.label) if before else 0)
    if features is None:
        features = np.random.default_rng(0).normal(size=(new, 8)).astype(np.float32)
    events = Events(*np.array(events, np.int64).reshape(-1, 3).T)
    period = period_of(events, features, label, before, edge_features)
    period = period._replace(held_out=np.isin(np.arange(len(label)), held_out))
    return open_task(
        before.index + 1 if before else 0, before and before.history, period, neighbours
    )


def period_of(events, features, label, before=None, edge_features=None):
    """What follows the task `before`, given its own events and its new nodes' features."""
    edge_features = np.zeros((len(events.time), 0)) if edge_features is None else edge_features
    first = len(before.history.facts.events.time) if before else 0
    if before:
        old = before.history.facts
        events = Events(*map(np.concatenate, zip(old.events, events, strict=True)))
        edge_features = np.concatenate([old.edge_features, edge_features])
        features = np.concatenate([old.features, features])
    nodes, classes = len(label), label.max() + 1
    keys = (np.arange(count, dtype=np.uint64) for count in (nodes, classes))
    facts = Facts(events, edge_features, features, *keys, names_tasks=True)
    hidden = np.full(nodes, -1, np.int32), np.zeros(nodes, bool)
    return Period(facts, first, label, *hidden, np.zeros(classes, np.int32))


def untrained(task, config=CONFIG):
    """A learner and its model, with no parameter left at zero."""
    import jax

    learner = make_learner(config)
    _, model, kept, *_ = learner.start(None, task, print)
    rng = np.random.default_rng(0)
    params = jax.tree.map(
        lambda x: np.asarray(x) + 0.1 * rng.normal(size=x.shape).astype(np.float32), model.params
    )
    return learner, model._replace(params=params), kept


def command(*words):
    return [sys.executable, "-m", "otgnet_jax", *map(str, words)]


def otgnet(*words, cwd=None, **environment):
    return subprocess.run(
        command(*words), cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
