"""How fast an op's built-in kernel is on a simulated chip, with no tuning by the user."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from farm.base.errors import FarmError
from farm.device_sim import Profile, RuleViolation, limits
from farm.kernels import kernels_of
from farm.kernels.kernel import Kernel
from farm.kernels.launches import Launches
from farm.kernels.simulation import ProgramSimulation
from farm.ops.base import Op
from farm.ops.case import Case
from farm.ops.tile_forms import Tile
from farm.source_kernels import kernel_for

_OF_A_LANGUAGE = ("dispatch", "target")


def automatic_times_us(kernel: Kernel, case: Case, chip: Profile) -> dict[Tile, float]:
    """The time of each legal automatic tile, for as many as one trial's instructions pay for.

    A kernel that is untiled, at least by default, has one time, under the empty tile.
    """
    times_us, instructions = {}, 0
    for tile in kernel.auto_tiles(case, chip):  # the likeliest come first
        try:
            simulation = kernel.build_alone(replace(case, tile=tile), chip)
        except RuleViolation:
            continue
        longest = simulation.longest if isinstance(simulation, Launches) else simulation
        if not isinstance(longest, ProgramSimulation):
            return {(): simulation.timed().runtime_us or 0.0}
        instructions += longest.program.estimated_instructions
        if instructions > limits.MAX_INSTRUCTIONS:
            break
        times_us[tile] = simulation.timed().runtime_us or 0.0
    return times_us


def yardstick_params(op: Op, case: Case) -> dict[str, Any]:
    """The problem's params, less those that a kernel's language sets: a batch has one yardstick."""
    return {name: case.params[name] for name in op.problem_params if name not in _OF_A_LANGUAGE}


def built_in_us(op: Op, case: Case, chip: Profile) -> float | None:
    """The default kernel's best automatic time for the problem of a user's case, if it has one."""
    if not (kernel := next(iter(kernels_of(op).values()), None)):
        return None
    with suppress(FarmError):
        problem = kernel.case(case.shape, case.dtype, **yardstick_params(op, case))
        return min(
            automatic_times_us(kernel_for(kernel, problem), problem, chip).values(), default=None
        )
    return None
