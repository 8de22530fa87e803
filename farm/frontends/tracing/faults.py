"""The line of the user's code that is running, and the errors that name it."""

from types import FrameType

from farm.device_sim import KernelFault, RuleViolation
from farm.device_sim.source_lines import Line, caller_outside, line_of
from farm.frontends.kernel import Unsupported

# `importlib` stands between a user's `import` and the front end that answers it.
_NOT_THE_USERS = ("farm.frontends", "importlib")


def user_frame() -> FrameType:
    return caller_outside(_NOT_THE_USERS)


def user_line() -> Line:
    return line_of(user_frame())


def place(line: Line | None = None) -> str:
    """`file:line`, for this line or else for the user's line that is running."""
    return "{}:{}".format(*(line or user_line()))


def fault(message: str, line: Line | None = None) -> KernelFault:
    return KernelFault(f"{place(line)}: {message}")


def violation(rule: str, message: object) -> RuleViolation:
    return RuleViolation(rule, f"{place()}: {message}")


def refusal(what: str, line: Line | None = None) -> str:
    return f"{place(line)}: {what} is not supported"


def unsupported(what: str, line: Line | None = None) -> Unsupported:
    return Unsupported(refusal(what, line))
