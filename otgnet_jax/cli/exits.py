"""Turns each expected failure into one message and an exit status."""

import gc
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from otgnet_jax.errors import InputError, InputWarning, TrainingError


def run_app(app: Callable[[], None]) -> None:
    gc.set_threshold(1_000_000)  # importing and tracing make many objects, and little garbage
    sys.setswitchinterval(0.0005)  # a thread that traces must not hold up the one that trains
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    usual = warnings.formatwarning

    def plain(message: Warning | str, category: type[Warning], *where: Any, **line: Any) -> str:
        ours = issubclass(category, InputWarning)
        return f"warning: {message}\n" if ours else usual(message, category, *where, **line)

    warnings.formatwarning = plain  # type: ignore[assignment]
    try:
        app()
    except InputError as error:
        _fail(error, 2)
    except (TrainingError, OSError) as error:
        _fail(error, 1)


@contextmanager
def resumable(command: Callable[[], str]) -> Iterator[None]:
    """Says how to go on after Ctrl-C, SIGTERM or a failed write."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit, OSError):
        print(f"Stopped. Every finished task is kept. To go on:\n  {command()}", file=sys.stderr)
        raise


def _fail(error: Exception, status: int) -> NoReturn:
    print(f"error: {error}", file=sys.stderr)
    sys.exit(status)
