"""Which of a launch's arguments are one memory, and where each lies in it.

A Program declares one tensor for each memory, so that values, hazards and L2 see it only once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from math import prod

import numpy as np

from farm.device_sim.scalars import ceil_div
from farm.device_sim.views import dense_strides

# Whether two strided arrays overlap is hard to decide. After this much work, we assume they do.
_MOST_OVERLAP_WORK = 100_000


@dataclass(frozen=True)
class Placement:
    """Where an argument lies in its memory. Its strides count its own elements."""

    argument: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    element_bytes: int
    offset_bytes: int = 0

    @property
    def offset(self) -> int:
        return self.offset_bytes // self.element_bytes

    @property
    def is_dense(self) -> bool:
        return self.strides == dense_strides(self.shape)

    @property
    def span(self) -> int:
        """The elements from its first to its last, with any gaps between them."""
        steps = zip(self.shape, self.strides, strict=True)
        return 0 if 0 in self.shape else 1 + sum((size - 1) * stride for size, stride in steps)

    @property
    def end_bytes(self) -> int:
        return self.offset_bytes + self.span * self.element_bytes

    def within(self, contents: np.ndarray, dtype: np.dtype) -> np.ndarray:
        strides_bytes = [stride * self.element_bytes for stride in self.strides]
        return np.ndarray(self.shape, dtype, contents, self.offset_bytes, strides_bytes)


@dataclass(frozen=True)
class Memory:
    """A dense array that holds one or more arguments. It has the narrowest one's dtype."""

    shape: tuple[int, ...]
    placements: tuple[Placement, ...]

    @classmethod
    def dense(cls, arguments: Sequence[int], shape: Sequence[int], element_bytes: int) -> "Memory":
        """The memory of arguments that are each the whole of it."""
        layout = (tuple(shape), dense_strides(shape), element_bytes)
        return cls(tuple(shape), tuple(Placement(number, *layout) for number in arguments))

    @property
    def arguments(self) -> list[int]:
        return [placement.argument for placement in self.placements]

    def placement_of(self, argument: int) -> Placement:
        return self.placements[self.arguments.index(argument)]

    @property
    def narrowest(self) -> Placement:
        return min(self.placements, key=lambda placement: placement.element_bytes)

    @property
    def size_bytes(self) -> int:
        return prod(self.shape) * self.narrowest.element_bytes

    def contents(self, arrays: Sequence[np.ndarray], *, copy: bool = False) -> np.ndarray:
        """The memory's values. Without `copy`, the result may be a view of one of the `arrays`."""
        dtype = arrays[self.narrowest.argument].dtype
        if not copy and (whole := self._whole_among(arrays)) is not None:
            return whole.reshape(-1).view(dtype).reshape(self.shape)
        contents = np.zeros(self.shape, dtype)
        for placement in self.placements:
            array = arrays[placement.argument]
            placement.within(contents, array.dtype)[...] = array
        return contents

    def write_back(self, contents: np.ndarray, arrays: Sequence[np.ndarray]) -> None:
        """Copy a kernel's results from `contents` to the arguments, unless it is a view of one."""
        if self._whole_among(arrays) is None:
            for placement in self.placements:
                array = arrays[placement.argument]
                array[...] = placement.within(contents, array.dtype)

    def _whole_among(self, arrays: Sequence[np.ndarray]) -> np.ndarray | None:
        members = (arrays[number] for number in self.arguments)
        dense = (array for array in members if array.flags.c_contiguous)
        return next((array for array in dense if array.nbytes == self.size_bytes), None)


def overlap(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether they have a byte in common. The even and the odd rows of a matrix have none."""
    try:
        return bool(np.shares_memory(first, second, _MOST_OVERLAP_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def repeats_elements(array: np.ndarray) -> bool:
    """Whether two of its indices may give one element, as in an expanded tensor."""
    reach_bytes = array.itemsize
    for stride, size in sorted(zip(array.strides, array.shape, strict=True)):
        if size > 1 and stride < reach_bytes:
            return array.size > 0
        reach_bytes += (size - 1) * stride
    return False


def shared_memories(arrays: Sequence[np.ndarray]) -> tuple[Memory, ...]:
    """A memory for each group of arguments that overlap, directly or through a third."""
    groups = list(range(len(arrays)))  # each is named by its first argument
    for pair in combinations(range(len(arrays)), 2):
        kept, joined = sorted(groups[number] for number in pair)
        if kept != joined and overlap(*(arrays[number] for number in pair)):
            groups = [kept if group == joined else group for group in groups]
    return tuple(
        _memory_of(
            {number: arrays[number] for number, group in enumerate(groups) if group == first}
        )
        for first in sorted(set(groups))
        if groups.count(first) > 1
    )


def _memory_of(arrays: dict[int, np.ndarray]) -> Memory:
    widest = max(arrays.values(), key=lambda array: array.itemsize)
    layouts = {(a.ctypes.data, a.shape, _strides(a), a.itemsize) for a in arrays.values()}
    if len(layouts) == 1:  # one view is made dense for a launch, however often it is passed
        return Memory.dense(list(arrays), widest.shape, widest.itemsize)
    start = min(array.ctypes.data for array in arrays.values())
    start -= (start - widest.ctypes.data) % widest.itemsize  # so that offsets are whole elements
    placements = tuple(
        Placement(number, array.shape, _strides(array), array.itemsize, array.ctypes.data - start)
        for number, array in arrays.items()
    )
    return Memory(_shape_holding(placements), placements)


def _strides(array: np.ndarray) -> tuple[int, ...]:
    """In elements. An axis of size 1 may have any stride, so it is given a dense array's."""
    axes = zip(array.shape, array.strides, dense_strides(array.shape), strict=True)
    return tuple(stride // array.itemsize if size > 1 else dense for size, stride, dense in axes)


def _shape_holding(placements: Sequence[Placement]) -> tuple[int, ...]:
    element_bytes = min(placement.element_bytes for placement in placements)
    size_bytes = max(placement.end_bytes for placement in placements)
    largest = _largest(placements)
    if largest.is_dense and largest.span * element_bytes == size_bytes:
        return largest.shape
    return rows_holding(placements, size_bytes)


def _largest(placements: Sequence[Placement]) -> Placement:
    return max(placements, key=lambda p: (prod(p.shape) * p.element_bytes, len(p.shape)))


def rows_holding(placements: Sequence[Placement], size_bytes: int) -> tuple[int, int]:
    """L2 is followed in rectangles, so the memory has the rows of its largest argument."""
    element_bytes = min(placement.element_bytes for placement in placements)
    largest = _largest(placements)
    axes = zip(largest.shape, largest.strides, strict=True)
    pitches = [stride * largest.element_bytes for size, stride in axes if size > 1 and stride > 1]
    row_bytes = min(pitches, default=size_bytes)
    return ceil_div(size_bytes, row_bytes), ceil_div(row_bytes, element_bytes)
