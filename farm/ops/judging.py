"""Gives a trial its verdict and its errors, from a kernel's outputs and what a probe expects."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from farm.device_sim.values.compare import Difference, compare
from farm.ops.case import Operand
from farm.ops.checks.base import stored
from farm.ops.checks.probe import Expected, Probe
from farm.ops.half_steps import half_steps_advice
from farm.ops.outcome import Outcome


def judged(
    operands: Sequence[Operand],
    probe: Probe,
    outcome: Outcome,
    outputs: Sequence[np.ndarray],
    rtol: float | None = None,
    atol: float | None = None,
) -> Outcome:
    """With its first two arguments filled in, this is a problem's judge."""
    differences, faults = [], []
    for operand, expected, array in zip(operands, probe.expected, outputs, strict=True):
        got = torch.from_numpy(array).view(getattr(torch, operand.dtype))
        got = expected.settled(got.T if operand.column_major else got)
        differences.append(difference := _quick_look(operand, expected, got, rtol, atol))
        if difference.wrong and (fault := expected.fault(got, rtol, atol)):
            faults += [fault, _advice(operand, expected, array, rtol, atol)]
    if probe.is_hard and not faults:
        return replace(outcome, status="passed")  # its errors stay those of the usual inputs
    return replace(
        outcome,
        status="failed" if faults else "passed",
        reason="; ".join(filter(None, faults)) or None,
        max_abs_err=max(difference.max_abs_err for difference in differences),
        max_rel_err=max(difference.max_rel_err for difference in differences),
    )


def _quick_look(
    operand: Operand, expected: Expected, got: torch.Tensor, rtol: float | None, atol: float | None
) -> Difference:
    """One compiled pass finds the errors, and clears an output that meets the least tolerance."""
    allowed = expected.allowed(rtol, atol)
    least_rtol = min(
        float(torch.as_tensor(each.rtol, dtype=torch.float64).min()) for each in allowed
    )
    least_atol = min(
        float(torch.as_tensor(each.atol, dtype=torch.float64).min()) for each in allowed
    )
    as_bytes = stored(operand, got).view(-1).view(torch.uint8).numpy()
    right = stored(operand, expected.values).numpy()
    return compare(as_bytes, operand.dtype, right, least_rtol, least_atol)


def _advice(
    operand: Operand, expected: Expected, got: np.ndarray, rtol: float | None, atol: float | None
) -> str | None:
    ours, used = expected.tolerances[0], expected.allowed(rtol, atol)[0]
    # A stricter tolerance than the usual one may fail a kernel that works in float32.
    if expected.usual or used.rtol < ours.rtol or used.atol < ours.atol:
        return None
    return half_steps_advice(operand, got, stored(operand, expected.values).numpy(), ours)
