"""The tiler for ops that compute each element from the inputs at the same place."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from math import prod

from farm.device_sim import Builder, Profile, TileSpec, View, rules
from farm.device_sim.scalars import Int
from farm.device_sim.views import Buffer
from farm.kernels.vector.packing import RowLayout
from farm.kernels.vector.tiling import Grid, Size, VectorKernel, cores_for, is_widened
from farm.ops.case import Case, Shape
from farm.ops.tile_forms import Tile
from farm.ops.vector.vector_op import Elementwise


class ElementwiseKernel(VectorKernel):
    """`compute(builder, result, *operands)` emits one tile's arithmetic.

    An op of one instruction works in its own dtype. One of several steps works in float32, and
    may use `result` for what lies between.
    """

    op: Elementwise

    def __init__(self, op: Elementwise, compute: Callable[..., None]) -> None:
        super().__init__(op, "tiled", self.emit_tiles)
        self._compute = compute

    def legal_tiles(self, case: Case, chip: Profile) -> list[Tile]:
        """The tiles that fit any dispatch: with padded rows, and a buffer for the result."""
        padded = replace(case, params={**case.params, "dispatch": "pypto"})
        roomy = copy(self)
        roomy.emit = partial(self.emit_tiles, reuses_input=False)
        return VectorKernel.legal_tiles(roomy, padded, chip)

    def works_in_float32(self, case: Case) -> bool:
        has_two_dtypes = len({operand.dtype for operand in self.op.inputs(case)}) > 1
        return has_two_dtypes or is_widened(case.dtype, rounds_once=self.op.steps == 1)

    def joined_axes(self, case: Case, chip: Profile) -> int:
        return max(self.flat_axes(case), super().joined_axes(case, chip))

    def gathers_packed_rows(self, case: Case) -> bool:
        return self.flat_axes(case) == 1

    def flat_axes(self, case: Case) -> int:
        """How many of the last axes, in storage order, the arithmetic can take as one."""
        if not self._pads_rows(case):
            return len(case.shape)
        if case.params["dispatch"] == "pypto":  # it keeps a tile's axes, and pads each row
            return 1
        shapes = [self._stored(case, operand.shape) for operand in self.op.inputs(case)]
        whole = self._stored(case, case.shape)

        def joins(count: int) -> bool:
            """An input must have all of these axes, or repeat along all of them."""
            return all(prod(shape[-count:]) in (1, prod(whole[-count:])) for shape in shapes)

        return max(filter(joins, range(1, len(whole) + 1)))

    def arranged(self, case: Case, grid: Grid, *tensors: View) -> tuple[Grid, Sequence[View]]:
        """The grid to walk, and a view with its axes for each operand of `compute` and the output.

        Rows that UB would pad are joined into long ones wherever the tile spans them.
        """
        views = [*map(grid.stored, tensors)]
        count = contiguous_axes(grid.shape, grid.tile, self.flat_axes(case))
        if not self._pads_rows(case) or prod(grid.tile[-count:]) == grid.tile[-1]:
            return grid, views
        return grid.joined(count), [_joined(view, count) for view in views]

    def _stored(self, case: Case, shape: Shape) -> Shape:
        return shape[::-1] if case.params.get("layout") == "ji" else shape

    def _pads_rows(self, case: Case) -> bool:
        row = self._stored(case, case.shape)[-1]
        dtypes = (operand.dtype for operand in self.op.inputs(case) + self.op.outputs(case))
        return any(row % rules.block_elements(dtype) for dtype in dtypes)

    def emit_tiles(
        self, builder: Builder, case: Case, *tensors: View, reuses_input: bool = True
    ) -> None:
        grid = Grid.of(builder, case, inputs=len(tensors) - 1, shape=self.tiled_shape(case))
        builder.fuses_vector_steps = self.fuses_steps(case, builder.profile)
        grid, (*views, out) = self.arranged(case, grid, *tensors)
        named = zip(self.op.input_names, views, strict=True)
        sources = [_Source(name, view, grid, builder.dispatch) for name, view in named]
        is_wide, result_name = self.works_in_float32(case), "out"
        # PyPTO gives a result the buffer of an input that it no longer needs.
        if reuses_input and builder.dispatch == "pypto" and (is_wide or self.op.steps == 1):
            alike = (
                source.name
                for source in sources
                if not source.repeats and source.dtype == out.dtype
            )
            result_name = next(alike, "out")
        specs = [source.spec() for source in sources]
        specs += [TileSpec("out", grid.tile, out.dtype)] * (result_name == "out")
        wide = [source.float32_spec() for source in sources if is_wide or self.op.steps > 1]
        wide += [TileSpec("out_float32", grid.tile, "float32", False)] * (self.op.steps > 1)
        layout = RowLayout.of(builder, case, grid.shape, grid.tile, specs + wide * is_wide, wide)
        with builder.cores("vector", cores_for(builder, case, "vector", grid.count())):
            buffers = layout.buffers(builder, case)
            for source in sources:
                source.start(builder, buffers)
            for task in builder.tasks(grid.count()):
                starts, extents = grid.region(grid.position(task))
                for source in sources:
                    source.advance(extents)
                results = buffers[result_name]
                result = work = (results.next if result_name == "out" else results.current)(extents)
                if "out_float32" in buffers:
                    work = buffers["out_float32"].next(extents)
                elif is_wide:  # a lone instruction may overwrite an operand of the full size
                    work = [source.operand for source in sources if not source.repeats][-1]
                streamed = [source for source in sources if not source.is_kept]
                for source in streamed:
                    source.load(builder, starts)
                for source in streamed:
                    source.widen(builder)
                self._compute(builder, work, *(source.operand for source in sources))
                if work is not result:
                    builder.vector("copy", result, work)
                builder.copy(out.window(starts, extents), result)


class _Source:
    """An input on its way through UB. It has size 1 on the axes along which it repeats."""

    def __init__(self, name: str, view: View, grid: Grid, dispatch: str) -> None:
        self.name, self.dtype, self._view = name, view.dtype, view
        self._repeats_along = [
            own != whole for own, whole in zip(view.shape, grid.shape, strict=True)
        ]
        self._tile_shape = tuple(self._own(grid.tile, 1))
        self.repeats = any(self._repeats_along)
        # If all tasks need the same tile, a core loads it once. Only a static loop can keep it.
        self.is_kept = (
            self.repeats and prod(self._own(grid.counts, 1)) == 1 and dispatch == "static"
        )

    def spec(self) -> TileSpec:
        is_column = self._repeats_along[-1]
        return TileSpec(self.name, self._tile_shape, self._view.dtype, not self.is_kept, is_column)

    def float32_spec(self) -> TileSpec:
        return replace(self.spec(), name=f"{self.name}_float32", dtype="float32", streamed=False)

    def start(self, builder: Builder, buffers: Mapping[str, Buffer]) -> None:
        self._buffer, self._wide = buffers[self.name], buffers.get(f"{self.name}_float32")
        if self.is_kept:
            self._take_slots(self._tile_shape)
            self.load(builder, [0] * len(self._tile_shape))
            self.widen(builder)

    def advance(self, extents: Sequence[Int]) -> None:
        if not self.is_kept:
            self._take_slots(self._own(extents, 1))

    def load(self, builder: Builder, starts: Sequence[Int]) -> None:
        builder.copy(self._loaded, self._view.window(self._own(starts, 0), self._loaded.shape))

    def widen(self, builder: Builder) -> None:
        if self._wide:
            builder.vector("copy", self.operand, self._loaded)

    def _take_slots(self, extents: Sequence[Int]) -> None:
        self._loaded = self._buffer.next(extents)
        self.operand = self._wide.next(extents) if self._wide else self._loaded

    def _own(self, sizes: Sequence[Size], repeated: Size) -> list[Size]:
        pairs = zip(sizes, self._repeats_along, strict=True)
        return [repeated if repeats else size for size, repeats in pairs]


def contiguous_axes(shape: Shape, tile: Shape, most: int) -> int:
    """How many of the last axes hold a tile's elements side by side: it spans all but the first."""
    count = 1
    while count < most and tile[-count] == shape[-count]:
        count += 1
    return count


def _joined(tensor: View, count: int) -> View:
    """A dense tensor with its last `count` axes as one."""
    shape = [*tensor.shape[:-count], prod(tensor.shape[-count:])]
    return tensor.restride(shape, [*tensor.strides[:-count], 1], tensor.offset)
