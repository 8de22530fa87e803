"""The time of a kernel that runs on the AI CPU. It has no Program, only a count of operations."""

from farm.device_sim import Profile
from farm.ops.base import Case, Op
from farm.ops.outcome import Outcome

BOUND = "ai_cpu"


def ai_cpu_time_us(op: Op, case: Case, profile: Profile) -> float:
    return profile.ai_cpu_launch_us + op.flops(case) / profile.ai_cpu_gflop_per_s / 1e3


def ai_cpu_outcome(op: Op, kernel: str, case: Case, profile: Profile) -> Outcome:
    """`unchecked`, with its time, or `invalid`."""
    flops, size_bytes = op.flops(case), op.minimum_bytes(case)
    if size_bytes > profile.memory_bytes:
        reason = f"device memory needs {size_bytes} B but holds {profile.memory_bytes} B"
        return Outcome(status="invalid", rule="memory_capacity", reason=reason)
    rate, launch_us = profile.ai_cpu_gflop_per_s, profile.ai_cpu_launch_us
    return Outcome(
        status="unchecked",
        warnings=(
            f"the time comes from an assumed AI CPU rate, {rate:g} GFLOP/s after a launch of "
            f"{launch_us:g} us, not from a schedule",
        ),
        runtime_us=ai_cpu_time_us(op, case, profile),
        flops=flops,
        min_bytes=size_bytes,
        bound=BOUND,
        program_hash=kernel,  # every trial of a problem does the same
    )
