"""The trace that this thread is recording, whatever its language."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Self

from farm.frontends.kernel import Call
from farm.frontends.tracing.faults import place

_ACTIVE: ContextVar["BaseTrace | None"] = ContextVar("trace", default=None)


class BaseTrace:
    """What every language notes about a call. Each one's subclass adds the work that it records."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.flops = 0
        self.read_data = False  # the kernel read values, so the trace holds only for those
        self.warnings: dict[str, None] = {}

    @classmethod
    def active(cls) -> Self | None:
        """The trace that is being recorded, if it is of this language."""
        trace = _ACTIVE.get()
        return trace if isinstance(trace, cls) else None

    @contextmanager
    def activated(self) -> Iterator[None]:
        token = _ACTIVE.set(self)
        try:
            yield
        finally:
            _ACTIVE.reset(token)

    def warn(self, message: object) -> None:
        self.warnings[f"{place()}: {message}"] = None
