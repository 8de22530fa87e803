"""Strided regions of global memory or of a buffer, and the slots that tiles rotate through."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import prod

from farm.device_sim import isa
from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.device_sim.program import Allocation, KernelError
from farm.device_sim.scalars import (
    Index,
    Int,
    Rotor,
    encode_all,
    is_constant,
    multiply_add,
    round_up,
)


@dataclass(eq=False, slots=True)  # it is not frozen, as that would double the cost of making one
class View:
    """What an instruction reads or writes. Offsets and strides count elements."""

    memory: str
    dtype: str
    shape: tuple[Int, ...]
    strides: tuple[Int, ...]
    offset: Int = 0
    base_address: int = 0  # bytes, in a buffer
    tensor: int = 0  # which of the Program's tensors or, in a buffer, of its allocations
    lock: Int = isa.NO_LOCK  # instructions that name one lock run in program order
    owner: Int = isa.OWN_CORE  # whose buffer, among the cores that have one
    _encoded: tuple[int, ...] = field(default=(), init=False, repr=False)

    def restride(self, shape: Sequence[Int], strides: Sequence[Int], offset: Int) -> View:
        place = (self.base_address, self.tensor, self.lock, self.owner)
        return View(self.memory, self.dtype, tuple(shape), tuple(strides), offset, *place)

    def on_core(self, index: Int) -> View:
        """The same place in another core's buffer. Only a signal can order its use."""
        return replace(self, owner=index, lock=isa.NO_LOCK)

    def window(self, starts: Sequence[Int], shape: Sequence[Int]) -> View:
        """The region of `shape` at `starts`. A shorter `shape` drops the leading axes."""
        if len(starts) != len(self.shape) or len(shape) > len(starts):
            raise KernelError(f"a window at {list(starts)} does not suit shape {list(self.shape)}")
        dropped = len(starts) - len(shape)
        offset = self.offset
        for start, size, whole, stride in zip(
            starts, (1,) * dropped + tuple(shape), self.shape, self.strides, strict=True
        ):
            known = isinstance(start, int) and isinstance(size, int) and isinstance(whole, int)
            if known and (start < 0 or start + size > whole):
                raise KernelError(
                    f"the window {list(shape)} at {list(starts)} is outside {list(self.shape)}"
                )
            offset = multiply_add(start, stride, offset)
        return self.restride(shape, self.strides[dropped:], offset)

    def permute(self, axes: Sequence[int]) -> View:
        return self.restride(
            [self.shape[axis] for axis in axes], [self.strides[axis] for axis in axes], self.offset
        )

    def transpose(self) -> View:
        """The last two axes swapped."""
        rank = len(self.shape)
        return self.permute([*range(rank - 2), rank - 1, rank - 2])

    def by_columns(self) -> View:
        """The last axis moved to the front."""
        return self.permute([-1, *range(len(self.shape) - 1)])

    def broadcast_to(self, shape: Sequence[Int]) -> View:
        """Repeat axes of size 1, and add leading ones, as NumPy does."""
        if shape is self.shape or (_known(shape) and _known(self.shape) and shape == self.shape):
            return self
        added = len(shape) - len(self.shape)
        if added < 0:
            raise KernelError(f"shape {list(self.shape)} does not broadcast to {list(shape)}")
        strides: list[Int] = [0] * added
        for own, stride, wanted in zip(self.shape, self.strides, shape[added:], strict=True):
            repeated = is_constant(own, 1)
            if not repeated and isinstance(own, int) and isinstance(wanted, int) and own != wanted:
                raise KernelError(f"shape {list(self.shape)} does not broadcast to {list(shape)}")
            strides.append(0 if repeated and not is_constant(wanted, 1) else stride)
        return self.restride(shape, strides, self.offset)

    def encode(self) -> tuple[int, ...]:
        if not self._encoded:
            self._encoded = self._encode()
        return self._encoded

    def _encode(self) -> tuple[int, ...]:
        padding = isa.RANK - len(self.shape)
        if padding < 0:
            raise KernelError(f"an instruction takes {isa.RANK} axes, not {len(self.shape)}")
        dtype = ELEMENT_TYPES[self.dtype]
        extents, strides = (*(1,) * padding, *self.shape), (*(0,) * padding, *self.strides)
        return (
            isa.MEMORIES.index(self.memory),
            dtype.code,
            dtype.size_bytes,
            self.tensor,
            self.base_address,
            *encode_all((self.owner, self.lock, self.offset, *extents, *strides)),
        )


def _known(shape: Sequence[Int]) -> bool:
    return Index not in map(type, shape)


def _fits_in(shape: Sequence[Int], whole: Sequence[int]) -> bool:
    """Whether it has the same axes, and no size that is known to be larger."""
    if len(shape) != len(whole):
        return False
    return all(isinstance(a, Index) or a <= b for a, b in zip(shape, whole, strict=True))


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple([prod(shape[axis + 1 :]) for axis in range(len(shape))])


@dataclass(frozen=True)
class TileSpec:
    """A tile that a kernel wants room for."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    streamed: bool = True  # gets several slots, so that its copies overlap other work
    packed: bool = False  # rows unpadded, as a reduction writes them

    def padded_shape(self, memory: str) -> tuple[int, ...]:
        """Rows start on 32 B blocks in UB; the cube's buffers hold whole fractals."""
        return _layout(tuple(self.shape), self.dtype, self.packed, memory)[0]

    def slot_bytes(self, memory: str) -> int:
        return _layout(tuple(self.shape), self.dtype, self.packed, memory)[1]


@lru_cache(maxsize=4096)  # a sweep lays out the same few tiles again and again
def _layout(
    shape: tuple[int, ...], dtype: str, packed: bool, memory: str
) -> tuple[tuple[int, ...], int]:
    """A tile's padded shape, and the bytes of a slot that holds it."""
    element_bytes = ELEMENT_TYPES[dtype].size_bytes
    block, shape = isa.BLOCK_BYTES // element_bytes, tuple(map(operator.index, shape))
    if memory != "ub":
        shape = tuple(round_up(size, max(block, isa.FRACTAL_ROWS)) for size in shape)
    elif not packed:
        shape = (*shape[:-1], round_up(shape[-1], block))
    return shape, round_up(prod(shape) * element_bytes, isa.ADDRESS_ALIGNMENT_BYTES[memory])


@dataclass(frozen=True, eq=False)
class Buffer:
    """The slots of one tile. Each has its own lock, so two pipes can work on two slots at once."""

    allocation: Allocation
    number: int  # among the Program's allocations
    strides: tuple[int, ...]
    first_lock: int
    rotor: Rotor

    def next(self, shape: Sequence[Int] | None = None) -> View:
        """Move on to the next slot, and return its first `shape` elements."""
        return self.slot(self.rotor.next(), shape)

    def current(self, shape: Sequence[Int] | None = None) -> View:
        return self.slot(self.rotor.position, shape)

    def slot(self, slot: Int, shape: Sequence[Int] | None = None) -> View:
        tile = self.allocation
        offset = slot * (tile.slot_bytes // ELEMENT_TYPES[tile.dtype].size_bytes)
        lock = slot + self.first_lock if self.first_lock else isa.NO_LOCK
        place = (self.strides, offset, tile.address, self.number, lock)
        if shape is not None and _fits_in(shape, tile.shape):  # most do, and need no `window`
            return View(tile.memory, tile.dtype, tuple(shape), *place)
        whole = View(tile.memory, tile.dtype, tile.shape, *place)
        return whole if shape is None else whole.window([0] * len(tile.shape), shape)
