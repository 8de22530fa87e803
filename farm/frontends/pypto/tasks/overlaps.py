"""Which tiles of a producer each tile of a consumer reads. In doubt, it is taken to read more."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from math import prod
from operator import mul
from typing import NamedTuple

import numpy as np

from farm.frontends.pypto.graph import Shape, Value

MOST_PAIRS = 1 << 20  # past so many, tiles are not followed one by one
Pairs = tuple[np.ndarray, np.ndarray]  # the producer's tiles, and the consumer's that read them


class Walk(NamedTuple):
    """How the tiles of a grid, numbered row by row, cover a box."""

    frame: Shape
    starts: Shape
    extents: Shape
    counts: Shape  # of the grid's tiles
    steps: tuple[tuple[int, int] | None, ...]  # for each axis: the grid's axis, and a tile's size

    @classmethod
    def of(cls, box: Value, counts: Shape, steps: Sequence[tuple[int, int] | None]) -> Walk:
        """`steps` are for the value's own axes. Along one with None, every tile covers it all."""
        by_axis = dict(zip(box.axes, steps, strict=True))
        along_frame = tuple(by_axis.get(axis) for axis in range(len(box.frame)))
        return cls(box.frame, box.starts, box.extents, counts, along_frame)


@lru_cache(maxsize=64)
def pairs_of(written: Walk, read: Walk) -> Pairs | None:
    """None if there are too many."""
    readers = prod(read.counts)
    if max(readers, prod(written.counts)) > MOST_PAIRS:
        return None
    low, high = _reframed(*_corners(read), read.frame, written.frame)
    first = np.zeros((len(written.counts), readers), np.int64)
    sizes = first + np.array(written.counts)[:, None]
    meets = np.ones(readers, bool)
    for axis, step in enumerate(written.steps):
        start = np.maximum(low[axis] - written.starts[axis], 0)
        end = np.minimum(high[axis] - written.starts[axis], written.extents[axis] - 1)
        meets &= start <= end
        if step:
            along, size = step
            first[along], sizes[along] = start // size, end // size - start // size + 1
    repeats = sizes.prod(0) * meets
    if repeats.sum() > MOST_PAIRS:
        return None
    consumers = np.repeat(np.arange(readers), repeats)
    within = np.arange(len(consumers)) - (repeats.cumsum() - repeats)[consumers]
    producers = np.zeros_like(consumers)
    for axis, count in enumerate(written.counts):
        within, digit = np.divmod(within, sizes[axis, consumers])
        producers = producers * count + first[axis, consumers] + digit
    return producers, consumers


def _corners(walk: Walk) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last element of each tile, by axis of the frame."""
    positions = np.indices(walk.counts).reshape(len(walk.counts), -1)
    low = np.array(walk.starts)[:, None].repeat(positions.shape[1], 1)
    high = low + np.array(walk.extents)[:, None] - 1
    for axis, step in enumerate(walk.steps):
        if step:
            low[axis] += positions[step[0]] * step[1]
            high[axis] = np.minimum(high[axis], low[axis] + step[1] - 1)
    return low, high


def _reframed(
    low: np.ndarray, high: np.ndarray, old: Shape, new: Shape
) -> tuple[np.ndarray, np.ndarray]:
    """Boxes that hold the same elements, in another shape of the same memory."""
    if old == new:
        return low, high
    corners = np.zeros((2, len(new), low.shape[1]), np.int64)
    cuts = sorted({*accumulate(old, mul)} & {*accumulate(new, mul)})
    for old_axes, new_axes in zip(_runs(old, cuts), _runs(new, cuts), strict=True):
        # Within a run of axes that both shapes share, a box lies between its two corners.
        places = np.zeros_like(corners[:, 0])
        for axis in old_axes:
            places = places * old[axis] + (low[axis], high[axis])
        is_spread, stride = np.zeros(low.shape[1], bool), prod(new[axis] for axis in new_axes)
        for axis in new_axes:
            stride //= new[axis]
            digits = places // stride % new[axis]
            corners[:, axis] = np.where(is_spread, [[0], [new[axis] - 1]], digits)
            is_spread |= digits[0] != digits[1]
    return corners[0], corners[1]


def _runs(shape: Shape, cuts: Sequence[int]) -> list[list[int]]:
    """The axes that lead up to each of these running products."""
    products = list(accumulate(shape, mul))
    return [
        [axis for axis, so_far in enumerate(products) if before < so_far <= cut]
        for before, cut in zip([0, *cuts], cuts, strict=False)
    ]
