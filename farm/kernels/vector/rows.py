"""What the kernels share that reduce each row of the last axis, and then apply the result to it."""

from collections.abc import Iterator, Sequence

from farm.device_sim import Builder, TileSpec, View
from farm.device_sim.scalars import Int
from farm.kernels.vector.packing import RowLayout
from farm.kernels.vector.tiling import Grid, VectorKernel, is_widened
from farm.ops.case import Case


class RowKernel(VectorKernel):
    def rereads_rows(self, case: Case, tile: Sequence[int]) -> bool:
        return tile[-1] < self.tiled_shape(case)[-1]

    def reduces_rows(self, case: Case) -> bool:
        return True


class Rows:
    """One core's buffers. A row that fits the tile is loaded once; a longer one, once per pass.

    `specs` has the tiles `x` and `out`, and `piece` if rows are folded. Of two with one name, the
    later counts. The `wide_names` are added for a dtype or a layout that cannot be worked on.
    """

    wide_names: tuple[str, ...] = ("x_float32", "work")

    def __init__(
        self, builder: Builder, case: Case, grid: Grid, x: View, specs: Sequence[TileSpec]
    ) -> None:
        self.builder, self.grid, self.x = builder, grid, x
        self.whole = grid.counts[-1] == 1
        wide = [TileSpec(name, grid.tile, "float32", streamed=False) for name in self.wide_names]
        named = {spec.name: spec for spec in (*specs, *wide * is_widened(case.dtype))}
        layout = RowLayout.of(
            builder, case, grid.shape, grid.tile, [*named.values()], wide, "piece" in named
        )
        self.buffers = self.arranged(layout).buffers(builder, case)

    def arranged(self, layout: RowLayout) -> RowLayout:
        """A subclass may change the tiles once it knows how their rows lie."""
        return layout

    def load(self, starts: Sequence[Int], extents: Sequence[Int]) -> None:
        self.builder.copy(self.buffers["x"].next(extents), self.x.window(starts, extents))

    def pieces(
        self, position: Sequence[Int], first_pass: bool
    ) -> Iterator[tuple[list[Int], View, View]]:
        """Each piece of the rows: its starts, its values in float32, and a tile to work in."""
        for piece in self.builder.loop(self.grid.counts[-1]):
            starts, extents = self.grid.region([*position[:-1], piece])
            loads = first_pass or not self.whole
            if loads:
                self.load(starts, extents)
                self.buffers["out"].next()
            if not self.whole:
                self.builder.subtask()
            values = self.buffers.get("x_float32", self.buffers["x"]).current(extents)
            if loads and "x_float32" in self.buffers:
                self.builder.vector("copy", values, self.buffers["x"].current(extents))
            work = self.buffers.get("work", self.buffers["out"]).current(extents)
            if loads:
                self.prepare(starts, values, work, first_pass)
            yield starts, values, work

    def prepare(self, starts: Sequence[Int], values: View, work: View, first_pass: bool) -> None:
        """A subclass may change the values of a piece that has just been loaded."""

    def fold(self, reduction: str, total: View, tile: View) -> None:
        """Take a piece into each row's `sum` or `max`."""
        if self.whole:
            self.builder.reduce(reduction, total, tile, -1)
        else:
            piece = self.buffers["piece"].current(total.shape)
            self.builder.reduce(reduction, piece, tile, -1)
            self.builder.vector("add" if reduction == "sum" else reduction, total, total, piece)

    def store(self, out: View, starts: Sequence[Int], work: View) -> None:
        result = self.buffers["out"].current(work.shape)
        if "work" in self.buffers:
            self.builder.vector("copy", result, work)
        self.builder.copy(out.window(starts, work.shape), result)


def one_per_row(name: str, grid: Grid, streamed: bool = False) -> TileSpec:
    return TileSpec(name, (*grid.tile[:-1], 1), "float32", streamed, packed=True)
