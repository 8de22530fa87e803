"""Householder QR as the AI CPU runs it: a column at a time, with LAPACK's choice of signs."""

from math import prod

import numpy as np


def householder_qr(a: np.ndarray, q: np.ndarray, r: np.ndarray) -> None:
    """Factor each matrix of `a` into `q` and `r`, whose shapes say how much of Q is wanted."""
    *batch, m, n = a.shape
    work = a.astype(np.promote_types(a.dtype, np.float32)).reshape(prod(batch), m, n)
    basis = np.zeros((len(work), m, q.shape[-1]), work.dtype)
    basis[:] = np.eye(m, q.shape[-1], dtype=work.dtype)
    with np.errstate(all="ignore"):  # as on a device, NaN and overflow pass into the result
        reflectors = []
        for j in range(min(m, n)):
            v, tau, work[:, j, j] = _reflector(work[:, j:, j])
            _reflect(work[:, j:, j + 1 :], v, tau.conj())
            reflectors.append((j, v, tau))
        for j, v, tau in reversed(reflectors):
            _reflect(basis[:, j:, j:], v, tau)
        q[...] = basis.reshape(q.shape)
        r[...] = np.triu(work[:, : r.shape[-2]]).reshape(r.shape)


def _reflector(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each column x: v, tau and a real beta, with (I - tau v v*)* x = beta e1 and v[0] = 1."""
    v = columns.copy()
    reflected = v[:, 1:].any(axis=1) | (v[:, 0].imag != 0)
    # Squares of the entries themselves could overflow or vanish.
    parts = v.view(v.real.dtype)
    scale = np.where(reflected, np.abs(parts).max(axis=1), 1)
    parts /= scale[:, None]
    alpha = v[:, 0]
    beta = -np.copysign(np.sqrt(np.square(parts).sum(axis=1)), alpha.real)
    tau = np.where(reflected, (beta - alpha) / beta, 0)
    v /= np.where(reflected, alpha - beta, 1)[:, None]
    v[:, 0] = 1
    return v, tau, np.where(reflected, beta * scale, columns[:, 0])


def _reflect(matrices: np.ndarray, v: np.ndarray, tau: np.ndarray) -> None:
    matrices -= (tau[:, None] * v)[:, :, None] * (v.conj()[:, None, :] @ matrices)
