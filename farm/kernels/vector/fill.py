"""The kernel of `fill`, with tiles or without."""

from math import prod

from farm.device_sim import Builder, Profile, TileSpec, View, clipped, isa, limits
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.scalars import ceil_div
from farm.kernels.vector.tiling import Grid, VectorKernel, cores_for
from farm.ops.case import Case
from farm.ops.tile_forms import Tile
from farm.ops.vector.fill import FILL


def tiled_fill(builder: Builder, case: Case, out: View) -> None:
    if not case.tile:
        return _untiled(builder, case, out if case.loop_order == "ij" else out.transpose())
    grid = Grid.of(builder, case, inputs=0)
    out = grid.stored(out)
    specs = [
        TileSpec("out", grid.tile, case.dtype),
        TileSpec("firsts", (1, grid.tile[0]), case.dtype, streamed=False),
    ]
    with builder.cores("vector", cores_for(builder, case, "vector", grid.count())):
        tiles, firsts = builder.buffers("ub", specs, case.params["buffers"])
        for task in builder.tasks(grid.count()):
            starts, extents = grid.region(grid.position(task))
            tile, first = tiles.next(extents), firsts.current((1, extents[0]))
            builder.vector("iota", first, starts[0] + starts[1])
            builder.vector("iota", tile, first.transpose())
            builder.copy(out.window(starts, extents), tile)


def _untiled(builder: Builder, case: Case, out: View) -> None:
    """The outer loop, along `out`'s first axis, is dealt to cores. The inner is cut to fit UB."""
    outer, inner = case.shape if case.loop_order == "ij" else case.shape[::-1]
    slots = 2 if case.params["buffers"] == "auto" else case.params["buffers"]
    room_bytes = builder.profile.safe_ub_bytes // slots // isa.BLOCK_BYTES * isa.BLOCK_BYTES
    length = min(inner, max(1, room_bytes // DTYPES[case.dtype].size_bytes))
    spec = TileSpec("out", (1, length), case.dtype)
    with builder.cores("vector", cores_for(builder, case, "vector", outer)):
        [pieces] = builder.buffers("ub", [spec], case.params["buffers"])
        for line in builder.tasks(outer):
            for start in builder.loop(0, inner, length):
                piece = pieces.next((1, clipped(start, length, inner)))
                builder.vector("iota", piece, line + start)
                builder.copy(out.window((line, start), piece.shape), piece)


class FillKernel(VectorKernel):
    def auto_tiles(self, case: Case, chip: Profile) -> list[Tile]:
        # Untiled, a line takes up to three instructions, however short it is.
        is_long = 3 * max(case.shape) > limits.MAX_INSTRUCTIONS
        return super().auto_tiles(case, chip) if is_long else [()]

    def tile_count(self, case: Case) -> int:
        return prod(map(ceil_div, case.shape, case.tile)) if case.tile else max(case.shape)


KERNELS = (FillKernel(FILL, "tiled", tiled_fill),)
