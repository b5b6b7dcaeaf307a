"""`jax.jit` with the XLA options that suit each platform, for one seed or a stack of them."""

from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

import jax

from otgnet_jax import xla
from otgnet_jax.engine import seeds, traces

# Leaves matrix products to Eigen, which shares small ones between cores better than YNNPACK.
_CPU = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE"}


class Compiled:
    """A function whose first `static` arguments are hashable settings.

    Commands keep the trace of one that is `stored`. It returns built-in containers of arrays, or
    the successor of the argument that it is given to `donate`.
    """

    def __init__(
        self, function: Callable, static: int, donate: int | None, runs: xla.Runs, stored: bool
    ) -> None:
        @wraps(function)
        def for_all_seeds(*arguments: Any) -> Any:
            settings, arrays = arguments[:static], arguments[static:]
            if not stored or seeds.is_stack(arrays):
                return seeds.call(partial(function, *settings), *arrays)
            like = None if donate is None else arguments[donate]
            return traces.through_store(function, settings, arrays, like)

        @cache
        def for_platform(platform: str) -> Any:
            return jax.jit(
                for_all_seeds,
                static_argnums=range(static),
                donate_argnums=donate,
                compiler_options=xla.options_for(platform, runs, _CPU),
            )

        self.function, self.static, self.for_platform = function, static, for_platform

    @property
    def jitted(self) -> Any:
        return self.for_platform(seeds.default_device().platform)

    def __call__(self, *arguments: Any) -> Any:
        return self.jitted(*arguments)


def compiled(
    static: int = 0, donate: int | None = None, runs: xla.Runs = "hot", stored: bool = False
) -> Callable[[Callable], Compiled]:
    return partial(Compiled, static=static, donate=donate, runs=runs, stored=stored)
