"""Wall time with JAX's tracing and compilation counted apart."""

import time

import jax.monitoring


class Stopwatch:
    """Listens to JAX only inside its `with` block."""

    def __enter__(self) -> "Stopwatch":
        self._start = time.perf_counter()
        self._spans: list[tuple[float, float]] = []  # disjoint and in order
        jax.monitoring.register_event_time_span_listener(self._record)
        return self

    def __exit__(self, *_: object) -> None:
        jax.monitoring.unregister_event_time_span_listener(self._record)

    def total(self) -> float:
        return time.perf_counter() - self._start

    def compiling(self) -> float:
        return sum(end - start for start, end in self._spans)

    def working(self) -> float:
        return max(self.total() - self.compiling(), 0.0)

    def _record(self, event: str, start_time: float, end_time: float, **kwargs: str | int) -> None:
        if event.startswith("/jax/core/compile/"):
            while self._spans and self._spans[-1][0] >= start_time:  # those nested in this one
                self._spans.pop()
            self._spans.append((start_time, end_time))
