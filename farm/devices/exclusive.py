"""Giving a measurement the whole machine, or one whole GPU."""

import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote

from farm.device_sim.engine_cache import cache_folder


@contextmanager
def exclusive(gpu_only: bool = False) -> Iterator[None]:
    """Wait until no other run on this machine that shares this cache folder is measuring.

    With `gpu_only`, others may measure on the machine's other GPUs.
    """
    if gpu_only:
        gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
        with _locked("measuring", fcntl.LOCK_SH), _locked(f"gpu-{quote(gpu, '')}", fcntl.LOCK_EX):
            yield
    else:
        with _locked("measuring", fcntl.LOCK_EX):
            yield


@contextmanager
def _locked(name: str, mode: int) -> Iterator[None]:
    cache_folder().mkdir(parents=True, exist_ok=True)
    # Nodes may share their home over NFS, where a shared lock needs a file open for reading.
    with open(cache_folder() / f"{name}-{socket.gethostname()}.lock", "a+") as lock:
        fcntl.flock(lock, mode)
        yield
