"""Holds a kernel's outputs against their float64 reference, element by element."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from farm.device_sim.dtypes import DTYPES
from farm.device_sim.values.compare import compare
from farm.ops.case import Operand, Ties, Tolerance
from farm.ops.half_steps import as_numbers, half_steps_advice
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
        if tolerance.ties and not DTYPES[operand.dtype].is_float:
            got = _with_ties_settled(got, expected, tolerance.ties)
        difference = compare(got, operand.dtype, expected, rtol, atol)
        differences.append(difference)
        if difference.wrong:
            index = np.unravel_index(difference.first_wrong, got.shape)
            place = [int(i) for i in (index[::-1] if operand.column_major else index)]
            element = as_numbers(got.flat[[difference.first_wrong]], operand.dtype).item()
            faults.append(
                f"{difference.wrong} of {got.size} values are wrong: {operand.name}{place} is "
                f"{_contrasted(element, float(expected[index]))} (rtol {rtol:.2g}, atol {atol:.2g})"
            )
            # A stricter tolerance than the usual one may fail a kernel that works in float32.
            is_strict = rtol < usual.rtol or atol < usual.atol
            if not is_strict and (advice := half_steps_advice(operand, got, expected, usual)):
                faults.append(advice)
    return replace(
        outcome,
        status="failed" if faults else "passed",
        reason="; ".join(faults) or None,
        max_abs_err=max(difference.max_abs_err for difference in differences),
        max_rel_err=max(difference.max_rel_err for difference in differences),
    )


def _with_ties_settled(got: np.ndarray, expected: np.ndarray, ties: Ties) -> np.ndarray:
    """A copy in which either right answer at a tie has become the reference's."""
    above_lower = got.flat[ties.places] - ties.lower
    right = ties.places[(above_lower == 0) | (above_lower == 1)]
    settled = got.copy()
    settled.flat[right] = expected.flat[right]
    return settled


def _contrasted(got: float, expected: float) -> str:
    """Integers in full, and other numbers with as many digits as it takes to differ."""
    if isinstance(got, int) and expected.is_integer():
        return f"{got}, not {int(expected)}"
    digits = next((n for n in range(7, 17) if f"{got:.{n}g}" != f"{expected:.{n}g}"), 17)
    return f"{got:.{digits}g}, not {expected:.{digits}g}"
