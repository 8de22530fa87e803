"""Who last wrote and read each part of a memory, without an entry per element.

The edges of all the boxes that a kernel touches cut the memory into cells. Each box is then a
set of whole cells.
"""

from collections.abc import Sequence
from itertools import accumulate
from operator import mul
from typing import Any

import numpy as np

from farm.frontends.pypto.graph import Value

NOBODY, SEVERAL = -1, -2
MOST_AWAITED = 32  # past so many dependencies, a barrier takes their place
Runs = tuple[list[int], int]  # starts, and their common length


def _runs(value: Value, cuts: set[int]) -> list[Runs]:
    """A box's runs along each axis that all frames share. Such an axis joins some of the box's."""
    groups: list[list[tuple[int, int, int]]] = [[]]
    sizes = accumulate(value.frame, mul)
    for *axis, so_far in zip(value.frame, value.starts, value.extents, sizes, strict=True):
        if axis[0] > 1:
            groups[-1].append((axis[0], axis[1], axis[2]))
            if so_far in cuts:
                groups.append([])
    result = []
    for group in groups[:-1] or [[]]:
        starts, length, stride = [0], 1, 1
        for size, start, extent in reversed(group):
            if length == stride:
                starts, length = [start * stride], extent * stride
            else:
                starts = [i * stride + run for i in range(start, start + extent) for run in starts]
            stride *= size
        result.append((starts, length))
    return result


def _byte_runs(value: Value) -> list[Runs]:
    """A box's runs of bytes, since bytes are the only axis that all views of a memory share."""
    assert value.placement
    (offset, strides), size_bytes = value.address, value.placement.element_bytes
    starts, length = [offset], 1
    for stride, extent in sorted(zip(strides, value.valid, strict=True)):
        if stride == length:
            length *= extent
        elif stride:
            starts = [start + step * stride for step in range(extent) for start in starts]
    return [([start * size_bytes for start in starts], length * size_bytes)]


def _have_one_layout(boxes: Sequence[Value]) -> bool:
    """Whether all their frames are the same dense elements, at most in other shapes."""
    placements = {placement for box in boxes if (placement := box.placement)}
    spans = {(p.offset_bytes, p.span, p.element_bytes) for p in placements}
    return len(spans) <= 1 and all(placement.is_dense for placement in placements)


class Footprints:
    """For each cell of a memory, the level and op of its last write and of its latest read."""

    def __init__(self, boxes: Sequence[Value]) -> None:
        if _have_one_layout(boxes):
            frames = {box.frame for box in boxes}
            cuts = set.intersection(*(set(accumulate(frame, mul)) for frame in frames))
            runs = {box: _runs(box, cuts) for box in dict.fromkeys(boxes)}
        else:
            runs = {box: _byte_runs(box) for box in dict.fromkeys(boxes)}
        numbers = []
        for along_axis in zip(*runs.values(), strict=True):
            edges = {
                s + end for starts, length in along_axis for s in starts for end in (0, length)
            }
            numbers.append({edge: number for number, edge in enumerate(sorted(edges))})
        self.cells = {box: _index(box_runs, numbers) for box, box_runs in runs.items()}
        shape = (5, *(len(edges) - 1 for edges in numbers))
        table = np.full(shape, NOBODY, np.int32)
        self.write_level, self.writer, self.read_level, self.reader, self._last_read = table
        # A cell's reads since its last write form a chain: each is an op, and the read before it.
        self._reads: list[tuple[int, int]] = []

    def users(self, box: Value, with_readers: bool) -> set[int] | None:
        """The ops that last wrote the box, and those that have read it since. None if very many."""
        cells = self.cells[box]
        found = set(np.unique(self.writer[cells])[: MOST_AWAITED + 2].tolist()) - {NOBODY}
        for read in np.unique(self._last_read[cells]).tolist() if with_readers else ():
            while read >= 0 and len(found) <= MOST_AWAITED:
                op_number, read = self._reads[read]
                found.add(op_number)
            if read != NOBODY:
                return None
        return found if len(found) <= MOST_AWAITED else None

    def note_read(self, box: Value, level: int, op_number: int) -> None:
        cells = self.cells[box]
        levels, readers = self.read_level[cells], self.reader[cells]
        shared = np.where((levels == level) & (readers != op_number), SEVERAL, readers)
        self.reader[cells] = np.where(levels < level, op_number, shared)
        self.read_level[cells] = np.maximum(levels, level)
        earlier = np.unique(last_reads := self._last_read[cells])
        if len(earlier) > MOST_AWAITED:
            self._last_read[cells] = SEVERAL
        else:
            self._last_read[cells] = len(self._reads) + earlier.searchsorted(last_reads)
            self._reads += [(op_number, read) for read in earlier.tolist()]

    def note_write(self, box: Value, level: int, op_number: int) -> None:
        self.write_level[self.cells[box]] = level
        self.writer[self.cells[box]] = op_number
        self._last_read[self.cells[box]] = NOBODY


def _index(runs: Sequence[Runs], numbers: Sequence[dict[int, int]]) -> Any:
    spans = [
        [range(number[start], number[start + length]) for start in starts]
        for (starts, length), number in zip(runs, numbers, strict=True)
    ]
    if all(len(axis) == 1 for axis in spans):
        return tuple(slice(span.start, span.stop) for (span,) in spans)
    return np.ix_(*([cell for span in axis for cell in span] for axis in spans))
