"""Where PyPTO's versions differ, a user's kernel runs with a note, and a shipped one is refused."""

from enum import Enum

from farm.device_sim import RuleViolation
from farm.device_sim.source_lines import Line
from farm.frontends.pypto.tracing import Trace
from farm.frontends.tracing.faults import place, warn


class Refusers(Enum):
    """The versions that refuse something, and what is known of the others."""

    ONLY_0_2_0 = "PyPTO 0.2.0 refuses {}, though later versions accept it"
    AT_LEAST_0_2_0 = "PyPTO 0.2.0 refuses {}, and later versions may too"
    AFTER_0_2_0 = "PyPTO's versions after 0.2.0 refuse {}, though 0.2.0 accepts it"
    SINCE_0_2_0 = "PyPTO 0.2.0 and later versions refuse {}, which is an earlier version's form"


def note(refusers: Refusers, what: str, advice: str = "", line: Line | None = None) -> None:
    """`what` is the thing refused, such as "erf". `line` defaults to the running line."""
    finding = f": {refusers.value.format(what)}"
    text = f"{place(line)}{finding}{': ' * bool(advice)}{advice}"
    if (trace := Trace.active()) is None:
        warn(text)
    elif trace.call.needs_every_version:
        raise RuleViolation("version", text)
    elif not any(finding in warning for warning in trace.warnings):  # its first line is enough
        trace.warnings[text] = None
