import jax
import numpy as np
import pytest
from scipy.sparse import csr_array

from otgnet_jax.config import Config
from otgnet_jax.engine.static_snapshot import StaticSnapshot
from otgnet_jax.graph.history import History
from otgnet_jax.learners.static import initial_params

NODES, FEATURES, CLASSES = 30, 5, 3


@pytest.fixture(scope="session")
def dense():
    """Node 0 has no neighbour, and node 1 is a hub."""
    edges = np.random.default_rng(0).random((NODES, NODES)) < 0.1
    edges[1, :22] = True
    edges = np.triu(edges, 1)
    edges[0] = False
    return (edges | edges.T).astype(np.float32)


@pytest.fixture(scope="session")
def make_model(dense):
    """Every parameter is random, the head's included."""

    def make(backbone, graph=dense, **settings):
        rng = np.random.default_rng(1)
        history = History(*[None] * len(History._fields))._replace(
            features=rng.normal(size=(NODES, FEATURES)).astype(np.float32),
            label=np.arange(NODES, dtype=np.int32) % CLASSES,
            class_task=np.zeros(CLASSES, np.int32),
        )
        network = backbone(Config(width=6, **settings), 8)
        shapes = jax.eval_shape(
            lambda: initial_params.function(network, FEATURES, jax.random.key(0))
        )
        params = jax.tree.map(lambda x: rng.normal(0, 0.4, x.shape).astype(np.float32), shapes)
        return StaticSnapshot(network, params, history, csr_array(graph))

    return make
