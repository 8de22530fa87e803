"""Holds a kernel's outputs against their float64 reference, element by element."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from farm.device_sim.dtypes import DTYPES
from farm.device_sim.values.compare import compare
from farm.ops.case import Operand, Tolerance
from farm.ops.outcome import Outcome


def compared(
    operands: Sequence[Operand],
    references: Sequence[np.ndarray],
    tolerance: Tolerance,
    outcome: Outcome,
    outputs: Sequence[np.ndarray],
    given_rtol: float | None = None,
    given_atol: float | None = None,
) -> Outcome:
    """With its first three arguments filled in, this is a problem's judge."""
    differences, faults = [], []
    for operand, got, expected in zip(operands, outputs, references, strict=True):
        usual = tolerance if DTYPES[operand.dtype].is_float else Tolerance(0, 0)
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
