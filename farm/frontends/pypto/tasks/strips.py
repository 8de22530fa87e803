"""Vector work that walks along an axis of its tiles, and shares no task with other ops."""

from __future__ import annotations

from collections.abc import Callable
from math import prod

from farm.device_sim import Builder, TileSpec, View, clipped
from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.device_sim.routines import Routine
from farm.device_sim.scalars import ceil_div
from farm.frontends.pypto.graph import Operation, Shape
from farm.frontends.pypto.tasks.vector_stage import halved


def _fitting(
    builder: Builder, tile: Shape, specs_of: Callable[[Shape], list[TileSpec]]
) -> tuple[Shape, list[TileSpec]]:
    """The user's tile, or a smaller one if the farm's own scratch would not fit beside it."""
    while sum(spec.slot_bytes("ub") for spec in specs_of(tile)) > builder.profile.safe_ub_bytes:
        tile = halved(tile) or tile
    return tile, specs_of(tile)


def scan(builder: Builder, op: Operation, result: View, source: View) -> None:
    """A task takes the tiles of one strip in turn, and carries the last result on to the next.

    As on a board, each place along the axis costs an instruction, which spans the other axes.
    """
    wide = "float32" if ELEMENT_TYPES[op.dtype].is_float else op.dtype
    swap = [1, 0, 2][: len(op.shape)]

    def specs_of(tile: Shape) -> list[TileSpec]:
        return [
            TileSpec(op.values[0].base.name, tile, source.dtype),
            TileSpec(op.name, tile, op.dtype),
            TileSpec("running", (tile[1] + 1, tile[0], *tile[2:]), wide),
        ]

    tile, specs = _fitting(builder, op.tile, specs_of)
    across = prod(map(ceil_div, op.shape[2:], tile[2:]))
    tasks = ceil_div(op.shape[0], tile[0]) * across
    with builder.cores("vector", tasks):
        loaded, stored, running = builder.buffers("ub", specs, 1)
        for task in builder.tasks(tasks):
            top, side = task // across * tile[0], [task % across * width for width in tile[2:]]
            plane = (
                clipped(top, tile[0], op.shape[0]),
                *map(clipped, side, tile[2:], op.shape[2:]),
            )
            planes, corner = running.next(), [0] * len(plane)
            carry = planes.window([0, *corner], plane)
            builder.vector("copy", carry, int(op.function == "mul"))
            for start in builder.loop(0, op.shape[1], tile[1]):
                length = clipped(start, tile[1], op.shape[1])
                at, shape = (top, start, *side), (plane[0], length, *plane[1:])
                filled = planes.window([1, *corner], (length, *plane))
                builder.copy(data := loaded.next(shape), source.window(at, shape))
                builder.vector("copy", filled, data.permute(swap))
                for place in builder.loop(length):
                    last, this = (planes.window([place + n, *corner], plane) for n in (0, 1))
                    builder.vector(op.function, this, this, last)
                builder.vector("copy", carry, planes.window([length, *corner], plane))
                builder.vector("copy", data := stored.next(shape), filled.permute(swap))
                builder.copy(result.window(at, shape), data)


def thin(builder: Builder, op: Operation, result: View, source: View) -> None:
    """Whole rows are loaded. The chip packs what is kept at the speed of a simple instruction."""
    (rows, size), first, step = op.shape, op.options["first"], op.options["step"]

    def specs_of(tile: Shape) -> list[TileSpec]:
        whole = TileSpec(op.values[0].base.name, (tile[0], tile[1] * step), op.dtype)
        return [whole, TileSpec(op.name, tile, op.dtype)]

    (height, width), specs = _fitting(builder, op.tile, specs_of)
    chip, across = builder.profile, ceil_div(size, width)
    repeats = ceil_div(specs[0].slot_bytes("ub"), chip.repeat_bytes)
    cycles = round(repeats * chip.vector_repeat_cycles + chip.vector_start_cycles)
    tasks = ceil_div(rows, height) * across
    with builder.cores("vector", tasks):
        loaded, stored = builder.buffers("ub", specs, 1)
        for task in builder.tasks(tasks):
            top, side = task // across * height, task % across * width
            shape = (clipped(top, height, rows), clipped(side, width, size))
            whole, kept = loaded.next((shape[0], shape[1] * step)), stored.next(shape)
            builder.copy(whole, source.window((top, side * step), whole.shape))
            chosen = whole.restride(shape, (whole.strides[0], step), whole.offset + first)
            (packing := Routine()).vector("copy", kept, chosen)
            builder.stand_in("vec", kept, whole, packing, cycles)
            builder.copy(result.window((top, side), shape), kept)


EMITTERS = {"scan": scan, "thin": thin}
