"""Loops that do nothing but multiply, or nothing but move bytes: the CPU's roofs and its flush."""

import time
from collections.abc import Callable
from functools import cache, partial

import numba
import numpy as np
from numba import prange

from farm.device_sim.scalars import round_up
from farm.devices.cpu.compiler import (
    ROW,
    ROW_BYTES,
    add,
    load,
    multiply_add,
    splat,
    store,
    threaded,
)
from farm.devices.cpu.machine import cached_bytes, data_caches
from farm.devices.cpu.matmul import aligned
from farm.devices.real import Roofs

_STREAMS = 4
_CHAINS = 6  # rows of independent FMAs: enough to cover their latency
_FMA_ROUNDS = 1_000_000
_BYTES_PER_CALL = 2**28  # for each thread: long enough to hide the threads' start
_MOST_BYTES = 2**30
_MEASURING_S = 2.5


def all_threads() -> int:
    settings: object = numba.config
    return int(vars(settings)["NUMBA_NUM_THREADS"])


def flush() -> None:
    """Reading leaves clean lines behind, so the next kernel pays for no write-back."""
    threads = numba.get_num_threads()
    numba.set_num_threads(all_threads())
    _read(_flush_buffer(), 1)
    numba.set_num_threads(threads)


def roofs() -> Roofs:
    threads = all_threads()
    numba.set_num_threads(threads)
    flops = 2 * _CHAINS * ROW * _FMA_ROUNDS * threads
    probes = [("compute", "fp32 FMA", flops, partial(_multiply, _buffer(0), _FMA_ROUNDS))]
    # Half of a level fits it with room to spare, unless that would also fit the level before.
    levels, nearer = {}, 0
    for level in data_caches():
        levels[level.name] = min(level.total_bytes // 2, 4 * nearer or _MOST_BYTES)
        nearer = level.total_bytes
    levels["DRAM"] = min(8 * cached_bytes(), max(_MOST_BYTES, 2 * cached_bytes()))
    for name, size_bytes in levels.items():
        data = _buffer(size_bytes)
        passes = max(1, _BYTES_PER_CALL * threads // data.nbytes)
        probes.append(("memory", name, passes * data.nbytes, partial(_read, data, passes)))
        probes.append(("memory", name, 2 * passes * data.nbytes, partial(_update, data, passes)))
    found: Roofs = {"compute": {}, "memory": {}}
    for *_, call in probes:
        call()
    # The probes take turns, so that a busy moment cannot spoil every try of one probe.
    deadline = time.perf_counter() + _MEASURING_S
    while time.perf_counter() < deadline:
        for kind, name, amount, call in probes:
            found[kind][name] = max(found[kind].get(name, 0), amount / _seconds(call))
    return found


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _buffer(size_bytes: int) -> np.ndarray:
    """A row for each thread."""
    data = aligned(all_threads(), round_up(size_bytes // 4 // all_threads() or 1, _STREAMS * ROW))
    data[:] = 0  # unwritten pages would all be one page of zeros
    return data


@cache
def _flush_buffer() -> np.ndarray:
    return _buffer(2 * cached_bytes())


@threaded
def _multiply(data: np.ndarray, rounds: int) -> None:
    for thread in prange(len(data)):
        own = data[thread]
        # Values that the compiler cannot know, or it would merge the chains.
        c0, c1, c2 = splat(own[0]), splat(own[1]), splat(own[2])
        c3, c4, c5 = splat(own[3]), splat(own[4]), splat(own[5])
        x = splat(own[6])
        for _ in range(rounds):
            c0, c1, c2 = multiply_add(x, x, c0), multiply_add(x, x, c1), multiply_add(x, x, c2)
            c3, c4, c5 = multiply_add(x, x, c3), multiply_add(x, x, c4), multiply_add(x, x, c5)
        store(np.int64(own.ctypes.data), add(add(add(c0, c1), add(c2, c3)), add(c4, c5)))


@threaded
def _read(data: np.ndarray, passes: int) -> None:
    for thread in prange(len(data)):
        start, part = np.int64(data[thread].ctypes.data), 4 * data.shape[1] // _STREAMS
        c0 = c1 = c2 = c3 = splat(np.float32(0))
        for _ in range(passes):
            for row in range(part // ROW_BYTES):
                place = start + row * ROW_BYTES
                c0, c1 = add(c0, load(place)), add(c1, load(place + part))
                c2, c3 = add(c2, load(place + 2 * part)), add(c3, load(place + 3 * part))
        store(start, add(add(c0, c1), add(c2, c3)))


@threaded
def _update(data: np.ndarray, passes: int) -> None:
    for thread in prange(len(data)):
        start, step = np.int64(data[thread].ctypes.data), splat(data[thread, 0])
        for _ in range(passes):
            for row in range(data.shape[1] // ROW):
                store(start + row * ROW_BYTES, add(load(start + row * ROW_BYTES), step))
