"""QR factorisation: its operands and its work."""

from functools import partial
from math import prod

import numpy as np

from farm.base.errors import InputError, unknown_word
from farm.ops.base import Op
from farm.ops.case import Case, Operand
from farm.ops.params import COMMON_GIVENS, Param, boolean, by_name, one_of
from farm.ops.problem import Judge
from farm.ops.qr.judging import judged, matrices

# The AI cores have none of these types, so the simulator does not know them.
_AI_CPU_DTYPES = {
    **dict.fromkeys(("float64", "fp64", "f64", "double"), "float64"),
    **dict.fromkeys(("complex64", "c64", "cfloat"), "complex64"),
    **dict.fromkeys(("complex128", "c128", "cdouble"), "complex128"),
}


def q_columns(case: Case) -> int:
    return min(case.shape[-2:]) if case.params["some"] else case.shape[-2]


class _Matrices(Operand):
    @property
    def size_bytes(self) -> int:
        return prod(self.shape) * np.dtype(self.dtype).itemsize


class Qr(Op):
    name = "qr"
    summary = "q @ r = a, with q orthogonal and r upper triangular; a shape is batch axes, m, n"
    dtypes = ("float32", "float16", "float64", "complex64", "complex128")
    ranks = range(2, 9)
    smallest_size = 0
    check_name = None
    hard_inputs = ("special", "large")
    problem_params = by_name(
        *COMMON_GIVENS,
        Param(
            "inputs",
            "normal",
            one_of("normal", "large", "special", "zero", "rank_deficient", "scaled"),
            "normal, large, special (sparse, with zero columns), zero, rank_deficient, "
            "or scaled (columns of very different sizes)",
            of_problem=True,
        ),
        Param("some", True, boolean, "q has min(m, n) columns; if false, m", of_problem=True),
    )

    def shape_axes(self, rank: int) -> tuple[str, ...]:
        return (*(f"batch{n if n > 1 else ''}" for n in range(1, rank - 1)), "m", "n")

    def dtype_named(self, spelling: str) -> str:
        word = spelling.strip().lower().rpartition(".")[2].removeprefix("dt_")
        try:
            return _AI_CPU_DTYPES.get(word) or super().dtype_named(spelling)
        except InputError:
            raise InputError(unknown_word("dtype of qr", spelling, self.dtypes)) from None

    def inputs(self, case: Case) -> list[Operand]:
        return [_Matrices("a", case.shape, case.dtype)]

    def outputs(self, case: Case) -> list[Operand]:
        *batch, m, n = case.shape
        inner = q_columns(case)
        return [
            _Matrices("q", (*batch, m, inner), case.dtype),
            _Matrices("r", (*batch, inner, n), case.dtype),
        ]

    def flops(self, case: Case) -> int:
        """Real operations of the unblocked method, for R and then for Q."""
        *batch, m, n = case.shape
        k = min(m, n)
        thirds = sum(12 * m * c * k - 6 * (m + c) * k**2 + 4 * k**3 for c in (n, q_columns(case)))
        return prod(batch) * thirds * (4 if case.dtype.startswith("complex") else 1) // 3

    def verification_bytes(self, case: Case) -> int:
        """The judge widens A, Q and R, and forms Q*Q - I and QR - A."""
        operands = self.inputs(case) + self.outputs(case)
        a, q, r = (each.float64_bytes for each in operands)
        square = prod(case.shape[:-2]) * q_columns(case) ** 2 * 8
        parts = 2 if case.dtype.startswith("complex") else 1
        return self.minimum_bytes(case) + parts * (4 * a + q + 2 * r + 2 * square)

    def own_problem(self, case: Case, seed: int) -> tuple[list[np.ndarray], Judge]:
        """Signs may differ between right answers, so Q and R are judged by their properties."""
        a = matrices(case, seed)
        return [a], partial(judged, a)


QR = Qr()
OPS = (QR,)
