"""Wall time with JAX's tracing and compilation counted apart."""

import time

import jax.monitoring

_spans: list[tuple[float, float]] = []  # disjoint and in order


def _record(event: str, start_time: float, end_time: float, **kwargs: str | int) -> None:
    if event.startswith("/jax/core/compile/"):
        while _spans and _spans[-1][0] >= start_time:  # a span ends after those nested in it
            _spans.pop()
        _spans.append((start_time, end_time))


jax.monitoring.register_event_time_span_listener(_record)


class Stopwatch:
    """Starts when it is made."""

    def __init__(self) -> None:
        self._start = time.perf_counter()
        self._earlier_spans = len(_spans)

    def total(self) -> float:
        return time.perf_counter() - self._start

    def compiling(self) -> float:
        return sum(end - start for start, end in _spans[self._earlier_spans :])

    def working(self) -> float:
        return max(self.total() - self.compiling(), 0.0)
