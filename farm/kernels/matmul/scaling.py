"""The vector cores' work in a matmul: they scale and gate its sums, or widen its weights.

The two vector cores of a cube core take turns with the pieces of each of its tiles.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import prod

from farm.device_sim import Builder, TileSpec, View, isa, maximum, minimum
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.scalars import Int, ceil_div, round_up
from farm.kernels.handover import HALVES, Ring, tasks_of_cube
from farm.kernels.matmul.plan import Panels, Plan, Span
from farm.kernels.matmul.walk import Visit, Walk
from farm.kernels.vector.pointwise import swiglu
from farm.kernels.vector.tiling import is_widened, unravel
from farm.ops.products.matmul_product import accumulator_dtype

_WIDEST_PIECE = 1024  # so that a row always fits in UB, whatever the cube's tile
_UB_SHARE = 3 / 4  # for the pieces; the rest is for their scales
_SUM_NAMES = ("sums", "up_sums")  # the tiles for each half of n

Pair = tuple[Int, Int]


class _VectorSide(Walk):
    def __init__(
        self, builder: Builder, plan: Plan, core: Int, tensors: Mapping[str, View]
    ) -> None:
        super().__init__(builder, plan)
        self.cube, self.half, self.tensors = core // HALVES, core % HALVES, tensors

    def tasks(self, count: int) -> Iterator[Int]:
        return tasks_of_cube(self.builder, self.cube, count, self.plan.cores)

    def choose_piece(self, tile: Sequence[int], unit: int, bytes_per_element: float) -> None:
        """As many rows as UB holds, but no more than gives both cores something to do."""
        width = min(round_up(tile[1], unit), _WIDEST_PIECE)
        most = max(1, int(_UB_SHARE * self.builder.profile.ub_bytes / bytes_per_element / width))
        self.piece = (ceil_div(tile[0], round_up(ceil_div(tile[0], most), HALVES)), width)
        self._is_one_piece_wide = tile[1] <= width

    def pieces(self, shape: Pair) -> Iterator[tuple[Pair, Pair]]:
        """The corner and the shape of each piece of a tile that falls to this core."""
        height, width = self.piece
        for top in self.builder.loop(self.half * height, shape[0], HALVES * height):
            for side in self.builder.loop(0, 1 if self._is_one_piece_wide else shape[1], width):
                yield (
                    (top, side),
                    (minimum(height, shape[0] - top), minimum(width, shape[1] - side)),
                )

    def place(self, specs: Sequence[TileSpec]) -> None:
        self.buffers = {
            buffer.allocation.name: buffer for buffer in self.builder.buffers("ub", specs)
        }

    def fetch(self, name: str, starts: Sequence[Int], length: Int) -> View:
        """Load part of the last axis of an input. If a float32 tile is placed for it, widen it."""
        tile = self.buffers[name].next([length])
        self.builder.copy(tile, self.tensors[name].window(starts, [length]))
        if wide := self.buffers.get(f"{name}_float32"):
            self.builder.vector("copy", wide.current([length]), tile)
            return wide.current([length])
        return tile


def _as_column(vector: View) -> View:
    return vector.restride((*vector.shape, 1), (1, 1), vector.offset)


class SumFinisher(_VectorSide):
    """Turns the cube's sums into the output: it scales those of W8A8, and applies any SwiGLU."""

    def __init__(
        self, builder: Builder, plan: Plan, core: Int, tensors: Mapping[str, View]
    ) -> None:
        super().__init__(builder, plan, core, tensors)
        product, dtype, has_parts = plan.product, tensors["out"].dtype, plan.splits > 1
        self._half_starts = range(0, product.n, product.out_columns)
        self._wide_names = ("gate", "up") if product.is_gated else ("scaled",)
        work_names = self._wide_names * product.scales_sums + ("gated",) * product.is_gated
        sum_names = _SUM_NAMES[: len(self._half_starts)] + ("part",) * has_parts
        streamed_bytes = 4 * len(sum_names) + DTYPES[dtype].size_bytes
        element_bytes = 4 * len(work_names) + 2 * streamed_bytes
        self.choose_piece(plan.block_shape, isa.FRACTAL_ROWS, element_bytes)
        height, width = self.piece
        specs = [
            *(TileSpec(name, self.piece, accumulator_dtype(product.dtype)) for name in sum_names),
            *(TileSpec(name, self.piece, "float32", streamed=False) for name in work_names),
            TileSpec("out", self.piece, dtype),
        ]
        if product.scales_sums:
            specs.append(TileSpec("a_scale", (height,), "float32"))
            specs.append(TileSpec("b_scale", (width,), "float32"))
        if "bias" in tensors:
            specs.append(TileSpec("bias", (width,), dtype))
            specs += [TileSpec("bias_float32", (width,), "float32", False)] * is_widened(dtype)
        self.place(specs)

    def follow(self, ring: Ring) -> None:
        """Finish each block as soon as the cube has it, while the cube goes on to the next."""
        self._ring = ring
        self.run()

    def sum_block(self, visit: Visit, rows: Span, columns: Span) -> None:
        """The vector cores have no part in the sums, so they need not step through k."""
        slots = [self._ring.take((rows.extent, columns.extent)) for _ in self._half_starts]
        halves = [slot.broadcast_to((1, *slot.shape)) for slot in slots]
        self._write_block(halves, visit.batch, rows, columns)
        for _ in slots:
            self._ring.release()

    def add_up(self, partial_sums: View) -> None:
        """Finish the whole output, once all cubes have stored their parts of its sums."""
        plan, width = self.plan, self.plan.product.out_columns
        counts = (*plan.product.batches, plan.m.tiles, ceil_div(width, plan.n.l1))

        def parts(batch: Sequence[Int], rows: Span, columns: Span, half_start: int) -> View:
            first = partial_sums.window((0, *batch, rows.start, columns.start + half_start), (1, 1))
            strides = (partial_sums.strides[0], *first.strides)
            return first.restride((plan.splits, rows.extent, columns.extent), strides, first.offset)

        for task in self.tasks(prod(counts)):
            *batch, down, across = unravel(task, counts)
            for rows, block in self.blocks(plan.span(plan.m, down), plan.span(plan.n, across)):
                for columns in self._within_output(block):
                    halves = [parts(batch, rows, columns, start) for start in self._half_starts]
                    self._write_block(halves, batch, rows, columns)

    def _within_output(self, block: Span) -> Iterator[Span]:
        """Tiles that cut up both halves of n as one may reach past the output's last column."""
        width = self.plan.product.out_columns
        if width == self.plan.n.total:
            yield block
            return
        with self.builder.when(block.start < width):
            yield replace(block, extent=minimum(block.extent, width - block.start))

    def _write_block(
        self, halves: Sequence[View], batch: Sequence[Int], rows: Span, columns: Span
    ) -> None:
        """Each of the `halves` has an axis for the splits of k. Without SwiGLU there is one."""
        builder, buffers, product = self.builder, self.buffers, self.plan.product
        for corner, shape in self.pieces((rows.extent, columns.extent)):
            row, column = rows.start + corner[0], columns.start + corner[1]
            a_scale = product.scales_sums and self.fetch("a_scale", (*batch, row), shape[0])
            results = []
            for half, parts in enumerate(halves):
                first_scale = (*batch, *rows.group, column + self._half_starts[half])
                b_scale = product.scales_sums and self.fetch("b_scale", first_scale, shape[1])
                result = sums = self._added_up(_SUM_NAMES[half], parts, corner, shape)
                if a_scale and b_scale:
                    result = buffers[self._wide_names[half]].next(shape)
                    builder.vector("copy", result, sums)
                    builder.vector("mul", result, result, b_scale)
                    builder.vector("mul", result, result, _as_column(a_scale))
                results.append(result)
            if "bias" in buffers:
                builder.vector("add", result, result, self.fetch("bias", [column], shape[1]))
            if product.is_gated:
                result = buffers["gated"].next(shape)
                swiglu(builder, result, *results)
            out = buffers["out"].next(shape)
            builder.vector("copy", out, result)
            builder.copy(self.tensors["out"].window((*batch, row, column), shape), out)

    def _added_up(self, name: str, parts: View, corner: Pair, shape: Pair) -> View:
        builder, sums = self.builder, self.buffers[name].next(shape)
        builder.copy(sums, parts.window((0, *corner), shape))
        for split in builder.loop(1, parts.shape[0]):
            part = self.buffers["part"].next(shape)
            builder.copy(part, parts.window((split, *corner), shape))
            builder.vector("add", sums, sums, part)
        return sums


