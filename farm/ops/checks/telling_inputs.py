"""Edits random inputs, in place, so that a dropped or repeated piece of a long row shows.

Among a million random terms, one tile is smaller than the rounding of the result. There are two
remedies. A sum of signed terms is made exact and small, so that every term counts. A sum of
positive terms cannot cancel, so a few marked places are given much of its weight.
"""

from collections.abc import Sequence
from math import ceil, floor, log2, prod, sqrt
from typing import Any

import numpy as np
import torch

from farm.ops.checks.base import FLOAT32_STEP, Check
from farm.ops.checks.hard_rows import HUGE_SCALE, LARGE_SCALE
from farm.ops.checks.probe import Tolerance

FLOAT16_LARGEST = 65504.0
PEAK_HEIGHT = 10.0  # above every random value, and above the usual inputs' peaks
_PARTIAL_SUM_REACH = 16  # no partial sum, in any order, is this many times the typical one
_MOST_MARKED_ROWS = 4096  # enough to put a mark in every tile, and few enough to take no time


def cancel_sums(rows: torch.Tensor, spread: float) -> None:
    """For sums along the last axis. The last term, now a large one, cancels most of the rest."""
    _make_exact(rows, spread, factors=1)
    _cancel(rows, rows[..., :-1].float().sum(-1), spread)


def cancel_products(a: torch.Tensor, b: torch.Tensor, spread: float) -> None:
    """The same for `a @ b`. All its sums end in a large term, and its first column is small."""
    if not a.is_floating_point():  # integers are compared exactly, so it is enough not to be zero
        a[..., -1] |= 1
        b[..., -1, :] |= 1
        return
    # This row keeps all its digits, so that a kernel which narrows its inputs still fails.
    last = b[..., -1, :].float().nan_to_num(0, 0, 0)
    last = (spread + last.abs() % (spread / 2)).copysign(last)
    _make_exact(a, spread, factors=2)
    _make_exact(b.mT, spread, factors=2)
    b[..., -1, :] = last
    others = a[..., :-1].float() @ b[..., :-1, :1].float()
    _cancel(a, others[..., 0] / b[..., -1, :1], spread)


def cancelled_tolerance(check: Check, length: int, term_size: float) -> Tolerance:
    """For sums that `cancel_sums` or `cancel_products` made, where only the last term rounds."""
    (out,) = check.outputs
    epsilon, reach = check.epsilon(out.dtype), _PARTIAL_SUM_REACH * sqrt(length) * term_size
    # Rounding is not blamed for an error that a missing tile could give, which is a few terms
    # among many results, and may by chance be less among few.
    blameless = term_size * min(2, prod(out.shape) / 8)
    cancelled = min(reach, blameless / epsilon)
    return Tolerance(epsilon, check.step * reach + check.smallest(out.dtype), cancelled=cancelled)


def largest_scale_of_sums(check: Check, length: int) -> float:
    """The largest power of two by which such sums can be scaled, and still fit their dtype."""
    if check.dtype != "float16":
        return HUGE_SCALE if check.dtype == "bfloat16" else LARGE_SCALE
    fitting = FLOAT16_LARGEST / (_PARTIAL_SUM_REACH * sqrt(length))
    return min(LARGE_SCALE, 2.0 ** floor(log2(fitting)))


def _make_exact(rows: torch.Tensor, spread: float, factors: int) -> None:
    """Round to a grid on which float32 adds a row's terms without error, in any order."""
    finest_term = _PARTIAL_SUM_REACH * sqrt(rows.shape[-1]) * FLOAT32_STEP / 2
    step = 2.0 ** ceil(log2(spread * finest_term ** (1 / factors)))
    rows.copy_(rows.float().div_(step).round_().mul_(step))
    # An infinity hides every other term, so one row has none.
    rows[(0,) * (rows.ndim - 1)].nan_to_num_(0, 0, 0)


def _cancel(rows: torch.Tensor, others: torch.Tensor, spread: float) -> None:
    """Something is left over, or a kernel that writes zeros would pass."""
    left_over = rows[..., -1].float().nan_to_num(0, 0, 0).abs_().add_(spread)
    others.nan_to_num_(0, 0, 0)
    rows[..., -1] = left_over.copysign_(others).add_(others).neg_()


def marks_per_row(rtol: float) -> int:
    """As many as can share a third of a row's weight, with each well above the tolerance."""
    return int(min(64, 1 / (8 * rtol)))


def marked_places(shape: Sequence[int], per_row: int, row_share: float = 1.0) -> tuple[Any, ...]:
    """An index that selects rows by marks. Without its last entry, it selects the whole rows.

    Each row's first and last elements are marked. The places between are staggered from row to
    row, so that together they leave the smallest gaps. With one mark a row, the ends take turns
    as well, starting from the last.
    """
    *leading, length = shape
    count = min(ceil(row_share * prod(leading)), _MOST_MARKED_ROWS)
    rows = np.linspace(0, prod(leading) - 1, count).round().astype(int)[:, None]
    if per_row == 1:
        places = np.linspace(length - 1, 0, count)[:, None]
    else:
        between = max(0, min(per_row - 2, length // 16))
        places = np.linspace(0, length - 1, count * between + 2)[1:-1].reshape(between, count).T
        places = np.pad(places, [(0, 0), (1, 1)], constant_values=[(0, 0), (0, length - 1)])
    return *(np.unravel_index(rows, leading) if leading else ()), places.round().astype(int)


def mark_squares(rows: torch.Tensor, spread: float, rtol: float) -> None:
    """For sums of squares along the last axis, whose root must be right within `rtol`."""
    places = marked_places(rows.shape, marks_per_row(1.5 * rtol))
    size = spread * sqrt(rows.shape[-1] / (2 * places[-1].shape[-1]))
    size = min(size, torch.finfo(rows.dtype).max / 2)
    drawn = rows[places]
    rows[places] = drawn + size * (drawn.sgn() + (drawn == 0))
