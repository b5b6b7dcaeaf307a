"""One tiny period, and models with random parameters on it."""

import jax
import numpy as np
import pytest

from otgnet_jax import stream
from otgnet_jax.config import Config
from otgnet_jax.engine.snapshot import Snapshot, alone
from otgnet_jax.graph.history import open_task
from otgnet_jax.graph.neighbours import Events
from tests import small

NODES, FEATURES, CLASS_ROOM = 40, 6, 8


class World:
    """Nodes 0 to 35 have events; the last four have none."""

    config = Config(
        width=8,
        neighbours=3,
        time_width=3,
        head_width=8,
        dropout=0.0,
        feature_noise=0.0,
        score_every_end=True,
    )

    def __init__(self):
        rng = np.random.default_rng(0)
        self.features = rng.normal(size=(NODES, FEATURES)).astype(np.float32)
        src = rng.integers(36, size=60)
        dst = (src + rng.integers(1, 36, size=60)) % 36
        self.events = Events(src, dst, np.cumsum(rng.integers(1, 9, size=60)))
        self.label = np.arange(NODES, dtype=np.int32) % 2

    def task(self, events=None, label=None, class_task=(0, 0), before=None):
        events = self.events if events is None else events
        label = self.label if label is None else np.asarray(label, np.int32)
        period = small.period_of(events, self.features[: 0 if before else NODES], label, before)
        period = period._replace(class_task=np.array(class_task, np.int32))
        index, history = (before.index + 1, before.history) if before else (0, None)
        return open_task(index, history, period, self.config.neighbours)

    def model(self, backbone, task, seed=0, **settings):
        """No parameter is zero, so no term of a formula can hide."""
        network = backbone(self.config.with_settings(**settings), CLASS_ROOM)
        state = np.zeros((NODES, network.state_width), np.float32)
        model = Snapshot(network, None, state, task.history)
        row = jax.tree.map(lambda column: column[0], next(model.examples(np.arange(3))))
        key, rng = jax.random.key(0), np.random.default_rng(seed)
        shapes = jax.eval_shape(network.init, key, *alone(row, model.class_task), key)["params"]
        params = jax.tree.map(lambda leaf: rng.normal(0, 0.4, leaf.shape).astype("f4"), shapes)
        return model._replace(params=params)

    def batches(self, model, task, size):
        config = model.network.config.with_settings(batch_size=size)
        return jax.device_get(stream.batches(model.network.clone(config=config), task))

    def past(self, node, time):
        """The latest (neighbour, time) pairs strictly before `time`, by a plain scan."""
        found = [
            (v if u == node else u, t)
            for u, v, t in zip(*self.events, strict=True)
            if node in (u, v) and t < time
        ]
        return found[::-1][: self.config.neighbours]


@pytest.fixture(scope="session")
def world():
    return World()
