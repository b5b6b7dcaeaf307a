"""Turns each expected failure into one message and an exit status."""

import atexit
import gc
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from otgnet_jax.errors import InputError, InputWarning, TrainingError

_STOPPED = 128 + signal.SIGINT, 128 + signal.SIGTERM
_hurried = False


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
    except SystemExit as end:
        if _hurried and end.code in _STOPPED:  # Python would wait for a thread that is compiling
            sys.stdout.flush()
            os._exit(int(end.code or 0))
        raise


def is_own_process() -> bool:
    """False where a user's program calls the command, after who knows what changes."""
    program = sys.modules["__main__"]
    module = getattr(program.__spec__, "name", None)
    return (
        module == "otgnet_jax.__main__" or Path(getattr(program, "__file__", "")).name == "otgnet"
    )


def hurry() -> None:
    """Skips Python's tidying at the end. Other code than ours might still have files open."""
    global _hurried
    _hurried = True
    atexit.register(gc.freeze)  # spares the collector's last pass, which takes half a second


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
