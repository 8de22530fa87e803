"""Products of two tiles that are already in L1."""

from collections.abc import Iterator

from farm.device_sim import Builder, TileSpec, View, isa, minimum
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.scalars import Int, round_up
from farm.ops.case import Case


class TileProducts:
    """One cube core's L0 tiles, which are as large as leave room for two of each."""

    def __init__(self, builder: Builder, case: Case, rows: int, longest: int) -> None:
        """`longest` is the greatest of the products' inner sizes and widths."""
        self._builder, dtype, slots = builder, case.dtype, case.params["buffers"]
        profile, unit = builder.profile, isa.FRACTAL_ROWS
        height, longest = round_up(rows, unit), round_up(longest, unit)
        fitting = profile.l0c_bytes // (8 * height)
        step = 2 * unit if fitting >= 2 * unit else unit  # rows of sums then fill whole sectors
        width = min(longest, 16 * unit, max(unit, fitting // step * step))
        room = min(profile.l0a_bytes // height, profile.l0b_bytes // width)
        room //= DTYPES[dtype].size_bytes * max(2, 2 if slots == "auto" else slots)
        self._width, self._depth = width, min(longest, max(unit, room // unit * unit))
        (self._lefts,) = builder.buffers(
            "l0a", [TileSpec("left", (rows, self._depth), dtype)], slots
        )
        (self._rights,) = builder.buffers(
            "l0b", [TileSpec("right", (self._depth, width), dtype)], slots
        )
        (self._sums,) = builder.buffers("l0c", [TileSpec("sums", (rows, width), "float32")])

    def parts(self, a: View, b: View) -> Iterator[tuple[Int, View]]:
        """`a @ b`, some columns at a time: the first of them, and their sums in L0C."""
        builder, (rows, inner), columns = self._builder, a.shape, b.shape[1]
        for side in builder.loop(0, columns, self._width):
            across = minimum(self._width, columns - side)
            total = self._sums.next((rows, across))
            for done in builder.loop(0, inner, self._depth):
                deep = minimum(self._depth, inner - done)
                left, right = self._lefts.next((rows, deep)), self._rights.next((deep, across))
                builder.copy(left, a.window((0, done), left.shape))
                builder.copy(right, b.window((done, side), right.shape))
                builder.mmad(total, left, right, accumulate=done)
            yield side, total