class WeightWidener(_VectorSide):
    """Makes each panel of float weights from integers and their scales, ahead of the cube."""

    def __init__(
        self, builder: Builder, plan: Plan, core: Int, tensors: Mapping[str, View]
    ) -> None:
        super().__init__(builder, plan, core, tensors)
        product, dtype = plan.product, plan.product.dtype
        # Integers widen only to float16, and the vector unit has no bfloat16 arithmetic.
        self._steps = list(dict.fromkeys(["float16", *["float32"] * (dtype != "float16"), dtype]))
        tile_bytes = sum(DTYPES[step].size_bytes for step in [*self._steps, dtype])
        unit = product.weights_per_block
        self.choose_piece(plan.b.shape, unit, tile_bytes + 2 * product.weight_bytes)
        height, width = self.piece
        packed: tuple[int, ...] = (height, width // product.weights_per_element)
        if product.is_nz:
            packed = (width // unit, height, isa.BLOCK_BYTES)
        columns = (height if product.b_trans else width,)
        self.place(
            [
                TileSpec("packed", packed, "int8"),
                *(TileSpec(step, self.piece, step, streamed=step == dtype) for step in self._steps),
                TileSpec("b_scale", columns, dtype),
                *[TileSpec("b_scale_float32", columns, "float32", False)] * (dtype == "bfloat16"),
            ]
        )

    def lead(self, ring: Ring) -> None:
        self._ring = ring
        self.run()

    def load(self, panels: Panels, matrix: Sequence[Int], span: Span, k: Int, depth: Int) -> None:
        if panels is self.plan.a:
            return
        builder = self.builder
        first, whole = panels.oriented(span.start, k), panels.oriented(span.extent, depth)
        slot = self._ring.take(whole)
        for corner, shape in self.pieces(whole):
            top, side = first[0] + corner[0], first[1] + corner[1]
            half, *wider = tiles = [self.buffers[step].next(shape) for step in self._steps]
            self._load_as_float16(half, matrix, top, side)
            if wider:
                builder.vector("copy", wider[0], half)
            self._apply_scales(wider[0] if wider else half, matrix, top, side)
            if len(wider) > 1:
                builder.vector("copy", wider[1], wider[0])
            builder.copy(slot.window(corner, shape), tiles[-1])
        self._ring.release()

    def _load_as_float16(self, to: View, matrix: Sequence[Int], top: Int, side: Int) -> None:
        product, (height, width) = self.plan.product, to.shape
        if product.is_nz:  # the cast also puts the blocks' rows side by side
            unit = product.weights_per_block
            to = to.restride((ceil_div(width, unit), height, unit), (unit, *to.strides), to.offset)
            starts, shape = [side // unit, top, 0], [*to.shape[:2], isa.BLOCK_BYTES]
        else:
            sharing = product.weights_per_element
            starts, shape = [top, side // sharing], [height, ceil_div(width, sharing)]
        packed = self.buffers["packed"].next(shape)
        self.builder.copy(packed, self.tensors["b"].window([*matrix, *starts], shape))
        if product.weights_per_element > 1:
            self.builder.unpack(to, packed)
        else:
            self.builder.vector("copy", to, packed)

    def _apply_scales(self, weights: View, matrix: Sequence[Int], top: Int, side: Int) -> None:
        product, panels = self.plan.product, self.plan.b
        (column, k), (width, depth) = panels.oriented(top, side), panels.oriented(*weights.shape)
        for group, start, length in self._scale_groups(k, depth):
            place = [group] * (product.scheme == "w4a16")
            scales = self.fetch("b_scale", [*matrix, *place, column], width)
            part = weights.window(panels.oriented(0, start), panels.oriented(width, length))
            self.builder.vector(
                "mul", part, part, _as_column(scales) if product.b_trans else scales
            )

    def _scale_groups(self, k: Int, depth: Int) -> Iterator[tuple[Int, Int, Int]]:
        """Each group of weights that a piece reaches into, with its start and length there."""
        size = self.plan.product.scale_depth
        if size == self.plan.product.k:
            yield 0, 0, depth
            return
        for group in self.builder.loop(k // size, ceil_div(k + depth, size)):
            start = maximum(0, group * size - k)
            yield group, start, minimum(depth, group * size + size - k) - start
