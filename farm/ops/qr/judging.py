"""Matrices to factor, and the outcome of a trial that factors them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from farm.ops.case import Case
from farm.ops.checks.qr import qr_verdict, usual_qr_rtol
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
        mark_squares(
            torch.from_numpy(a).mT, spread=1.0, rtol=usual_qr_rtol(np.dtype(case.dtype), m)
        )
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
    fault, abs_err, rel_err = qr_verdict(a, factors, rtol, atol)
    errors: dict[str, Any] = {"max_abs_err": abs_err, "max_rel_err": rel_err}
    return replace(outcome, status="failed" if fault else "passed", reason=fault, **errors)
