"""Marked parts of a user's program. A mark does nothing until a recorder is installed."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from farm.base.errors import InputError

_IDLE = nullcontext()
recorder: "Recorder | None" = None


def region(
    name: str, *, flops: float | None = None, bytes: float | None = None
) -> AbstractContextManager[None]:
    """Mark a part of a program for `farm roofline -o NAME -- script.py`.

    `flops` and `bytes` are the work of one pass through it. Left out, they are those of the regions
    inside it. Simulated launches count themselves.
    """
    return _IDLE if recorder is None else recorder.region(name, flops, bytes)


class Tally:
    """One pass through a region, or the sum of all."""

    def __init__(self, path: tuple[str, ...]) -> None:
        self.path = path
        self.calls = 0
        self.host_s = self.flops = self.bytes = 0.0
        self.launches: list[Any] = []


class Recorder:
    def __init__(self) -> None:
        self.totals: dict[tuple[str, ...], Tally] = {}  # in order of first entry
        self._lock = threading.Lock()
        self._local = threading.local()
        self._main_open = self._open()

    @contextmanager
    def region(self, name: str, flops: float | None, size_bytes: float | None) -> Iterator[None]:
        flops, size_bytes = _amount(name, "flops", flops), _amount(name, "bytes", size_bytes)
        outer = self._enclosing()
        this = Tally((*(outer.path if outer else ()), str(name)))
        total = self.totals.setdefault(this.path, Tally(this.path))
        self._open().append(this)
        start_s = time.perf_counter()
        try:
            yield  # a pass that raises has not done its work, and is not counted
            host_s = time.perf_counter() - start_s
        finally:
            self._open().remove(this)
        with self._lock:
            total.calls += 1
            total.host_s += host_s
            for tally in (total, outer) if outer else (total,):
                tally.flops += this.flops if flops is None else flops
                tally.bytes += this.bytes if size_bytes is None else size_bytes
                tally.launches += this.launches

    def launched(self, kernel: str, launch: Any) -> None:
        """A launch outside every region is a region of its own, named after its kernel."""
        with self._lock:
            tally = self._enclosing()
            if tally is None:
                tally = self.totals.setdefault((kernel,), Tally((kernel,)))
                tally.calls += 1
            tally.launches.append(launch)

    def _open(self) -> list[Tally]:
        return vars(self._local).setdefault("open", [])

    def _enclosing(self) -> Tally | None:
        """A thread with no region of its own works for the main thread's."""
        return next(reversed(self._open() or self._main_open[:]), None)


def _amount(name: str, what: str, value: Any) -> float | None:
    if value is None:
        return None
    try:
        if 0 <= value < math.inf:
            return float(value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        pass
    raise InputError(f"region {name!r}: {what} must be one number, 0 or more, not {value!r}")
