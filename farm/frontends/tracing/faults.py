"""The errors that a kernel gets while it is traced. Each names the user's line."""

from farm.device_sim import KernelFault, RuleViolation
from farm.device_sim.source_lines import Line
from farm.frontends.kernel import Unsupported
from farm.frontends.tracing.source import user_line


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
