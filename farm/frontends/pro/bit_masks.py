"""Comparisons of tiles, and `select`. A mask holds a bit for each element, the lowest bit first."""

from collections.abc import Callable
from numbers import Real
from typing import Any

from farm.device_sim import Builder, View
from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.device_sim.routines import Routine
from farm.device_sim.scalars import ceil_div
from farm.frontends.pro.tiles import Tile, expect_rows
from farm.frontends.pro.trace import SCRATCH_BYTES, current
from farm.frontends.pro.vocabulary import number_for
from farm.frontends.tracing.faults import fault

_BITS = 8


class _Work:
    """One instruction over the valid part of `like`, with scratch for a flag for each element."""

    def __init__(self, mask: Tile, like: Tile) -> None:
        expect_rows(mask, like)
        if mask.storage.dtype != "uint8":
            raise fault(f"a mask is a DT_UINT8 tile, not {mask}")
        self._core, self._like, self.routine = current("vector"), like, Routine()
        rows, self._columns = like.valid_shape
        packed, scratch = (rows, ceil_div(self._columns, _BITS)), self._core.trace.scratch
        self.bits = mask.part((0, 0), packed)
        self.flags = scratch("float32", (rows, packed[1] * _BITS))
        self.sums = scratch("float32", packed, SCRATCH_BYTES // 2)

    def operand(self, given: Any) -> View | float:
        if isinstance(given, Real):
            return number_for(self._like.storage.dtype, given)
        expect_rows(given)
        if given.dtype is not self._like.dtype:
            raise fault(f"{given} and {self._like} must have one dtype: convert with pl.cast")
        return given.part((0, 0), self._like.valid_shape)  # type: ignore[no-any-return]

    def valid_flags(self) -> View:
        return self.flags.window((0, 0), self._like.valid_shape)

    def exact_flags(self) -> View:
        """Flags of the tile's own dtype, since float flags would make large integers round."""
        like = self._like
        return self._core.trace.scratch(
            like.storage.dtype, like.valid_shape, SCRATCH_BYTES * 3 // 4
        )

    def flags_of_bit(self, bit: int) -> View:
        return self.flags.restride(self.sums.shape, (self.flags.strides[0], _BITS), bit)

    def emit(self, to: View, strict: View, *others: View | float) -> None:
        """The `others` may hold unwritten elements, as `select` is how those are left out."""
        core, (rows, columns) = self._core, self._like.valid_shape
        for view in others:
            if isinstance(view, View):
                core.emit("vec", Builder.stand_in, "vec", None, view, None, 0, True)
        row_bytes = columns * ELEMENT_TYPES[self._like.storage.dtype].size_bytes
        profile = core.trace.call.profile
        cycles = rows * ceil_div(row_bytes, profile.repeat_bytes) * profile.vector_repeat_cycles
        core.trace.flops += rows * columns
        core.emit("vec", Builder.stand_in, "vec", to, strict, self.routine, round(cycles))


def _comparison(function: str, swapped: bool = False) -> Callable[..., None]:
    def operation(mask: Tile, a: Tile, b: Tile | float) -> None:
        work = _Work(mask, a)
        do, operands = work.routine.vector, [work.operand(a), work.operand(b)]
        do("copy", work.flags, 0.0)
        do(function, work.exact_flags(), *operands[:: -1 if swapped else 1])
        do("copy", work.valid_flags(), work.exact_flags())
        do("copy", work.sums, 0.0)
        for bit in reversed(range(_BITS)):
            do("add", work.sums, work.sums, work.sums)
            do("add", work.sums, work.sums, work.flags_of_bit(bit))
        do("copy", work.bits, work.sums)
        work.emit(work.bits, a.view(a.valid_shape), operands[1])

    return operation


def select(out: Tile, mask: Tile, a: Tile, b: Tile | float, tmp: Tile | None = None) -> None:
    work = _Work(mask, out)
    do, choices = work.routine.vector, [work.operand(a), work.operand(b)]
    do("copy", work.sums, work.bits)
    for bit in range(_BITS):
        do("mod", work.flags_of_bit(bit), work.sums, 2.0)
        do("sub", work.sums, work.sums, work.flags_of_bit(bit))
        do("mul", work.sums, work.sums, 0.5)
    do("copy", work.exact_flags(), work.valid_flags())
    do("select", out.view(out.valid_shape), work.exact_flags(), *choices)
    work.emit(out.view(out.valid_shape), work.bits, *choices)


eq, ne, lt, le = map(_comparison, ("eq", "ne", "lt", "le"))
gt, ge = _comparison("lt", swapped=True), _comparison("le", swapped=True)
