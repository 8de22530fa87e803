"""QR factorisation: its operands, work and tiles."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import product
from math import log2, prod
from typing import Any, NoReturn

import numpy as np

from farm.base.errors import InputError, unknown_word
from farm.device_sim import Profile, Program, RuleViolation, isa
from farm.device_sim.scalars import ceil_div
from farm.ops.base import Case, Judge, Op, Operand
from farm.ops.params import COMMON, Param, boolean, by_name, one_of
from farm.ops.qr_check import judged, matrices
from farm.ops.qr_householder import householder_qr
from farm.ops.qr_kernel import blocked_qr
from farm.ops.tile_forms import Tile, VectorTileForm

# The AI cores have none of these types, so the simulator does not know them.
_AI_CPU_DTYPES = {
    **dict.fromkeys(("float64", "fp64", "f64", "double"), "float64"),
    **dict.fromkeys(("complex64", "c64", "cfloat"), "complex64"),
    **dict.fromkeys(("complex128", "c128", "cdouble"), "complex128"),
}


class _Matrices(Operand):
    @property
    def size_bytes(self) -> int:
        return prod(self.shape) * np.dtype(self.dtype).itemsize


class QrTileForm(VectorTileForm):
    description = "for blocked: panel width, then an update's rows (i), columns (j): [16, 64, 64]"

    def axes(self, rank: int) -> tuple[str, ...]:
        return ("panel", "i", "j")

    def parse(self, value: Any) -> Tile:
        tile = super().parse(value)
        if len(tile) != 3:
            raise InputError(f"{list(tile)} is not a qr tile: give [panel, rows, columns]")
        return tile

    def from_sizes(self, sizes: Mapping[str, int]) -> Tile:
        return self.parse([sizes[axis] for axis in self.axes(0)])

    def sizes(self, tile: Tile) -> dict[str, int]:
        return dict(zip(self.axes(0), tile, strict=True))


class Qr(Op):
    name = "qr"
    summary = "q @ r = a, with q orthogonal and r upper triangular; a shape is batch axes, m, n"
    dtypes = ("float32", "float16", "float64", "complex64", "complex128")
    ranks = range(2, 9)
    smallest_size = 0
    tile_form = QrTileForm()
    max_auto_tiles = 24
    ai_cpu_kernels = ("aicpu",)
    params = by_name(
        *COMMON,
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

    def __init__(self) -> None:
        self.kernels = {"aicpu": householder_qr, "blocked": blocked_qr}

    def shape_axes(self, rank: int) -> tuple[str, ...]:
        return (*(f"batch{n if n > 1 else ''}" for n in range(1, rank - 1)), "m", "n")

    def loop_axes(self, rank: int) -> str:
        return "j"  # each panel needs the one before, which leaves no order to choose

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
        inner = _q_columns(case)
        return [
            _Matrices("q", (*batch, m, inner), case.dtype),
            _Matrices("r", (*batch, inner, n), case.dtype),
        ]

    def flops(self, case: Case) -> int:
        """Real operations of the unblocked method, for R and then for Q."""
        *batch, m, n = case.shape
        k = min(m, n)
        thirds = sum(12 * m * c * k - 6 * (m + c) * k**2 + 4 * k**3 for c in (n, _q_columns(case)))
        return prod(batch) * thirds * (4 if case.dtype.startswith("complex") else 1) // 3

    def verification_bytes(self, case: Case) -> int:
        """The judge widens A, Q and R, and forms Q*Q - I and QR - A."""
        operands = self.inputs(case) + self.outputs(case)
        a, q, r = (each.float64_bytes for each in operands)
        square = prod(case.shape[:-2]) * _q_columns(case) ** 2 * 8
        parts = 2 if case.dtype.startswith("complex") else 1
        return self.minimum_bytes(case) + parts * (4 * a + q + 2 * r + 2 * square)

    def build(self, case: Case, profile: Profile, kernel: str | None = None) -> Program:
        if case.dtype != "float32":
            raise RuleViolation(
                "kernel_dtype", f"the blocked kernel takes float32 only; {case.dtype} needs aicpu"
            )
        return super().build(case, profile, kernel or "blocked")

    def tile_count(self, case: Case) -> int:
        *batch, m, n = case.shape
        panel, rows, columns = case.tile
        k, strips = min(m, n), ceil_div(n, columns) + ceil_div(_q_columns(case), columns)
        updates = ceil_div(k, panel) * strips * (2 + ceil_div(m, rows))
        copies = ceil_div(m, 32) * ceil_div(n + _q_columns(case), 128)
        return int(prod(batch) * (updates + copies + k * (8 + m * min(panel, k) // 8192)))

    def own_problem(self, case: Case, seed: int) -> tuple[list[np.ndarray], Judge]:
        a = matrices(case, seed)
        return [a], partial(judged, a)

    def reference(self, *_: Any) -> NoReturn:
        raise NotImplementedError("signs may differ, so qr is judged by its properties")

    def tolerance(self, *_: Any) -> NoReturn:
        self.reference()

    def repairs(self, case: Case) -> Iterator[Tile]:
        """For each panel width, ever smaller update tiles."""
        if case.dtype != "float32":
            return
        unit = isa.FRACTAL_ROWS
        panel, *update = _clipped(case, case.tile)
        while panel:
            rows, columns = (max(unit, size // unit * unit) for size in update)
            yield panel, rows, columns
            while max(rows, columns) > unit:
                if rows > columns:
                    rows = max(unit, rows // 2 // unit * unit)
                else:
                    columns = max(unit, columns // 2 // unit * unit)
                yield panel, rows, columns
            panel //= 2

    def candidate_tiles(self, case: Case, profile: Profile) -> Iterator[Tile]:
        """The widest panels that suit UB, with strips narrow enough to occupy the cube cores."""
        *batch, m, n = case.shape
        fitting = [1 << power for power in range(7) if 4 * m << power < profile.ub_bytes]
        tiles = product(fitting[-4:] or [1], (32, 64, 128, 256), (16, 32, 64, 128))
        strip = min(128, max(16, prod(batch) * n / profile.cube_cores))

        def cost(tile: Tile) -> tuple[float, Tile]:
            return sum(abs(log2(a / b)) for a, b in zip(tile, (16, 128, strip), strict=True)), tile

        return iter(sorted({_clipped(case, tile) for tile in tiles}, key=cost))


def _q_columns(case: Case) -> int:
    return min(case.shape[-2:]) if case.params["some"] else case.shape[-2]


def _clipped(case: Case, tile: Tile) -> Tile:
    m, n = case.shape[-2:]
    wholes = (min(m, n), m, max(n, _q_columns(case)))
    return tuple(max(1, min(size, whole)) for size, whole in zip(tile, wholes, strict=True))


QR = Qr()
