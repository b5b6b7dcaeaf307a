"""What a network reads of the graph at one moment, and the update of its node states."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from otgnet_jax.graph.history import History
from otgnet_jax.graph.padding import pad_rows
from otgnet_jax.graph.queries import Values


class Nodes(NamedTuple):
    """Rows of per-node data."""

    state: Float[Values, "*nodes state"]
    features: Float[Values, "*nodes features"]
    label: Int[Values, "*nodes"]  # the class of a training node, else -1
    guess: Int[Values, "*nodes"]  # the pseudo-label, else -1
    degree: Int[Values, "*nodes"]  # training events so far

    @classmethod
    def of(cls, history: History, state: np.ndarray, nodes: np.ndarray) -> "Nodes":
        features = history.features[nodes]
        if not features.shape[-1]:  # a layer needs an input, so every node gets the same one
            features = np.ones((*nodes.shape, 1), np.float32)
        label, guess, degree = (x[nodes] for x in (history.label, history.guess, history.degree))
        return cls(states_of(state, nodes), features, label, guess, degree)


class GraphState(NamedTuple):
    nodes: Nodes
    class_task: Int[Values, " classes"]  # -1 for a class that has not appeared
    edge_features: Float[Values, "events edge"] | None = None  # None: the queries hold them

    def with_state(self, state: Values) -> "GraphState":
        return self._replace(nodes=self.nodes._replace(state=state))


class Update(NamedTuple):
    """A batch's new states, and where they go."""

    targets: Int[Array, " queries"]
    values: PyTree  # like the table, with a row per query

    @classmethod
    def of(cls, nodes: Values, writes: Bool[Values, " queries"], values: PyTree) -> "Update":
        """Rows that write nothing aim past any table. Distinct targets spare a GPU a sort."""
        return cls(jnp.where(writes, nodes, 2**30 + jnp.arange(len(nodes), dtype="i4")), values)

    def applied_to(self, table: PyTree) -> PyTree:
        def write(column: Array, values: Array) -> Array:
            places = jnp.asarray(column).at[self.targets]
            return places.set(values, mode="drop", unique_indices=True, wrap_negative_indices=False)

        return jax.tree.map(write, table, self.values)


def states_of(state: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """A node that has only just arrived has no row in `state`, and starts at zero."""
    states = np.zeros((*nodes.shape, state.shape[1]), np.float32)
    known = nodes < len(state)
    states[known] = state[nodes[known]]
    return states


def padded_class_task(history: History, classes: int) -> np.ndarray:
    return pad_rows(history.class_task.astype(np.int32), classes, fill=-1)
