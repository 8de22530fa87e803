"""The properties that Q and R must have, whatever their signs."""

from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

import numpy as np


class QrVerdict(NamedTuple):
    fault: str | None
    max_abs_err: float | None = None
    max_rel_err: float | None = None


def qr_verdict(
    a: np.ndarray, factors: Sequence[np.ndarray], rtol: float | None, atol: float | None
) -> QrVerdict:
    """Each column's residual is held against that column, so large ones cannot hide small ones."""
    m, n = a.shape[-2:]
    if rtol is None:
        rtol = usual_qr_rtol(a.dtype, m)
    if atol is None:
        atol = min(m, n) * float(np.finfo(a.dtype).smallest_subnormal)
    a, q, r = (x.astype(np.promote_types(a.dtype, np.float64)) for x in (a, *factors))
    for name, factor in (("q", q), ("r", r)):
        if (wrong := ~np.isfinite(factor)).any():
            place = _largest_at(wrong)
            return QrVerdict(f"{name}{[*place]} is {factor[place]}")
    faults = []
    if (below := np.abs(np.tril(r, -1))).any():
        place = _largest_at(below)
        faults.append(f"R is not triangular: r{[*place]} is {r[place]:.7g}")
    with np.errstate(all="ignore"):
        skew = np.abs(q.conj().swapaxes(-1, -2) @ q - np.eye(q.shape[-1]))
        difference = np.abs(q @ r - a)
        residuals, norms = (np.hypot.reduce(x, axis=-2, initial=0) for x in (difference, abs(a)))
        relative = np.where(norms > atol, residuals / norms, 0)
        excess = np.where(residuals <= atol + rtol * norms, 0, residuals / (atol + rtol * norms))
    if not (skew <= rtol).all():
        place = _largest_at(skew)
        faults.append(
            f"Q is not orthogonal: (Q*Q - I){[*place]} is {skew[place]:.2g} (rtol {rtol:.2g})"
        )
    if excess.any():
        place = _largest_at(excess)
        faults.append(
            f"QR is not A: column {[*place]} has a residual of {residuals[place]:.2g} and a norm "
            f"of {norms[place]:.2g} (rtol {rtol:.2g}, atol {atol:.2g})"
        )
    return QrVerdict(
        fault="; ".join(faults) or None,
        max_abs_err=float(difference.max(initial=0)),
        max_rel_err=float(max(relative.max(initial=0), skew.max(initial=0))),
    )


def usual_qr_rtol(dtype: np.dtype, rows: int) -> float:
    stored, worked = np.finfo(dtype), np.finfo(np.promote_types(dtype, np.float32))
    return 2 * float(stored.eps) + (8 + 4 * sqrt(rows)) * float(worked.eps)


def _largest_at(errors: np.ndarray) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
