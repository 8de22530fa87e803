"""The kernels of SwiGLU and GeGLU, which combine the two halves of the last axis.

A tile's last size counts within one half, and the tile takes that much of each.
"""

from collections.abc import Sequence
from dataclasses import replace

from farm.device_sim import Builder, Profile, TileSpec, View
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.scalars import Int
from farm.kernels.vector.elementwise import ElementwiseKernel
from farm.kernels.vector.library import STREAMING, with_library
from farm.kernels.vector.packing import RowLayout
from farm.kernels.vector.pointwise import geglu, swiglu
from farm.kernels.vector.rows import Rows
from farm.kernels.vector.tiling import Grid, VectorKernel, cores_for
from farm.ops.case import Case, Shape
from farm.ops.vector.halves import GEGLU, SWIGLU, halved


class HalvesKernel(ElementwiseKernel):
    def tiled_shape(self, case: Case) -> Shape:
        return halved(case.shape)

    def flat_axes(self, case: Case) -> int:
        return 1


def _halves_of(x: View, grid: Grid) -> list[View]:
    first_row = [0] * (len(grid.shape) - 1)
    return [x.window([*first_row, start], grid.shape) for start in (0, grid.shape[-1])]


def _is_short(chip: Profile, length: int, dtype: str) -> bool:
    return length * DTYPES[dtype].size_bytes < chip.line_bytes


def loads_halves_together(kernel: VectorKernel, case: Case, chip: Profile) -> bool:
    """Otherwise each half of a row is a burst, as the other half lies between it and the next."""
    return _is_short(chip, kernel.row_length(case), case.dtype) and kernel.packs_rows(case, chip)


class GatedRows(Rows):
    """Its values are the first halves of x's rows. Short rows are loaded whole, in one burst."""

    wide_names = (*Rows.wide_names, "up_float32")

    def __init__(
        self, builder: Builder, case: Case, grid: Grid, x: View, specs: Sequence[TileSpec]
    ) -> None:
        self._whole_rows, (gate, self._up) = x, _halves_of(x, grid)
        super().__init__(builder, case, grid, gate, [*specs, TileSpec("up", grid.tile, case.dtype)])

    def arranged(self, layout: RowLayout) -> RowLayout:
        *rows, half = self.grid.tile
        if not (layout.is_packed and _is_short(self.builder.profile, half, self.x.dtype)):
            return layout
        both = TileSpec("x", (*rows, 2 * half), self.x.dtype, packed=True)
        others = (spec for spec in layout.specs if spec.name not in ("x", "up"))
        return replace(layout, specs=(both, *others))

    def load(self, starts: Sequence[Int], extents: Sequence[Int]) -> None:
        if "up" in self.buffers:
            super().load(starts, extents)
        else:
            tile = self.buffers["x"].next([*extents[:-1], 2 * self.grid.shape[-1]])
            self.builder.copy(tile, self._whole_rows.window(starts, tile.shape))

    def up(self, starts: Sequence[Int], extents: Sequence[Int]) -> View:
        """The second halves of the piece that has just been loaded, in float32."""
        if "up" in self.buffers:
            tile = self.buffers["up"].next(extents)
            self.builder.copy(tile, self._up.window(starts, extents))
        else:
            middle = [*(0 for _ in extents[1:]), self.grid.shape[-1]]
            tile = self.buffers["x"].current().window(middle, extents)
        if "up_float32" not in self.buffers:
            return tile
        wide = self.buffers["up_float32"].current(extents)
        self.builder.vector("copy", wide, tile)
        return wide


class _HalfByHalfKernel(HalvesKernel):
    def joined_axes(self, case: Case, chip: Profile) -> int:
        return 1

    def arranged(self, case: Case, grid: Grid, *tensors: View) -> tuple[Grid, Sequence[View]]:
        x, out = tensors
        return grid, (*_halves_of(x, grid), out)


class _GatedKernel(_HalfByHalfKernel):
    def joined_axes(self, case: Case, chip: Profile) -> int:
        return len(case.shape) if loads_halves_together(self, case, chip) else 1

    def emit_tiles(
        self, builder: Builder, case: Case, *tensors: View, reuses_input: bool = True
    ) -> None:
        grid = Grid.of(builder, case, inputs=2, shape=self.tiled_shape(case))
        if grid.counts[-1] > 1 or not loads_halves_together(self, case, builder.profile):
            super().emit_tiles(builder, case, *tensors, reuses_input=reuses_input)
            return
        x, out = tensors
        specs = [TileSpec(name, grid.tile, case.dtype) for name in ("x", "out")]
        with builder.cores("vector", cores_for(builder, case, "vector", grid.count())):
            rows = GatedRows(builder, case, grid, x, specs)
            for task in builder.tasks(grid.count()):
                for starts, gate, work in rows.pieces(grid.position(task), first_pass=True):
                    self._compute(builder, work, gate, rows.up(starts, gate.shape))
                    rows.store(out, starts, work)


SWIGLU_BY_HALVES = _HalfByHalfKernel(SWIGLU, swiglu)
KERNELS = (
    *with_library(_GatedKernel(SWIGLU, swiglu), SWIGLU_BY_HALVES, STREAMING),
    *with_library(_GatedKernel(GEGLU, geglu), _HalfByHalfKernel(GEGLU, geglu), STREAMING),
)
