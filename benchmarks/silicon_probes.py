"""Small Programs for published kernels that no op covers. They are timed, never checked."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import ClassVar

from farm.device_sim import Builder, Profile, Program, TileSpec, clipped, minimum
from farm.device_sim.scalars import ceil_div
from farm.ops.case import Case
from farm.ops.params import Param


@dataclass(frozen=True)
class Probe:
    """Stands in for an op in a Measurement."""

    params: ClassVar = defaultdict(lambda: Param("", None, str, ""))  # all are the configuration's

    name: str
    kernel: Callable[[Builder, Case], None]

    def build(self, case: Case, profile: Profile) -> Program:
        builder = Builder(profile, case.params["dispatch"])
        self.kernel(builder, case)
        return builder.finish()


def copy_in(builder: Builder, case: Case, memory: str, order: str) -> None:
    """Loads only, queued without waiting. Cores have rows of their own unless `order` says not."""
    (rows, columns), (height, width) = case.shape, case.tile
    x, cores = builder.tensor("x", case.shape, case.dtype), case.params["cores"]
    shared = order in ("same order", "staggered")
    own_rows = rows if shared else rows // cores
    slice_width = columns // 4 if order.startswith("column quarters") else columns
    with builder.cores("vector" if memory == "ub" else "cube", cores) as core:
        (buffer,) = builder.buffers(memory, [TileSpec("x", case.tile, case.dtype)], 1, sync=False)
        for first in builder.loop(0, columns, slice_width):
            for _ in builder.loop(4 if order.endswith("x4") else 1):
                for row in builder.loop(0, own_rows, height):
                    if order == "staggered":
                        row = (row + core * height) % rows
                    elif not shared:
                        row += core * own_rows
                    for column in builder.loop(first, first + slice_width, width):
                        shape = [height, clipped(column, width, columns)]
                        builder.copy(buffer.next(shape), x.window([row, column], shape))


def long_add(builder: Builder, case: Case, inputs: int, bypass_l2: bool) -> None:
    """A hand-written sum of several inputs: each core streams one contiguous part of the data."""
    size, (tile,), cores = prod(case.shape), case.tile, case.params["cores"]
    sources = [builder.tensor("x", [size], case.dtype, bypass_l2=bypass_l2) for _ in range(inputs)]
    out, share = builder.tensor("out", [size], case.dtype), ceil_div(size, cores * 256) * 256
    with builder.cores("vector", cores) as core:
        specs = [TileSpec("x", (tile,), case.dtype)] * (inputs + 1)
        buffers = builder.buffers("ub", specs, case.params["buffers"])
        stop = minimum(core * share + share, size)
        for start in builder.loop(core * share, stop, tile):
            shape = [minimum(tile, stop - start)]
            result, *tiles = (buffer.next(shape) for buffer in buffers)
            for operand, source in zip(tiles, sources, strict=True):
                builder.copy(operand, source.window([start], shape))
            builder.vector("add", result, *tiles[:2])
            for operand in tiles[2:]:
                builder.vector("add", result, result, operand)
            builder.copy(out.window([start], shape), result)


def triton_reduce(builder: Builder, case: Case, axis: int, blocks: int, sigmoid: bool) -> None:
    """Each block takes its share of the kept axis, and folds tiles into a tile of running values.

    The source leaves buffering to the compiler. One slot explains its rows better than two.
    """
    shape, tile = case.shape, case.tile
    if len(shape) == 1:  # every block reduces a stretch of its own
        shape, tile = (blocks, shape[0] // blocks), (1, min(tile[0], shape[0] // blocks))
    kept = 1 - axis
    x = builder.tensor("x", shape, case.dtype)
    out = builder.tensor("out", [1 if a == axis else shape[a] for a in range(2)], case.dtype)
    share = ceil_div(shape[kept], blocks)
    one = tuple(1 if a == axis else tile[a] for a in range(2))
    specs = [
        TileSpec("x", tile, case.dtype),
        TileSpec("result", one, case.dtype, packed=True),
        *[TileSpec("running", tile, case.dtype, streamed=False)] * (prod(tile) <= 16384),
    ]

    def pair(along_kept: object, along_axis: object) -> list:
        return [along_kept, along_axis][:: 1 if axis else -1]

    with builder.cores("vector", min(blocks, builder.core_count("vector"))):
        tiles, results, *running = builder.buffers("ub", specs, 1)
        for block in builder.tasks(blocks):
            stop = minimum(block * share + share, shape[kept])
            for start in builder.loop(block * share, stop, tile[kept]):
                count = minimum(tile[kept], stop - start)
                for position in builder.loop(0, shape[axis], tile[axis]):
                    extents = pair(count, clipped(position, tile[axis], shape[axis]))
                    part = tiles.next(extents)
                    builder.copy(part, x.window(pair(start, position), extents))
                    if sigmoid:
                        for function in ("mul", "add", "mul", "exp", "add", "div"):
                            builder.vector(function, part, part, *[1.0] * (function != "exp"))
                    total = running[0].current(extents) if running else part
                    if running and tile[axis] < shape[axis]:
                        builder.vector("add", total, total, part)
                result = results.next(pair(count, 1))
                last = running[0] if running and tile[axis] < shape[axis] else tiles
                builder.reduce("sum", result, last.current(pair(count, tile[axis])), axis)
                builder.copy(out.window(pair(start, 0), result.shape), result)


def triton_broadcast(
    builder: Builder, case: Case, function: str, other: tuple, blocks: int
) -> None:
    """Each block takes its share of the rows. The second operand is one row, or one column."""
    (rows, columns), (height, width) = case.shape, case.tile
    x, out = (builder.tensor(name, case.shape, case.dtype) for name in ("x", "out"))
    y, share = builder.tensor("y", other, case.dtype), ceil_div(rows, blocks)
    small = tuple(map(min, other, case.tile))
    specs = [TileSpec(name, case.tile, case.dtype) for name in ("x", "out")]
    with builder.cores("vector", min(blocks, builder.core_count("vector"))):
        *buffers, operands = builder.buffers("ub", [*specs, TileSpec("y", small, case.dtype)], 1)
        for block in builder.tasks(blocks):
            stop = minimum(block * share + share, rows)
            for row in builder.loop(block * share, stop, height):
                operand = operands.next()
                builder.copy(operand, y.window([row if other[0] > 1 else 0, 0], small))
                for column in builder.loop(0, columns, width):
                    tile, result = (b.next([minimum(height, stop - row), width]) for b in buffers)
                    builder.copy(tile, x.window([row, column], tile.shape))
                    builder.vector(function, result, tile, operand)
                    builder.copy(out.window([row, column], tile.shape), result)
