"""A second thread, for work that the first need not wait for."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import jax

# JAX keeps a `with` block's value of these for each thread.
_SETTINGS = jax.default_device, jax.default_matmul_precision, jax.enable_x64, jax.debug_nans


@contextmanager
def second_thread() -> Iterator[Callable[..., Future]]:
    """Gives a function that starts a call there. The block waits for its calls, unless it fails."""
    values: list[tuple[Any, Any]] = [(setting, setting.value) for setting in _SETTINGS]
    values.append((jax.disable_jit, jax.config.values["jax_disable_jit"]))

    def as_here(function: Callable, *arguments: Any) -> Any:
        with ExitStack() as stack:
            for setting, value in values:
                stack.enter_context(setting(value))
            return function(*arguments)

    thread = ThreadPoolExecutor(1)
    try:
        yield lambda *call: thread.submit(as_here, *call)
        thread.shutdown()
    finally:
        thread.shutdown(wait=False, cancel_futures=True)
