"""Torch's part in a launcher: what it is charged, and when it is too large."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from math import prod

from farm.device_sim import Profile, RuleViolation
from farm.kernels import tiled_of
from farm.ops import OPS
from farm.ops.outcome import Outcome
from farm.ops.problem import Problem
from farm.user_code.launchers.steps import Called, KernelStep, StandIn, TorchStep

NO_LAUNCH, TORCH_WORK = "no_launch", "torch_work"  # the rules that refuse a launcher

_chips: dict[str, Profile] = {}  # by digest


def charge(step: TorchStep, chip: Profile, cache: str) -> Outcome:
    """The time of the built-in kernel that stands in for the op, with its likeliest tile."""
    assert step.stand_in
    _chips[chip.digest] = chip
    try:
        return _timed(step.stand_in, chip.digest, cache)
    except RuleViolation as violation:
        reason = f"{step.place}: torch's {step.name} cannot be timed: {violation}"
        raise RuleViolation(TORCH_WORK, reason) from None


@lru_cache(maxsize=1024)
def _timed(stand_in: StandIn, chip_digest: str, cache: str) -> Outcome:
    kernel, chip = tiled_of(OPS[stand_in.op]), _chips[chip_digest]
    case = kernel.case(stand_in.shape, stand_in.dtype, cache=cache)
    return kernel.build_alone(replace(case, tile=kernel.auto_tiles(case, chip)[0]), chip).timed()


def refusal(called: Called, problem: Problem) -> RuleViolation | None:
    """Why the call's time would not be that of the user's kernels, if it would not."""
    of_torch = [step for step in called.steps if isinstance(step, TorchStep)]
    if not any(isinstance(step, KernelStep) for step in called.steps):
        caught = f", as it caught this error: {called.caught}" * bool(called.caught)
        return RuleViolation(NO_LAUNCH, f"it launches no kernel{caught or _blamed(of_torch)}")
    if called.useful_flops is None:
        return RuleViolation(TORCH_WORK, f"no result comes from its kernels{_blamed(of_torch)}")
    feeding = [
        step
        for number, step in enumerate(called.steps)
        if isinstance(step, TorchStep) and number not in called.side_steps
    ]
    if _leaves_the_work(feeding, called.useful_flops, problem):
        return RuleViolation(TORCH_WORK, f"it leaves the work to torch{_blamed(feeding)}")
    for step in of_torch:
        if not step.stand_in:
            return RuleViolation(
                TORCH_WORK, f"{step.place}: torch's {step.name} {step.why_untimed}"
            )
    return None


def _leaves_the_work(of_torch: Sequence[TorchStep], kernels_flops: int, problem: Problem) -> bool:
    """Torch computes at least as much as the kernels do, or half of what the op needs.

    Where the kernels compute nothing, as in a transpose, moving elements is the work.
    """
    work = sum(step.flops + step.moved_elements * (not kernels_flops) for step in of_torch)
    needed = min(kernels_flops, problem.flops // 2 or kernels_flops)
    largest = max(prod(operand.shape) for operand in (*problem.inputs, *problem.outputs))
    return work >= max(needed, largest // 2, 1)  # sums over a few offsets are never the work


def _blamed(of_torch: Sequence[TorchStep]) -> str:
    if not of_torch:
        return ""
    most = max(of_torch, key=lambda step: (step.flops, step.moved_elements))
    return f"; {most.place} calls torch's {most.name}"
