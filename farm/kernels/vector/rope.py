"""The kernels of rotary embedding, alone or after a norm of each head.

Where all of a head is turned and nothing else is done, a tile's last size counts within one half.
Otherwise a tile holds whole heads.
"""

from collections.abc import Mapping, Sequence

from farm.device_sim import Builder, RuleViolation, TileSpec, View, maximum, minimum
from farm.device_sim.scalars import Int
from farm.kernels.vector.halves import HalvesKernel
from farm.kernels.vector.library import FEW_FOLDED_ROWS, with_library
from farm.kernels.vector.norms import NormRows
from farm.kernels.vector.rows import RowKernel
from farm.kernels.vector.tiling import Grid, cores_for, is_widened
from farm.ops.case import Case, Shape
from farm.ops.vector.rope import QK_NORM_ROPE, ROPE, rotary_size


def _rotate(builder: Builder, out: View, x: View, cos: View, sin: View) -> None:
    """The tiles' axes are token, head, half and column."""

    def half(tile: View, which: int) -> View:
        tokens, heads, _, columns = tile.shape
        return tile.window([0, 0, which, 0], [tokens, heads, 1, columns])

    # An instruction has only one stride between rows, so it takes a half of every head.
    for own in (0, 1):
        builder.vector("mul", half(out, own), half(x, own), half(cos, own))
    for own, other, function in ((0, 1, "sub"), (1, 0, "add")):
        builder.vector("mul", half(x, other), half(x, other), half(sin, own))
        builder.vector(function, half(out, own), half(out, own), half(x, other))


def _in_halves(tensor: View, half: int) -> View:
    """The first two runs of `half` columns, along an axis of their own."""
    *strides, step = tensor.strides
    return tensor.restride(
        [*tensor.shape[:2], 2, half], [*strides, half * step, step], tensor.offset
    )


class _Heads(NormRows):
    """Rows that are whole heads, beside their tokens' cos and sin."""

    def __init__(
        self,
        builder: Builder,
        case: Case,
        grid: Grid,
        x: View,
        gammas: Mapping[str, View],
        tables: Mapping[str, View],
    ) -> None:
        self._tables, self._rotary_size = tables, rotary_size(case)
        shape = (grid.tile[0], 1, self._rotary_size)
        specs = [TileSpec(name, shape, case.dtype) for name in tables]
        if is_widened(case.dtype):
            specs += [TileSpec(f"{name}_float32", shape, "float32", False) for name in tables]
        super().__init__(builder, case, grid, x, gammas, specs)

    def normalise(self, values: View, work: View, queries: Int) -> None:
        """The tile's first `queries` heads are Q's, and the rest are K's."""
        builder, (tokens, heads, size) = self.builder, values.shape
        if not self.keeps_weights:
            self.load_weights(0, size)
        scale = self.buffers["scale"].current([tokens, heads, 1])
        builder.vector("mul", work, values, values)
        self.fold("sum", scale, work)
        self.to_inverse_rms(scale, QK_NORM_ROPE.epsilon)
        builder.vector("mul", values, values, scale)
        for name, first, count in (("q_gamma", 0, queries), ("k_gamma", queries, heads - queries)):
            for _ in builder.loop(minimum(count, 1)):  # a tile may have no such head
                own = values.window([0, first, 0], [tokens, count, size])
                builder.vector("mul", own, own, self.buffers[name].current([size]))

    def load_angles(self, first_token: Int, tokens: Int) -> list[View]:
        angles, shape = [], [tokens, 1, self._rotary_size]
        for name, table in self._tables.items():
            tile = self.buffers[name].next(shape)
            self.builder.copy(tile, table.window([first_token, 0, 0], shape))
            if wide := self.buffers.get(f"{name}_float32"):
                self.builder.vector("copy", wide.current(shape), tile)
            angles.append(wide.current(shape) if wide else tile)
        return angles

    def turn(self, work: View, values: View, angles: Sequence[View]) -> None:
        turned, size = self._rotary_size, self.grid.shape[-1]
        _rotate(self.builder, *(_in_halves(tile, turned // 2) for tile in (work, values, *angles)))
        if turned < size:
            rest = ([0, 0, turned], [*work.shape[:2], size - turned])
            self.builder.vector("copy", work.window(*rest), values.window(*rest))


def _by_whole_heads(builder: Builder, case: Case, x: View, *others: View) -> None:
    *gammas, cos, sin, out = others
    grid, (_, heads, size) = Grid.of(builder, case, inputs=1), case.shape
    if grid.counts[-1] > 1:
        reason = f"the tile must hold whole heads: raise its last size, {grid.tile[-1]}, to {size}"
        raise RuleViolation("tile_form", reason)
    weights = dict(zip(("q_gamma", "k_gamma"), gammas, strict=False))
    with builder.cores("vector", cores_for(builder, case, "vector", grid.count())):
        rows = _Heads(builder, case, grid, x, weights, {"cos": cos, "sin": sin})
        for task in builder.tasks(grid.count()):
            for starts, values, work in rows.pieces(grid.position(task), first_pass=True):
                angles = rows.load_angles(starts[0], values.shape[0])
                if weights:
                    queries_left = maximum(0, heads - case.params["kv_heads"] - starts[1])
                    rows.normalise(values, work, minimum(queries_left, values.shape[1]))
                rows.turn(work, values, angles)
                rows.store(out, starts, work)


class _RopeKernel(HalvesKernel):
    def needs_whole_rows(self, case: Case) -> bool:
        return rotary_size(case) < case.shape[-1]

    def tiled_shape(self, case: Case) -> Shape:
        return case.shape if self.needs_whole_rows(case) else super().tiled_shape(case)

    def emit_tiles(
        self, builder: Builder, case: Case, *tensors: View, reuses_input: bool = True
    ) -> None:
        if self.needs_whole_rows(case):
            _by_whole_heads(builder, case, *tensors)
        else:
            super().emit_tiles(builder, case, *tensors, reuses_input=reuses_input)

    def arranged(self, case: Case, grid: Grid, *tensors: View) -> tuple[Grid, Sequence[View]]:
        """The halves become an axis that every tile spans, so that whole heads are one burst."""
        half, (tokens, heads, columns) = grid.shape[-1], grid.tile
        order = (2, *(3 if axis == 2 else axis for axis in grid.order))
        paired = Grid((*grid.shape[:2], 2, half), (tokens, heads, 2, columns), order, (0, 1, 2, 3))
        return paired, [_in_halves(tensor, half) for tensor in tensors]


class _NormedRopeKernel(RowKernel):
    def needs_whole_rows(self, case: Case) -> bool:
        return True


KERNELS = (
    *with_library(_RopeKernel(ROPE, _rotate)),
    *with_library(
        _NormedRopeKernel(QK_NORM_ROPE, "tiled", _by_whole_heads), habits=FEW_FOLDED_ROWS
    ),
)
