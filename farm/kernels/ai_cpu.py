"""A kernel that runs on the AI CPU. It has no Program, only a count of operations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from farm.device_sim import Profile
from farm.kernels.kernel import Kernel, check_device_memory
from farm.kernels.simulation import SimulatedKernel, Simulation
from farm.ops.case import Case
from farm.ops.outcome import Outcome
from farm.ops.problem import Problem, ProblemData
from farm.ops.tile_forms import Tile

# Rough costs on one host core.
_TRIAL_S = 1e-3
_VALUES_S_PER_FLOP = 6e-10


def ai_cpu_time_us(flops: int, profile: Profile) -> float:
    return profile.ai_cpu_launch_us + flops / profile.ai_cpu_gflop_per_s / 1e3


@dataclass(frozen=True)
class AiCpuSimulation(Simulation):
    compute: Callable[..., None]

    def timed(self) -> Outcome:
        return self.known

    def results(self, data: ProblemData) -> Sequence[np.ndarray]:
        for output in data.outputs:
            output.fill(np.nan)  # or an earlier trial's results could pass
        self.compute(*data.inputs, *data.outputs)
        return data.outputs


class AiCpuKernel(SimulatedKernel):
    """`compute(*inputs, *outputs)` gets NumPy arrays.

    It has nothing to choose, so it runs once for each problem on which `like` would run.
    """

    takes_tile = takes_order = False

    def __init__(self, name: str, compute: Callable[..., None], like: Kernel) -> None:
        self.op, self.name, self.compute, self._like = like.op, name, compute, like
        self.tile_form, self.choices = like.tile_form, like.choices

    @property
    def swept_like(self) -> Kernel:
        return self._like

    def loop_axes(self, rank: int) -> str:
        return self._like.loop_axes(rank)

    def auto_tiles(self, case: Case, chip: Profile) -> list[Tile]:
        return [()]

    def cost_s(self, case: Case, verify: bool) -> float:
        return _TRIAL_S + verify * self.op.flops(case) * _VALUES_S_PER_FLOP

    def build(self, case: Case, chip: Profile, problem: Problem) -> AiCpuSimulation:
        self.target(case).check_kernel(self)
        check_device_memory(problem, chip)
        known = Outcome(
            status="unchecked",
            warnings=(
                f"the time comes from an assumed AI CPU rate, {chip.ai_cpu_gflop_per_s:g} GFLOP/s "
                f"after a launch of {chip.ai_cpu_launch_us:g} us, not from a schedule",
            ),
            runtime_us=ai_cpu_time_us(self.op.flops(case), chip),
            flops=problem.flops,
            min_bytes=problem.min_bytes,
            bound="ai_cpu",
            program_hash=self.name,  # every trial of a problem does the same
        )
        return AiCpuSimulation(known, self.compute)
