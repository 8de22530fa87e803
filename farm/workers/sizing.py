"""How many workers a run gets."""

from farm.base.allowance import free_memory_bytes, usable_cores
from farm.base.errors import InputError

MAX_WORKERS = 512
_WORKER_BYTES = 2**30  # torch, the engines, and a problem's inputs and reference


def worker_count(asked: int | None, local: bool, trials: int, on_cluster: bool = False) -> int:
    """As many as asked, else one per usable core while memory lasts; never more than trials.

    On a cluster this is only a ceiling, as nodes come and go.
    """
    if asked is not None and not 1 <= asked <= MAX_WORKERS:
        raise InputError(f"workers must be from 1 to {MAX_WORKERS}, not {asked}")
    if local:
        if asked not in (None, 1):
            raise InputError(f"a local run has one worker, not {asked}: leave one option out")
        return 1
    if on_cluster:
        return min(asked or MAX_WORKERS, trials)
    affordable = max(1, free_memory_bytes() // _WORKER_BYTES)
    return min(asked or min(usable_cores(), affordable), trials)
