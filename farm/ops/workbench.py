"""Runs trials on the simulator: build, time, compute, check."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from farm.device_sim import KernelFault, Profile, Program, load_profile
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.limits import HostMemoryError
from farm.device_sim.timing import time_program
from farm.device_sim.values import run_program
from farm.device_sim.values.compare import compare
from farm.ops import OPS
from farm.ops.ai_cpu import ai_cpu_outcome
from farm.ops.base import Case, Op, Operand, Tolerance
from farm.ops.outcome import Outcome
from farm.ops.simulate import build_or_refuse

if TYPE_CHECKING:
    from farm.ops.problem_data import ProblemData


class Workbench:
    """One simulated device. It keeps the inputs and reference of the last problem it checked."""

    def __init__(self) -> None:
        self._problem: object = None
        self._data: ProblemData | None = None

    def warm_up(self, verify: bool) -> None:
        """Load or compile the engines, so that no trial pays for it."""
        op = OPS["add"]
        self.run(op, "tiled", op.case([8], tile=[8]), load_profile("ascend910b3"), verify=verify)

    def run(
        self,
        op: Op,
        kernel: str,
        case: Case,
        profile: Profile,
        *,
        verify: bool,
        seed: int = 0,
        rtol: float | None = None,
        atol: float | None = None,
    ) -> Outcome:
        if kernel in op.ai_cpu_kernels:
            outcome = ai_cpu_outcome(op, kernel, case, profile)
            if not verify or outcome.status == "invalid":
                return outcome
            data = self._load(op, case, seed)
            for output in data.outputs:
                output.fill(np.nan)  # or an earlier trial's results could pass
            op.kernels[kernel](*data.inputs, *data.outputs)
            return compared(outcome, op.outputs(case), data.outputs, data, rtol, atol)
        program = build_or_refuse(op, kernel, case, profile)
        if isinstance(program, Outcome):
            return program
        outcome = Outcome(
            status="unchecked",
            warnings=program.warnings,
            flops=op.flops(case),
            min_bytes=op.minimum_bytes(case),
            program_hash=program.digest,
        )
        try:
            outcome = timed(outcome, program, profile, warm=case.params["cache"] == "warm")
            if verify:
                data = self._load(op, case, seed)
                results = run_program(program, data.inputs, data.outputs)
                outcome = compared(outcome, op.outputs(case), results, data, rtol, atol)
        except KernelFault as fault:
            return replace(outcome, status="failed", reason=str(fault))
        except HostMemoryError as error:  # not `invalid`, which `verify: none` would reuse
            return Outcome(status="error", reason=str(error))
        return outcome

    def _load(self, op: Op, case: Case, seed: int) -> ProblemData:
        from farm.ops.problem_data import ProblemData  # timing alone needs no torch

        given = {name: v for name, v in case.params.items() if op.params[name].of_problem}
        problem = (op, case.shape, case.dtype, given, seed)
        if self._data is None or problem != self._problem:
            self._data = None  # free the old arrays first
            self._data, self._problem = ProblemData.make(op, case, seed), problem
        return self._data


def timed(outcome: Outcome, program: Program, profile: Profile, warm: bool = False) -> Outcome:
    timing = time_program(program, profile, warm=warm)
    return replace(
        outcome,
        runtime_us=timing.runtime_us,
        cycles=round(timing.cycles),
        bytes=timing.loaded_bytes + timing.stored_bytes,
        hbm_bytes=timing.hbm_bytes,
        bound=timing.bound(),
        l2_hit_ratio=timing.l2_hit_ratio,
        pipe_ratios={f"{pipe}_ratio": ratio for pipe, ratio in timing.pipe_ratios().items()},
    )


def compared(
    outcome: Outcome,
    operands: Sequence[Operand],
    outputs: Sequence[np.ndarray],
    data: ProblemData,
    given_rtol: float | None,
    given_atol: float | None,
) -> Outcome:
    if data.judge:
        return data.judge(outcome, outputs, given_rtol, given_atol)
    differences, faults = [], []
    for operand, got, expected in zip(operands, outputs, data.expected, strict=True):
        usual = data.tolerance if DTYPES[operand.dtype].is_float else Tolerance(0, 0)
        rtol = usual.rtol if given_rtol is None else given_rtol
        atol = usual.atol if given_atol is None else given_atol
        difference = compare(got, operand.dtype, expected, rtol, atol)
        differences.append(difference)
        if difference.wrong:
            index = np.unravel_index(difference.first_wrong, got.shape)
            element = got[index]
            if operand.dtype == "bfloat16":
                element = (np.uint32(element) << np.uint32(16)).view(np.float32)
            place = [int(i) for i in (index[::-1] if operand.column_major else index)]
            faults.append(
                f"{difference.wrong} of {got.size} values are wrong: {operand.name}{place} is "
                f"{element:.7g}, not {expected[index]:.7g} (rtol {rtol:.2g}, atol {atol:.2g})"
            )
    return replace(
        outcome,
        status="failed" if faults else "passed",
        reason="; ".join(faults) or None,
        max_abs_err=max(difference.max_abs_err for difference in differences),
        max_rel_err=max(difference.max_rel_err for difference in differences),
    )
