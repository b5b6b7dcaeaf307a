"""Every period so far as one undirected graph: times dropped, repeats merged, no self-loops."""

import numpy as np
from scipy.sparse import csr_array

from otgnet_jax.graph.history import Task
from otgnet_jax.graph.neighbours import Events, pair_key

# Sorted pairs of nodes, each packed into an int64. A checkpoint stores the dict as it is.
# "all" is for scoring; "training" leaves out the events with a validation or test node.
Edges = dict[str, np.ndarray]


def no_edges() -> Edges:
    return {"all": np.zeros(0, np.int64), "training": np.zeros(0, np.int64)}


def with_period(edges: Edges, task: Task) -> Edges:
    history, events, training = task.history, task.stream.events, task.training.events
    if not history.facts.names_tasks:  # later deliveries may withdraw events or hold out nodes
        edges, events = no_edges(), history.facts.events
        training = events.take(~(history.held_out[events.src] | history.held_out[events.dst]))
    return {
        "all": np.union1d(edges["all"], _pairs(events)),
        "training": np.union1d(edges["training"], _pairs(training)),
    }


def adjacency(pairs: np.ndarray, nodes: int) -> csr_array:
    """The symmetric 0/1 matrix of one list of `Edges`, with each row's neighbours in order."""
    low, high = (pairs >> 32).astype(np.int32), (pairs & 0xFFFFFFFF).astype(np.int32)
    ends = np.concatenate([high, low]), np.concatenate([low, high])
    return csr_array((np.ones(2 * len(pairs), np.float32), ends), shape=(nodes, nodes))


def _pairs(events: Events) -> np.ndarray:
    low, high = np.minimum(events.src, events.dst), np.maximum(events.src, events.dst)
    return pair_key(low, high)[low != high]
