"""A region is a view as one instruction sees it, with every scalar operand worked out."""

import numpy as np

from farm.device_sim import isa
from farm.device_sim.compiled import Record, inlined
from farm.device_sim.stepper import Pointer, value

OUTER, MIDDLE, ROWS, COLUMNS = range(isa.RANK)
_CONSTANT_ONE = 2  # as a scalar operand

_FIELDS = (
    *("outer", "middle", "rows", "columns"),  # a loop over the axes reads these as `extent[axis]`
    *("outer_stride", "middle_stride", "row_stride", "column_stride"),  # and `stride[axis]`
    *("first", "lowest", "highest", "count"),  # the offsets of three elements, and how many it has
    *("memory", "element_type", "element_bytes"),  # `resolve` does not fill these in
)
_PLACES = {name: ("i8", 8 * number) for number, name in enumerate(_FIELDS)}
_BY_AXIS = {"extent": (f"{isa.RANK}i8", 0), "stride": (f"{isa.RANK}i8", 8 * isa.RANK)}
REGION = np.dtype((np.record, np.dtype(_PLACES | _BY_AXIS, align=True)))  # type: ignore[call-overload]


@inlined
def extent(view: Pointer, axis: int, registers: Pointer) -> int:
    return max(0, value(view[isa.EXTENTS + axis], registers))


@inlined
def resolve(view: Pointer, registers: Pointer, into: Record) -> None:
    """Work out a view's extents, strides and the range of elements that it touches."""
    lowest = highest = into.first = value(view[isa.OFFSET], registers)
    count, extents, strides = 1, into.extent, into.stride
    for axis in range(isa.RANK):
        if view[isa.EXTENTS + axis] == _CONSTANT_ONE:
            extents[axis], strides[axis] = 1, 0
            continue
        size = extents[axis] = extent(view, axis, registers)
        stride = strides[axis] = value(view[isa.STRIDES + axis], registers)
        lowest += min(0, (size - 1) * stride)
        highest += max(0, (size - 1) * stride)
        count *= size
    into.lowest, into.highest, into.count = lowest, highest, count


@inlined
def row_start(region: Record, i: int, j: int, k: int) -> int:
    """Where a row starts, from its index along the three leading axes."""
    return region.first + i * region.outer_stride + j * region.middle_stride + k * region.row_stride


@inlined
def merge_axes(regions: np.ndarray, count: int) -> None:
    """Drop axes of size 1, and join neighbours that the first `count` regions all walk as one.

    The regions share the first one's extents, which alone are updated.
    """
    extents, kept = regions[0].extent, COLUMNS
    for axis in range(ROWS, -1, -1):
        size = extents[axis]
        if size == 1:
            continue
        extents[axis] = 1
        joins = extents[kept] > 1
        for number in range(count):
            strides = regions[number].stride
            joins &= strides[axis] == strides[kept] * extents[kept]
        if joins:
            extents[kept] *= size
            continue
        if extents[kept] > 1:
            kept -= 1
        extents[kept] = size
        for number in range(count):
            strides = regions[number].stride
            strides[kept] = strides[axis]
