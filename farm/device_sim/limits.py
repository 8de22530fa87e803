"""Limits on what the host can simulate. A board could run a kernel that passes them."""

from farm.base.allowance import usable_memory_bytes
from farm.base.errors import FarmError
from farm.base.processes import MEMORY_SETTING, chosen_memory_limit_bytes
from farm.device_sim.program import Program
from farm.device_sim.rules import RuleViolation

# The timing engine cannot be interrupted, and it takes about a minute for this many instructions.
MAX_INSTRUCTIONS = 500_000_000
MAX_HOST_BYTES = 8 << 30
INSTRUCTION_RULE = "instruction_limit"


class HostMemoryError(FarmError):
    """Computing values would take too much of the host's memory. Timing alone would not."""


def too_long(
    instructions: float,
    limit: int,
    what: str = "instructions",
    place: str = "",
    advice: str = "use a larger tile",
) -> RuleViolation:
    rounded = int(float(f"{instructions:.3g}"))
    count = f"about {rounded:,}" if rounded > limit else f"over {limit:,}"
    return RuleViolation(
        INSTRUCTION_RULE,
        f"{place and f'{place}: '}the kernel would run {count} {what}, and the limit is {limit:,}; "
        f"{advice}, or a smaller shape",
    )


def short_enough(program: Program) -> Program:
    if program.estimated_instructions > MAX_INSTRUCTIONS:
        raise too_long(program.estimated_instructions, MAX_INSTRUCTIONS)
    return program


def host_limit_bytes() -> int:
    """A job is held to the same limit everywhere, as its trials may run on larger machines."""
    return chosen_memory_limit_bytes() or MAX_HOST_BYTES


def host_shortage(what: str, size_bytes: int, advice: str) -> str:
    return (
        f"{what} needs about {size_bytes / 2**30:,.2f} GiB of host memory, and the limit is "
        f"{host_limit_bytes() / 2**30:.4g} GiB; {advice}, or raise {MEMORY_SETTING}"
    )


def check_host_memory(what: str, size_bytes: int, advice: str) -> None:
    """Raises HostMemoryError if this process cannot take so much memory."""
    if size_bytes > host_limit_bytes():
        raise HostMemoryError(host_shortage(what, size_bytes, advice))
    if size_bytes > usable_memory_bytes():
        raise HostMemoryError(
            f"{what} needs about {size_bytes / 2**30:,.2f} GiB of host memory, and this machine "
            f"or container has {usable_memory_bytes() / 2**30:.4g} GiB; {advice}"
        )
