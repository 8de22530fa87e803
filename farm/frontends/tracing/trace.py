"""The trace that this thread is recording, whatever its language."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Self

import numpy as np

from farm.device_sim import Program, limits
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

    def replay(self, so_far: Program) -> np.ndarray:
        """Run the kernel so far, for a value that it has computed and that tracing needs.

        That is the Program's last output. The call's tensors stay as they are.
        """
        from farm.device_sim.values import run_program

        call, self.read_data = self.call, True
        size_bytes = sum(tensor.nbytes for tensor in call.tensors)
        limits.check_host_memory("reading a computed value", size_bytes, "use a smaller shape")
        inputs = [
            memory.contents(call.arrays, copy=number in so_far.written_tensors).reshape(own.shape)
            for number, (memory, own) in enumerate(zip(call.memories, so_far.tensors, strict=False))
            if own.role == "input"
        ]
        return run_program(so_far, inputs)[-1]

    def warn(self, message: object) -> None:
        self.warnings[f"{place()}: {message}"] = None
