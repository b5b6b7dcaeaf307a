"""The XLA options that suit each platform."""

import os
from functools import cache
from typing import Any, Literal

import jax
import numpy as np

_OPTIONS: dict[str, dict[str, Any]] = {
    "cpu": {
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_parallel_codegen_split_count": min(os.cpu_count() or 1, 32),  # parts cost time
    },
    "gpu": {"xla_gpu_deterministic_ops": True},  # otherwise scattered sums are added in any order
}
# The less a function runs, the less time a CPU spends on optimising it.
Runs = Literal["hot", "seldom", "briefly"]
_EFFORT: dict[Runs, dict[str, Any]] = {
    # At level 1, a scatter is 50 times slower unless its rows' length is a multiple of four.
    "hot": {"xla_backend_optimization_level": 2},
    # The older emitters compile a third sooner.
    "seldom": {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 1},
    "briefly": {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 0},
}
_probe = jax.jit(lambda x: x)


def options_for(platform: str, runs: Runs, on_cpu: dict[str, Any]) -> dict[str, Any]:
    """XLA's options change between releases, so one that it refuses is left out.

    So is one that the user has set in XLA_FLAGS.
    """
    wanted = _OPTIONS.get(platform, {}) | (_EFFORT[runs] | on_cpu if platform == "cpu" else {})
    flags = os.environ.get("XLA_FLAGS", "")
    return {name: x for name, x in wanted.items() if name not in flags and _accepted(name, x)}


@cache
def _accepted(name: str, value: Any) -> bool:
    try:
        _probe.lower(np.int8(0)).compile({name: value})
    except (jax.errors.JaxRuntimeError, TypeError, ValueError):
        return False
    return True
