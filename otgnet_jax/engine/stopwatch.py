"""Wall time with JAX's tracing and compilation counted apart."""

import math
import time
from threading import get_ident

import jax.monitoring


class Stopwatch:
    """Listens to JAX only inside its `with` block."""

    def __enter__(self) -> "Stopwatch":
        self._start = time.perf_counter()
        self._spans: list[tuple[float, float, int]] = []  # start, end and thread
        jax.monitoring.register_event_time_span_listener(self._record)
        return self

    def __exit__(self, *_: object) -> None:
        jax.monitoring.unregister_event_time_span_listener(self._record)

    def total(self) -> float:
        return time.perf_counter() - self._start

    def compiling(self, thread: int | None = None) -> float:
        """In that thread, or in any. Spans nest and overlap, and each moment counts once."""
        seconds, reached = 0.0, -math.inf
        for start, end, owner in sorted(self._spans):
            if thread in (None, owner) and end > reached:
                seconds, reached = seconds + end - max(start, reached), end
        return seconds

    def working(self) -> float:
        """The time in which the calling thread was not compiling."""
        return max(self.total() - self.compiling(get_ident()), 0.0)

    def _record(self, event: str, start_time: float, end_time: float, **kwargs: str | int) -> None:
        if event.startswith("/jax/core/compile/"):
            self._spans.append((start_time, end_time, get_ident()))
