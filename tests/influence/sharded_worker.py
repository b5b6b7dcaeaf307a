"""One process of a sharded run on four CPU devices in all. Prints its results as JSON.

Arguments: this process's number, the number of processes, and the coordinator's address.
"""

import functools
import json
import sys

import jax
import numpy as np
from jaxlib import _jax

process, processes, address = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
jax.config.update("jax_num_cpu_devices", 4 // processes)
if processes > 1:
    # JAX has no option for the address that gloo listens on; the default is the host's name.
    _jax.make_gloo_tcp_collectives = functools.partial(
        _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
    )
    jax.distributed.initialize(
        address, processes, process, coordinator_bind_address=address, initialization_timeout=120
    )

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
