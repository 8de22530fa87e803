"""Repeating a call until its time is known."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from farm.devices.real import RealDevice

QUIET_NOISE = 0.02
LEAST_REPEATS = 10  # before the noise is believed
LEAST_S = 0.05  # or a short kernel would be judged by one quiet instant
BUDGET_S = 1.0
SLOW_REPEATS = 3  # a slow kernel still gets this many, within SLOW_BUDGET_S
SLOW_BUDGET_S = 5.0
MOST_REPEATS = 1000


def noise(times: Sequence[float]) -> float | None:
    """The interquartile range over the median, which a stray interruption does not move."""
    if len(times) < 2:
        return None
    low, median, high = statistics.quantiles(times, method="inclusive")
    return (high - low) / median if median else 0.0


def is_enough(times: Sequence[float], elapsed_s: float) -> bool:
    count = len(times)
    if count >= MOST_REPEATS or elapsed_s >= (BUDGET_S if count >= SLOW_REPEATS else SLOW_BUDGET_S):
        return True
    return count >= LEAST_REPEATS and elapsed_s >= LEAST_S and (noise(times) or 0) <= QUIET_NOISE


def times_s(
    device: RealDevice, call: Callable[[], object], *, cold: bool, repeats: int | None
) -> list[float]:
    """The times of `repeats` calls or, with None, of enough. The caller has warmed it up."""
    if not cold:
        call()  # checking the first call's values has displaced the operands
    times: list[float] = []
    start = time.perf_counter()
    while True:
        if cold:
            device.flush_caches()
        times.append(device.time_s(call))
        if len(times) == repeats if repeats else is_enough(times, time.perf_counter() - start):
            return times
