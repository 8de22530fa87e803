"""The kernel that is being parsed, which every name of the language writes its ops to."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from farm.blocks.ir import Region, Value
from farm.blocks.writer import Writer, like
from farm.device_sim import KernelFault
from farm.frontends.kernel import Unsupported
from farm.frontends.tracing.faults import place, unsupported


class CompilationError(KernelFault):
    """The vendor's compiler would refuse this kernel too."""


class KernelWriter(Writer):
    def __init__(self, call: Callable[..., Any], *, is_950: bool, checks_asserts: bool) -> None:
        super().__init__()
        self.call = call  # calls its first argument, and inlines it if that is a jit function
        self.is_950 = is_950
        self.checks_asserts = checks_asserts

    def repeat(
        self,
        steps: range,
        initial: Sequence[Value],
        step: Callable[[Value, list[Value]], Sequence[Value]],
    ) -> list[Value]:
        """A loop whose body is `step`, which gets the index and the carried values."""
        index, carried = Value("int32"), list(map(like, initial))
        with self.inside(Region([index, *carried])) as body:
            body.yields = list(step(index, carried))
        start, stop, stride = (
            self.constant(bound, "int32") for bound in (steps.start, steps.stop, steps.step)
        )
        return self.for_(start, stop, stride, initial, body)


CURRENT: ContextVar[KernelWriter | None] = ContextVar("triton_writer", default=None)


def writer() -> KernelWriter:
    if current := CURRENT.get():
        return current
    raise error("triton.language computes only inside a @triton.jit kernel that was launched")


def error(message: str) -> CompilationError:
    """For a mistake at the line that is being parsed, or else at the host's line."""
    current = CURRENT.get()
    return CompilationError(f"{place(current.line if current else None)}: {message}")


def lacking(what: str) -> Unsupported:
    current = CURRENT.get()
    return unsupported(what, current.line if current else None)
