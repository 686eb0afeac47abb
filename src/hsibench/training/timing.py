"""Timing a function that can be called repeatedly."""

import statistics
import time
from collections.abc import Callable

MIN_REPEATS = 3


def measure_median_time(function: Callable[[], object], seconds: float, timeout: float) -> float:
    """The median seconds of a call of `function`, after one warm-up call.

    The calls take `seconds` in total. They number at least MIN_REPEATS, unless that takes longer
    than `timeout` seconds.
    """

    def time_call() -> float:
        start = time.perf_counter()
        function()
        return time.perf_counter() - start

    function()
    times = [time_call()]
    while sum(times) < (timeout if len(times) < MIN_REPEATS else seconds):
        times.append(time_call())
    return statistics.median(times)
