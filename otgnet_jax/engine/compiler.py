"""`jax.jit` with the XLA options that suit each platform, for one seed or a stack of them."""

import os
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

import jax

from otgnet_jax.engine import heap, seeds
from otgnet_jax.engine.stopwatch import Stopwatch

DETERMINISTIC_GPU = "xla_gpu_deterministic_ops"
_CPU = {
    # Leaves matrix products to Eigen, which shares small ones between cores better than YNNPACK.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE",
    "xla_backend_optimization_level": 1,  # compiles sooner, and runs no slower
    "xla_cpu_prefer_vector_width": 512,
}
_CPU_BRIEF = _CPU | {"xla_backend_optimization_level": 0}


class Compiled:
    """A function whose first `static` arguments are hashable settings."""

    def __init__(self, function: Callable, static: int, brief: bool) -> None:
        @wraps(function)
        def for_all_seeds(*arguments: Any) -> Any:
            return seeds.call(partial(function, *arguments[:static]), *arguments[static:])

        @cache
        def for_platform(platform: str) -> Any:
            options = options_for(platform, brief)
            return jax.jit(for_all_seeds, static_argnums=range(static), compiler_options=options)

        self.function, self._for_platform = function, for_platform

    @property
    def jitted(self) -> Any:
        return self._for_platform(seeds.default_device().platform)

    def __call__(self, *arguments: Any) -> Any:
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arguments)):
            return self.function(*arguments)  # only the outermost `jit` may have options
        watch = Stopwatch()
        results = self.jitted(*arguments)
        if watch.compiling():
            heap.trim()
        return results


def compiled(static: int = 0, brief: bool = False) -> Callable[[Callable], Compiled]:
    """A `brief` function runs so little that optimising it would cost more than it saves."""
    return partial(Compiled, static=static, brief=brief)


def options_for(platform: str, brief: bool) -> dict[str, Any]:
    if platform == "cpu":
        return _CPU_BRIEF if brief else _CPU
    if platform == "gpu" and DETERMINISTIC_GPU not in os.environ.get("XLA_FLAGS", ""):
        return {DETERMINISTIC_GPU: True}  # otherwise scattered sums are added in any order
    return {}
