"""Matrices to factor, and the properties that Q and R must have whatever their signs."""

from collections.abc import Sequence
from dataclasses import replace
from math import sqrt

import numpy as np

from farm.ops.case import Case
from farm.ops.outcome import Outcome


def matrices(case: Case, seed: int) -> np.ndarray:
    import torch

    from farm.ops.checks.telling_inputs import mark_squares

    generator, kind = np.random.default_rng(seed % 2**64), case.params["inputs"]
    *batch, m, n = case.shape

    def normal(*shape: int) -> np.ndarray:
        real = generator.standard_normal((*batch, *shape))
        is_complex = case.dtype.startswith("complex")
        return real + 1j * generator.standard_normal(real.shape) if is_complex else real

    a = normal(m, n)
    if kind == "special":
        a[generator.random(a.shape) < 0.5] = 0
    if a.size:
        mark_squares(torch.from_numpy(a).mT, spread=1.0, rtol=_usual_rtol(np.dtype(case.dtype), m))
    if kind == "large":
        a *= 100
    elif kind == "zero":
        a[...] = 0
    elif kind == "special":
        a[..., ::3] = 0
    elif kind == "rank_deficient":
        a = a[..., generator.integers(max(1, min(m, n) // 2), size=n)]
    elif kind == "scaled":
        # Far enough that squares overflow and vanish, but not the columns' norms.
        most = np.finfo(case.dtype).maxexp
        reach = min(0.75 * most, most - 3 - m.bit_length() / 2)
        a *= 2.0 ** generator.permutation(np.linspace(-reach, reach, n))
    return np.ascontiguousarray(a, case.dtype)


def judged(
    a: np.ndarray,
    outcome: Outcome,
    factors: Sequence[np.ndarray],
    rtol: float | None = None,
    atol: float | None = None,
) -> Outcome:
    """Each column's residual is held against that column, so large ones cannot hide small ones."""
    m, n = a.shape[-2:]
    if rtol is None:
        rtol = _usual_rtol(a.dtype, m)
    if atol is None:
        atol = min(m, n) * float(np.finfo(a.dtype).smallest_subnormal)
    a, q, r = (x.astype(np.promote_types(a.dtype, np.float64)) for x in (a, *factors))
    for name, factor in (("q", q), ("r", r)):
        if (wrong := ~np.isfinite(factor)).any():
            place = _worst(wrong)
            return replace(outcome, status="failed", reason=f"{name}{[*place]} is {factor[place]}")
    faults = []
    if (below := np.abs(np.tril(r, -1))).any():
        place = _worst(below)
        faults.append(f"R is not triangular: r{[*place]} is {r[place]:.7g}")
    with np.errstate(all="ignore"):
        skew = np.abs(q.conj().swapaxes(-1, -2) @ q - np.eye(q.shape[-1]))
        difference = np.abs(q @ r - a)
        residuals, norms = (np.hypot.reduce(x, axis=-2, initial=0) for x in (difference, abs(a)))
        relative = np.where(norms > atol, residuals / norms, 0)
        excess = np.where(residuals <= atol + rtol * norms, 0, residuals / (atol + rtol * norms))
    if not (skew <= rtol).all():
        place = _worst(skew)
        faults.append(
            f"Q is not orthogonal: (Q*Q - I){[*place]} is {skew[place]:.2g} (rtol {rtol:.2g})"
        )
    if excess.any():
        place = _worst(excess)
        faults.append(
            f"QR is not A: column {[*place]} has a residual of {residuals[place]:.2g} and a norm "
            f"of {norms[place]:.2g} (rtol {rtol:.2g}, atol {atol:.2g})"
        )
    return replace(
        outcome,
        status="failed" if faults else "passed",
        reason="; ".join(faults) or None,
        max_abs_err=float(difference.max(initial=0)),
        max_rel_err=float(max(relative.max(initial=0), skew.max(initial=0))),
    )


def _usual_rtol(dtype: np.dtype, rows: int) -> float:
    stored, worked = np.finfo(dtype), np.finfo(np.promote_types(dtype, np.float32))
    return 2 * float(stored.eps) + (8 + 4 * sqrt(rows)) * float(worked.eps)


def _worst(errors: np.ndarray) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
