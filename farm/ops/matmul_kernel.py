"""The tiled matrix product on the cube cores."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import TypeVar

from farm.device_sim import Buffer, Builder, TileSpec, View, clipped, isa, minimum, rules
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.scalars import Int, ceil_div, is_constant, round_up
from farm.ops.case import Case
from farm.ops.vector_tiling import cores_for, unravel

Size = TypeVar("Size", bound=Int)


@dataclass(frozen=True)
class Axis:
    """An axis of the product, with tile sizes that are clipped to it."""

    total: int
    l0: int
    l1: int

    @classmethod
    def clip(cls, total: int, l0: int, l1: int) -> Axis:
        l0 = min(l0, total)
        return cls(total, l0, min(l1, round_up(total, l0)))

    @property
    def tiles(self) -> int:
        return int(ceil_div(self.total, self.l1))


@dataclass(frozen=True)
class _Span:
    """The rows, or the columns, of one group of accumulators."""

    start: Int
    inside: Int  # the start within its L1 tile
    extent: Int
    axis: Axis
    group: int


def accumulator_dtype(dtype: str) -> str:
    return "float32" if DTYPES[dtype].is_float else "int32"


def swizzled(number: Int, outer: int, inner: int, width: int) -> tuple[Int, Int]:
    """Tile `number` of a walk in snaking bands, `width` tiles wide along the outer axis."""
    width = min(width, outer)
    if width == 1 or inner == 1:
        row, column = unravel(number, (outer, inner))
        return row, column
    band, within = number // (width * inner), number % (width * inner)
    band_width = clipped(band * width, width, outer)
    step = within // band_width
    return band * width + within % band_width, step + band % 2 * (inner - 1 - 2 * step)


def _largest_divisor(number: int, limit: int) -> int:
    return next(d for d in range(max(1, min(number, limit)), 0, -1) if number % d == 0)


class _Stream:
    """A or B on its way through L1, in panels of `width` by `depth`."""

    buffer: Buffer
    fractal = False  # stored as columns of 32 B blocks, so that a load need not convert it

    def __init__(self, matrices: View, k_is_last: bool, across: Axis, k: Axis, span: int) -> None:
        self.matrices, self.k_is_last = matrices, k_is_last
        self.width, self.depth = min(across.l1, across.total), min(k.l1, k.total)
        self.resident = span <= k.l1  # one panel covers all the k of a product

    def spec(self, name: str) -> TileSpec:
        return TileSpec(name, self._oriented(self.width, self.depth), self.matrices.dtype)

    def _oriented(self, across: Size, along_k: Size) -> tuple[Size, Size]:
        return (across, along_k) if self.k_is_last else (along_k, across)

    def load(
        self, builder: Builder, batch: Sequence[Int], start: Int, width: Int, k: Int, k_stop: Int
    ) -> None:
        shape = self._oriented(width, minimum(self.depth, k_stop - k))
        (top, side), panel = self._oriented(start, k), self.buffer.next(shape)
        if self.fractal:
            block = rules.block_elements(panel.dtype)
            blocks = (ceil_div(shape[1], block), shape[0], block)
            panel = panel.restride(blocks, (block, *panel.strides), panel.offset)
            builder.copy(panel, self.matrices.window([*batch, side // block, top, 0], blocks))
        else:
            builder.copy(panel, self.matrices.window([*batch, top, side], shape))

    def piece(self, start: Int, width: Int, k: Int, depth: Int) -> View:
        """Part of the current panel, with k as its last axis."""
        piece = self.buffer.current().window(self._oriented(start, k), self._oriented(width, depth))
        return piece if self.k_is_last else piece.transpose()


class _Cube:
    """One core's buffers, and the product for one L1 tile of the output."""

    bias: tuple[View, Buffer] | None = None

    def __init__(
        self, builder: Builder, case: Case, a: _Stream, b: _Stream, m: Axis, n: Axis, k: Axis
    ) -> None:
        self.builder, self.a, self.b, self.m, self.n, self.k = builder, a, b, m, n, k
        slots = case.params["buffers"]
        (self.left,) = builder.buffers("l0a", [TileSpec("a", (m.l0, k.l0), case.dtype)], slots)
        (self.right,) = builder.buffers("l0b", [TileSpec("b", (k.l0, n.l0), case.dtype)], slots)
        # L0C holds as many of the L1 tile's accumulators as fit; each such group walks k once.
        accumulator = TileSpec("c", (m.l0, n.l0), accumulator_dtype(case.dtype))
        room = builder.profile.l0c_bytes // accumulator.slot_bytes("l0c")
        self.group_n = _largest_divisor(n.l1 // n.l0, room)
        self.group_m = _largest_divisor(m.l1 // m.l0, room // self.group_n)
        group = self.group_m * self.group_n
        # Accumulators are not streamed: a second set is taken if it fits, and never demanded.
        sets = 2 if slots != 1 and 2 * group <= room else 1
        (self.accumulators,) = builder.buffers("l0c", [accumulator], group * sets)
        self.set = builder.rotor(sets)
        a.buffer, b.buffer = builder.buffers("l1", [a.spec("a"), b.spec("b")], slots)
        if a.buffer.allocation.slots == 1:  # one stage, filled and then emptied as a whole
            b.buffer = replace(b.buffer, first_lock=a.buffer.first_lock)

    def use_bias(self, bias: View) -> None:
        spec = TileSpec("bias", (1, self.n.l0), bias.dtype, streamed=False)
        self.bias = bias, self.builder.buffers("l1", [spec])[0]

    def _start_from_bias(self, result: View, column: Int, k: Int) -> None:
        assert self.bias
        bias, buffer = self.bias
        with self.builder.when(k == 0):
            row = buffer.current((1, result.shape[1]))
            self.builder.copy(row, bias.window([column], result.shape[1:]))
            self.builder.copy(result, row)

    def load_panel(
        self, stream: _Stream, batch: Sequence[Int], tile: Int, k_start: Int, k_stop: Int
    ) -> None:
        axis = self.m if stream is self.a else self.n
        start = tile * axis.l1
        width = clipped(start, axis.l1, axis.total)
        stream.load(self.builder, batch, start, width, k_start, k_stop)

    def product(
        self,
        to: View,
        batch: Sequence[Int],
        tile: tuple[Int, Int],
        k_range: tuple[Int, Int],
        adds: Int = 0,
        loaded: _Stream | None = None,
    ) -> None:
        """Store one output tile's product over `k_range`, or add it where `adds`."""
        for stream, index in zip((self.a, self.b), tile, strict=True):
            if stream.resident and stream is not loaded:
                self.load_panel(stream, batch, index, *k_range)
        for rows in self._groups(self.m, tile[0], self.group_m):
            for columns in self._groups(self.n, tile[1], self.group_n):
                first_slot = self.set.next() * (self.group_m * self.group_n)
                self._accumulate(batch, rows, columns, k_range, first_slot)
                self._store(to, rows, columns, first_slot, adds)

    def _groups(self, axis: Axis, tile: Int, group: int) -> Iterator[_Span]:
        start, size = tile * axis.l1, group * axis.l0
        extent = clipped(start, axis.l1, axis.total)
        for inside in self.builder.loop(0, extent if size < axis.l1 else 1, size):
            first = start + inside
            yield _Span(first, inside, clipped(first, size, axis.total), axis, group)

    def _pieces(self, span: _Span) -> Iterator[tuple[Int, Int, Int]]:
        """The number, offset and extent of each L0 tile of a group."""
        l0 = span.axis.l0
        for number in self.builder.loop(ceil_div(span.extent, l0) if span.group > 1 else 1):
            offset = number * l0
            whole = span.axis.total % l0 == 0
            yield number, offset, l0 if whole else minimum(l0, span.extent - offset)

    def _accumulate(
        self,
        batch: Sequence[Int],
        rows: _Span,
        columns: _Span,
        k_range: tuple[Int, Int],
        first_slot: Int,
    ) -> None:
        builder, k0 = self.builder, self.k.l0
        for done in builder.loop(0, k_range[1] - k_range[0], k0):
            k = k_range[0] + done
            depth = clipped(k, k0, self.k.total)
            places = []
            for stream, span in ((self.a, rows), (self.b, columns)):
                if stream.resident:
                    places.append((span.inside, done))
                    continue
                inside = done % stream.depth if stream.depth > k0 else 0
                with builder.when(inside == 0):
                    if stream is self.a:
                        builder.subtask()
                    stream.load(builder, batch, span.start, span.extent, k, k_range[1])
                places.append((0, inside))
            (a_start, a_k), (b_start, b_k) = places
            for i, top, height in self._pieces(rows):
                left = self.left.next((height, depth))
                builder.copy(left, self.a.piece(a_start + top, height, a_k, depth))
                for j, side, width in self._pieces(columns):
                    with builder.when(i == 0 if self.group_n == 1 else 1):
                        piece = self.b.piece(b_start + side, width, b_k, depth).transpose()
                        builder.copy(self.right.next((depth, width)), piece)
                    slot = first_slot + i * self.group_n + j
                    result = self.accumulators.slot(slot, (height, width))
                    adds = done
                    if self.bias:
                        self._start_from_bias(result, columns.start + side, k)
                        adds = done + (k == 0)
                    builder.mmad(result, left, self.right.current((depth, width)), accumulate=adds)

    def _store(self, to: View, rows: _Span, columns: _Span, first_slot: Int, adds: Int) -> None:
        builder = self.builder
        for i, top, height in self._pieces(rows):
            for j, side, width in self._pieces(columns):
                result = self.accumulators.slot(first_slot + i * self.group_n + j, (height, width))
                window = to.window((rows.start + top, columns.start + side), (height, width))
                with builder.when(adds == 0):
                    builder.copy(window, result)
                if not is_constant(adds, 0):
                    with builder.when(adds):
                        builder.copy(window, result, atomic_add=True)


def tiled_matmul(builder: Builder, case: Case, a: View, b: View, *others: View) -> None:
    """With k innermost, a sum stays in L0C. Otherwise its parts are added up in global memory."""
    *bias, out = others
    params, order = case.params, case.loop_order
    rules.check_cube_tile(case.tile, case.dtype, params["a_trans"])
    *batches, m_total, k_total, n_total = case.shape
    m_tile, k_tile, n_tile = case.tile
    m, n = Axis.clip(m_total, *m_tile), Axis.clip(n_total, *n_tile)
    k_a, k_b = (Axis.clip(k_total, k_tile[0], depth) for depth in (k_tile[1], k_tile[-1]))
    builder.warnings += rules.tile_count_warnings(
        case.shape, [1] * len(batches) + [m.l1, k_a.l1, n.l1], 2
    )

    share = k_a.l0 * ceil_div(ceil_div(k_total, k_a.l0), params["split_k"])
    splits = ceil_div(k_total, share)
    depths = {"mkn": k_a.l1, "nkm": k_b.l1, "kmn": max(k_a.l1, k_b.l1), "knm": max(k_a.l1, k_b.l1)}
    chunk = min(share, depths.get(order, share))
    wide = accumulator_dtype(case.dtype)
    staged = splits > 1 or (chunk < share and out.dtype != wide)
    sums = (
        builder.tensor("partial_sums", (splits, *batches, m_total, n_total), wide)
        if staged
        else out
    )
    if splits > 1 and (out.dtype != wide or bias):
        builder.warnings.append(f"PyPTO allows split-K only with {wide} output and no bias")

    m_outer = order.index("m") < order.index("n")
    outer, inner = (m, n) if m_outer else (n, m)
    # A task is a patch of output tiles: one tile, unless a core is to keep a part of the output.
    patch = (1, 1)
    if params["core_grid"] != "none":
        parts = [int(part) for part in params["core_grid"].split("x")][:: 1 if m_outer else -1]
        patch = (ceil_div(outer.tiles, parts[0]), ceil_div(inner.tiles, parts[1]))
    elif order[1] == "k":  # a core keeps a panel, and sweeps a strip of the inner axis past it
        asked = cores_for(builder, case, "cube", builder.core_count("cube"))
        patch = (1, ceil_div(inner.tiles, max(1, asked // (prod(batches) * outer.tiles * splits))))
    patches = (ceil_div(outer.tiles, patch[0]), ceil_div(inner.tiles, patch[1]))
    counts = (*batches, prod(patches), splits)

    def k_ranges(split: Int, pass_start: Int) -> Iterator[tuple[Int, tuple[Int, Int]]]:
        """How much of its share a task has done, and the range of k that it does next."""
        k_stop = minimum(split * share + share, k_total)
        for step in builder.loop(0, share if order[1] == "k" else 1, chunk):
            done = pass_start + step
            k = split * share + done
            with builder.when(k < k_stop if chunk < share else 1):
                yield done, (k, minimum(k + chunk, k_stop) if chunk < share else k_stop)

    def tiles_of(index: Int, size: int, axis: Axis) -> Iterator[Int]:
        first = index * size
        return (first + offset for offset in builder.loop(clipped(first, size, axis.tiles)))

    with builder.cores("cube", cores_for(builder, case, "cube", prod(counts))):
        stream_a = _Stream(a, not params["a_trans"], m, k_a, chunk)
        stream_b = _Stream(b, params["b_trans"], n, k_b, chunk)
        stream_b.fractal = params["b_format"] == "nz"
        cube = _Cube(builder, case, stream_a, stream_b, m, n, k_a)
        if bias:
            cube.use_bias(*bias)
        kept = (stream_a if m_outer else stream_b) if order[1] == "k" else None
        for pass_start in builder.loop(0, share if order[0] == "k" else 1, chunk):
            for task in builder.tasks(prod(counts)):
                *batch, number, split = unravel(task, counts)
                place = swizzled(number, *patches, params["swizzle"])
                to = sums.window([split] * staged + [*batch, 0, 0], (m_total, n_total))
                for row in tiles_of(place[0], patch[0], outer):
                    for done, k_range in k_ranges(split, pass_start):
                        if kept:
                            cube.load_panel(kept, batch, row, *k_range)
                        for column in tiles_of(place[1], patch[1], inner):
                            tile = (row, column) if m_outer else (column, row)
                            cube.product(to, batch, tile, k_range, adds=done, loaded=kept)
    if staged:
        builder.barrier()
        _add_up(builder, sums, out, prod(batches) * m_total * n_total, splits)


def _add_up(builder: Builder, sums: View, out: View, size: int, splits: int) -> None:
    """On the vector cores, add the splits' partial sums and round them to the output's dtype."""
    sums, out = sums.restride((splits, size), (size, 1), 0), out.restride((size,), (1,), 0)
    profile = builder.profile
    fitting = profile.ub_bytes // 24 // isa.BLOCK_BYTES * isa.BLOCK_BYTES  # six 4 B tiles
    tile = min(fitting, round_up(ceil_div(size, profile.vector_cores), profile.line_bytes))
    specs = [
        TileSpec("part", (tile,), sums.dtype),
        TileSpec("total", (tile,), sums.dtype),
        TileSpec("out", (tile,), out.dtype),
    ]
    tiles = ceil_div(size, tile)
    with builder.cores("vector", min(profile.vector_cores, tiles)):
        parts, totals, results = builder.buffers("ub", specs)
        for task in builder.tasks(tiles):
            start = task * tile
            shape = [clipped(start, tile, size)]
            total, result = totals.next(shape), results.next(shape)
            builder.copy(total, sums.window((0, start), shape))
            for split in builder.loop(1, splits):
                part = parts.next(shape)
                builder.copy(part, sums.window((split, start), shape))
                builder.vector("add", total, total, part)
            builder.vector("copy", result, total)
            builder.copy(out.window([start], shape), result)
