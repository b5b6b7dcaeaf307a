"""The XLA options that suit each platform."""

import os
from functools import cache
from typing import Any

import jax
import numpy as np

_OPTIONS: dict[str, dict[str, Any]] = {
    "cpu": {
        "xla_backend_optimization_level": 1,  # compiles sooner, and runs no slower
        "xla_cpu_prefer_vector_width": 512,
    },
    "gpu": {"xla_gpu_deterministic_ops": True},  # otherwise scattered sums are added in any order
}
# Each of these is for `on_cpu`.
OLDER_EMITTERS = {"xla_cpu_use_fusion_emitters": False}  # they compile a third sooner
BRIEF = OLDER_EMITTERS | {"xla_backend_optimization_level": 0}  # for code that runs very little
# Leaves matrix products to Eigen, which shares small ones between cores better than YNNPACK.
SMALL_PRODUCTS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE"}


def options_for(platform: str, on_cpu: dict[str, Any]) -> dict[str, Any]:
    """XLA's options change between releases, so one that it refuses is left out.

    So is one that the user has set in XLA_FLAGS.
    """
    wanted = _OPTIONS.get(platform, {}) | (on_cpu if platform == "cpu" else {})
    flags = os.environ.get("XLA_FLAGS", "")
    return {name: x for name, x in wanted.items() if name not in flags and _accepted(name, x)}


@cache
def _accepted(name: str, value: Any) -> bool:
    try:
        jax.jit(lambda x: x, compiler_options={name: value}).lower(np.int8(0)).compile()
    except (jax.errors.JaxRuntimeError, TypeError, ValueError):
        return False
    return True
