"""One of two processes, of which the second ends later than JAX's exit barrier would wait."""

import json
import time

from tests.processes import join

process, _, _ = join(shutdown_timeout_seconds=4)

import otgnet_jax as otg  # noqa: E402
from otgnet_jax.runs import loop  # noqa: E402

loop.run_together = lambda _, configs, *rest: time.sleep(8 * process) or configs
print(json.dumps([config.seed for config in otg.run_seeds("demo", seeds=3)]))
