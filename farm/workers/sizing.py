"""How many workers a run gets."""

import os
import sys

import psutil

from farm.errors import InputError

MAX_WORKERS = 512
_WORKER_BYTES = 2**30  # torch, the engines, and a problem's inputs and reference


def worker_count(asked: int | None, local: bool, trials: int) -> int:
    """As many as asked, else one per usable core while memory lasts; never more than trials."""
    if asked is not None and not 1 <= asked <= MAX_WORKERS:
        raise InputError(f"workers must be from 1 to {MAX_WORKERS}, not {asked}")
    if local:
        if asked not in (None, 1):
            raise InputError(f"a local run has one worker, not {asked}: leave one option out")
        return 1
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    affordable = max(1, psutil.virtual_memory().available // _WORKER_BYTES)
    return min(asked or min(cores, affordable), trials)
