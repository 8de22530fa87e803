"""Tells a kernel that merely rounds its steps to half precision from one that is wrong.

Advice to loosen a tolerance would hide a real fault, so in doubt there is none.
"""

from math import sqrt

import numpy as np

from farm.device_sim.dtypes import DTYPES
from farm.device_sim.values.compare import compare
from farm.ops.case import Operand
from farm.ops.checks.probe import Tolerance

_HALVES = ("bfloat16", "float16")
_ROUNDINGS = (2, 4, 8)  # the rtols that are offered, in steps of the dtype
_SAMPLE_SIZE = 1 << 15
_LEAST_MISROUNDED_SHARE = 0.2  # even one extra rounding moves about a quarter of the results


def as_numbers(stored: np.ndarray, dtype: str) -> np.ndarray:
    """NumPy has no bfloat16, which is the upper half of a float32."""
    return (stored.astype(np.uint32) << 16).view(np.float32) if dtype == "bfloat16" else stored


def half_steps_advice(
    operand: Operand, got: np.ndarray, expected: np.ndarray, usual: Tolerance
) -> str | None:
    """Advice for a failed output, if its errors are as small and as scattered as rounding's."""
    dtype = operand.dtype
    if usual.allows_half_steps:
        return None
    places = np.linspace(0, got.size - 1, min(got.size, _SAMPLE_SIZE)).astype(int)
    cancelled = np.broadcast_to(usual.cancelled, operand.shape)
    cancelled = cancelled.T if operand.column_major else cancelled
    with np.errstate(all="ignore"):
        sample = as_numbers(got.flat[places], dtype).astype(np.float32)
        half = dtype if dtype in _HALVES and usual.rtol else _narrowed_to(sample, dtype)
        if half is None:
            return None
        epsilon, least_atol = DTYPES[half].epsilon, max(usual.atol, DTYPES[half].smallest)
        rtols = [_rounded_up(usual.rtol + count * epsilon) for count in _ROUNDINGS]
        right = expected.flat[places]
        explained = least_atol + rtols[-1] * np.abs(right) + epsilon * cancelled.flat[places]
        if (np.abs(sample - right) > explained).any():
            return None
        if not _is_scattered(sample, right, half, was_narrowed=half != dtype):
            return None

    def passes(rtol: float, atol: float) -> bool:
        return not compare(got, dtype, expected, rtol, atol).wrong

    most = epsilon * float(np.max(usual.cancelled))
    atols = [_rounded_up(least_atol + most / part) for part in (16, 4, 1)]
    atol = next((atol for atol in (usual.atol, *atols) if passes(rtols[-1], atol)), None)
    if atol is None:
        return None
    rtol = next(rtol for rtol in rtols if passes(rtol, atol))
    setting = f"`rtol: {rtol:g}`" + f" and `atol: {atol:.1e}`" * (atol != usual.atol)
    if half != dtype:
        return f"the results went through {half}: keep them in {dtype}, or set {setting}"
    return (
        f"this error is what half-precision steps give: cast to float32 between loading and "
        f"storing, or set {setting}"
    )


def _narrowed_to(sample: np.ndarray, dtype: str) -> str | None:
    """The half dtype that holds all these float32 results, if they are too many for chance."""
    if dtype != "float32" or len(np.unique(sample)) < 8:
        return None
    if not (sample.view(np.uint32) & 0xFFFF).any():
        return "bfloat16"
    fits = np.array_equal(sample.astype(np.float16), sample, equal_nan=True)
    return "float16" if fits else None


def _is_scattered(got: np.ndarray, expected: np.ndarray, half: str, was_narrowed: bool) -> bool:
    """Extra roundings move many results, some up and some down. A wrong divisor or formula moves
    results of similar size the same way, and a small fault in float32 moves few."""
    # Equal inputs repeat one error, which is no further evidence. This also sorts the results.
    expected, firsts = np.unique(expected, return_index=True)
    got, dtype = got[firsts], DTYPES[half]
    spacing = np.maximum(dtype.smallest, dtype.epsilon * np.exp2(np.floor(np.log2(abs(expected)))))
    steps = (np.abs(got) - np.abs(expected)) / spacing
    # Underflow can only make a result too small, and an exact result says nothing.
    steps = steps[np.isfinite(steps) & (got != 0) & (np.abs(steps) > 1 / 64)]
    signs = np.sign(steps if was_narrowed else steps[np.abs(steps) > 0.5])
    if len(signs) < max(4, _LEAST_MISROUNDED_SHARE * len(steps)):
        return False
    groups = np.array_split(signs, min(16, 1 + len(signs) // 32))
    leaning = sum(abs(float(group.sum())) for group in groups)
    return leaning < len(signs) / 3 + sqrt(len(signs) * len(groups))  # the root is for chance


def _rounded_up(number: float) -> float:
    """To the two digits that are printed."""
    return float(f"{number * 1.05:.1e}")
