"""One process of a run of three seeds. Prints its seeds, and the devices that trained them."""

import json

from tests.processes import join

_, _, (out,) = join()

import otgnet_jax as otg  # noqa: E402
from otgnet_jax.engine import steps  # noqa: E402
from tests import small  # noqa: E402

devices, advance = set(), steps.advance


def spy(*arguments):
    states = advance(*arguments)
    devices.update(getattr(states, "values", states).devices())
    return states


steps.advance = spy
config = small.CONFIG.with_settings(method="otgnet-random")
results = otg.run_seeds(small.graph(), config, 3, out=out)
print(json.dumps({"seeds": [r.checkpoint.config.seed for r in results], "devices": len(devices)}))
