"""Small Programs for published kernels that no op covers. They are timed, never checked."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import ClassVar

from farm.device_sim import Builder, Profile, Program, TileSpec, clipped, minimum
from farm.device_sim.scalars import ceil_div
from farm.ops.case import Case


@dataclass(frozen=True)
class Probe:
    """Stands in for an op in a Measurement, which is given the Program that it builds."""

    problem_params: ClassVar = {}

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
