"""One process of sharded influence. Prints its results as JSON."""

import json

import jax
import numpy as np

from tests.processes import join

process, processes, _ = join()

from otgnet_jax import influence  # noqa: E402
from tests.influence.problems import DAMPING, DATA, PARAMS, TARGET, loss, rows  # noqa: E402

own_rows = np.arange(10) if processes == 1 else np.split(np.arange(10), [6])[process]
mesh = jax.make_mesh((2, 2), ("rack", "card")) if processes == 1 else None
train, weights = influence.shard(rows(DATA, own_rows), mesh, 12 // processes)
options = {"weights": weights, "damping": DAMPING, "tol": 1e-5, "batch_size": 2}
if processes == 1:
    scores = influence.self_influence(loss, PARAMS, train, solver="stochastic_lissa", **options)
else:
    scores = influence.scores(loss, PARAMS, train, TARGET, **options)
held = [len(part.data) for part in train["x"].addressable_shards]
print(json.dumps({"values": np.asarray(scores.values).tolist(), "rows_per_device": held}))
