"""The errors that a kernel gets while it is traced. Each names the user's line."""

import sys
import traceback
import warnings

from farm.device_sim import KernelFault, RuleViolation
from farm.device_sim.source_lines import Line
from farm.frontends.kernel import Unsupported
from farm.frontends.tracing.source import user_frame, user_line


def place(line: Line | None = None) -> str:
    """`file:line`, for this line or else for the user's line that is running."""
    return "{}:{}".format(*(line or user_line()))


def fault(message: str, line: Line | None = None) -> KernelFault:
    return KernelFault(f"{place(line)}: {message}")


def warn(*messages: str) -> None:
    """Python shows each with the user's line that is running, and only once for that line."""
    for message in messages:
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        warnings.warn(message, stacklevel=frames.index(user_frame()) + 1)


def violation(rule: str, message: object) -> RuleViolation:
    return RuleViolation(rule, f"{place()}: {message}")


def refusal(what: str, line: Line | None = None) -> str:
    return f"{place(line)}: {what} is not supported"


def unsupported(what: str, line: Line | None = None) -> Unsupported:
    return Unsupported(refusal(what, line))
