"""Giving a measurement the whole machine."""

import fcntl
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def measuring_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Every library gets every core, and none keeps spinning on one after its call."""
    threads = dict.fromkeys(THREAD_VARIABLES, str(usable_cores()))
    return {**environment, **threads, "OPENBLAS_THREAD_TIMEOUT": "18", "GOMP_SPINCOUNT": "3000"}


@contextmanager
def exclusive() -> Iterator[None]:
    """Wait until no other run that shares this cache folder is measuring."""
    from farm.device_sim.compiled import cache_folder  # it loads Numba

    cache_folder().mkdir(parents=True, exist_ok=True)
    with open(cache_folder() / "measuring.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
