"""Copies to and from a Vec tile of layout NZ: strips 32 B wide, each of which holds every row."""

from collections.abc import Sequence
from typing import Any

from farm.device_sim import View, rules
from farm.frontends.pro.tiles import Shape, Tile
from farm.frontends.tracing.faults import unsupported

Part = View | list[View]  # a rectangle; as a list, its whole strips and then what is left of it


def part_of(tile: Tile, start: Sequence[int], shape: Shape, lock: int | None = None) -> Part:
    storage = tile.storage
    if not storage.is_in_strips or 0 in shape:
        return tile.part(start, shape, lock)
    tile.check_inside(start, shape)
    width, height = rules.block_elements(storage.dtype), storage.shape[0]
    top, side = tile.origin[0] + start[0], tile.origin[1] + start[1]
    if side % width:
        raise unsupported(f"a part of {tile}, an NZ tile, that starts within a strip,")
    views = _cut(
        storage.declared(), shape, width, (height * width, width, 1), side * height + top * width
    )
    return [storage.guarded(view, lock) for view in views]


def pairs(to: Part, source: Part) -> list[tuple[View, View]]:
    """The copies that move one part to the other."""
    if isinstance(to, View) and isinstance(source, View):
        return [(to, source)]
    like = to if isinstance(to, list) else source
    assert isinstance(like, list)
    width = rules.block_elements(like[0].dtype)

    def in_strips(part: Any) -> list[View]:
        if isinstance(part, list):
            return part
        strides = (width * part.strides[1], *part.strides)
        return _cut(part, part.shape, width, strides, part.offset)

    return list(zip(in_strips(to), in_strips(source), strict=True))


def _cut(memory: View, shape: Shape, width: int, strides: Sequence[int], offset: int) -> list[View]:
    strips, rest = divmod(shape[1], width)
    whole = memory.restride((strips, shape[0], width), strides, offset)
    tail = memory.restride((shape[0], rest), strides[1:], offset + strips * strides[0])
    return [whole] * (strips > 0) + [tail] * (rest > 0)
