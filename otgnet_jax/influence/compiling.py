"""`jax.jit`, with the XLA options that make a first call on a CPU much quicker."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core
from jaxtyping import PyTree

from otgnet_jax import xla

# That scheduler holds all layers' results at once.
_CPU = {"xla_cpu_enable_concurrency_optimized_scheduler": False}


def is_tracing() -> bool:
    """Whether a caller's `jit`, `vmap` or the like is at work, so that arrays have no values."""
    with jax.core.eval_context():
        plain = core.get_opaque_trace_state()
    return core.get_opaque_trace_state() != plain


def is_staging() -> bool:
    """Whether a caller's `jit` is at work. Under a bare `vmap`, the host can still run loops."""
    return is_tracing() and isinstance(jax.device_put(0), jax.core.Tracer)


def compiled(runs: xla.Runs = "seldom", **options: Any) -> Callable[[Callable], Callable]:
    def decorate(function: Callable) -> Callable:
        @functools.cache
        def jitted(platform: str | None) -> Callable:
            tuning = platform and xla.options_for(platform, runs, _CPU)
            return jax.jit(function, compiler_options=tuning or None, **options)

        @functools.wraps(function)
        def call(*arguments: PyTree, **named: Any) -> PyTree:
            # Only the outermost `jit` may have options.
            return jitted(None if is_tracing() else jax.default_backend())(*arguments, **named)

        return call

    return decorate


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Found:
    value: Any


def from_shapes(function: Callable) -> Callable:
    """For a function that learns something hashable by tracing. It runs once for each shape."""
    traced = jax.jit(lambda *arguments: _Found(function(*arguments)))
    return functools.wraps(function)(lambda *arguments: traced.eval_shape(*arguments).value)
