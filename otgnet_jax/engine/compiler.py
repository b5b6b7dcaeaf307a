"""`jax.jit` with the XLA options that suit each platform, for one seed or a stack of them."""

import os
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

import jax
import numpy as np

from otgnet_jax.engine import seeds

DETERMINISTIC_GPU = "xla_gpu_deterministic_ops"
_CPU = {
    # Leaves matrix products to Eigen, which shares small ones between cores better than YNNPACK.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE",
    "xla_backend_optimization_level": 1,  # compiles sooner, and runs no slower
    "xla_cpu_prefer_vector_width": 512,
}
_CPU_BRIEF = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}


class Compiled:
    """A function whose first `static` arguments are hashable settings."""

    def __init__(self, function: Callable, static: int, donate: int | None, brief: bool) -> None:
        @wraps(function)
        def for_all_seeds(*arguments: Any) -> Any:
            return seeds.call(partial(function, *arguments[:static]), *arguments[static:])

        @cache
        def for_platform(platform: str) -> Any:
            return jax.jit(
                for_all_seeds,
                static_argnums=range(static),
                donate_argnums=donate,
                compiler_options=options_for(platform, brief),
            )

        self.function, self.static, self.for_platform = function, static, for_platform

    @property
    def jitted(self) -> Any:
        return self.for_platform(seeds.default_device().platform)

    def __call__(self, *arguments: Any) -> Any:
        return self.jitted(*arguments)


def compiled(
    static: int = 0, donate: int | None = None, brief: bool = False
) -> Callable[[Callable], Compiled]:
    """A `brief` function runs so little that optimising it would cost more than it saves."""
    return partial(Compiled, static=static, donate=donate, brief=brief)


def options_for(platform: str, brief: bool = False) -> dict[str, Any]:
    """XLA's options change between releases, so one that it refuses is left out.

    So is one that the user has set in XLA_FLAGS.
    """
    wanted: dict[str, Any] = {}
    if platform == "cpu":
        wanted = _CPU | (_CPU_BRIEF if brief else {})
    elif platform == "gpu":
        wanted = {DETERMINISTIC_GPU: True}  # otherwise scattered sums are added in any order
    flags = os.environ.get("XLA_FLAGS", "")
    return {name: x for name, x in wanted.items() if name not in flags and _accepted(name, x)}


@cache
def _accepted(name: str, value: Any) -> bool:
    try:
        jax.jit(lambda x: x, compiler_options={name: value}).lower(np.int8(0)).compile()
    except (jax.errors.JaxRuntimeError, TypeError, ValueError):
        return False
    return True
