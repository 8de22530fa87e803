"""What can be said of a simulated trial without the engines: is it legal, and how costly?"""

import json

from farm.device_sim import Profile, Program, RuleViolation
from farm.ops.ai_cpu import ai_cpu_outcome
from farm.ops.base import Case, Op
from farm.ops.outcome import Outcome

# Rough costs on one host core. They size batches and the dry run's estimate, nothing else.
_BUILD_S = 1e-3
_TIMING_S_PER_TILE = 3e-7
_VALUES_S_PER_TILE = 1e-6
_VALUES_S_PER_BYTE = 4e-10
_VALUES_S_PER_FLOP = 2e-11
_AI_CPU_VALUES_S_PER_FLOP = 6e-10


def build_or_refuse(op: Op, kernel: str, case: Case, profile: Profile) -> Program | Outcome:
    try:
        return op.build(case, profile, kernel)
    except RuleViolation as violation:
        reason = str(violation)
        if nearest := op.nearest_legal_tile(case, profile, kernel):
            reason += f"; the nearest legal tile is {json.dumps(nearest, separators=(',', ':'))}"
        return Outcome(status="invalid", reason=reason, rule=violation.rule)


def refusal(op: Op, kernel: str, case: Case, profile: Profile) -> Outcome | None:
    """The `invalid` outcome, or None if the device accepts the trial."""
    if kernel in op.ai_cpu_kernels:
        outcome = ai_cpu_outcome(op, kernel, case, profile)
        return outcome if outcome.status == "invalid" else None
    built = build_or_refuse(op, kernel, case, profile)
    return built if isinstance(built, Outcome) else None


def estimate_s(op: Op, kernel: str, case: Case, profile: Profile, verify: bool) -> float:
    if kernel in op.ai_cpu_kernels:
        return _BUILD_S + verify * op.flops(case) * _AI_CPU_VALUES_S_PER_FLOP
    tiles = op.tile_count(case)
    seconds = _BUILD_S + tiles * _TIMING_S_PER_TILE
    if verify:
        seconds += tiles * _VALUES_S_PER_TILE + op.flops(case) * _VALUES_S_PER_FLOP
        seconds += op.minimum_bytes(case) * _VALUES_S_PER_BYTE
    return seconds
