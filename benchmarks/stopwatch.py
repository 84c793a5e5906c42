"""Timers shared with the peer benchmarks. This module must not import stream_tsc or a peer."""

import statistics
import time
from collections.abc import Callable


def measure_median_microseconds(function: Callable[[], int], min_seconds: float = 1.0) -> float:
    """Return the median microseconds per item over repeated calls, after one warm-up call.

    `function` returns the number of items that it processed.
    """
    function()
    timings: list[float] = []
    deadline = time.perf_counter() + min_seconds
    while len(timings) < 3 or time.perf_counter() < deadline:
        timings.append(measure_microseconds(function))
    return statistics.median(timings)


def measure_microseconds(function: Callable[[], int]) -> float:
    start = time.perf_counter()
    count = function()
    return (time.perf_counter() - start) / count * 1e6
