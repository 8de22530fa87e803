"""Block pointers: windows of a strided tensor in global memory."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import nan
from typing import Any

from farm.blocks.ir import Access, Shape
from farm.frontends.triton.language import dtypes
from farm.frontends.triton.language.arithmetic import add, mul, sub
from farm.frontends.triton.language.casts import integer_scalar
from farm.frontends.triton.language.compilation import error
from farm.frontends.triton.language.dtypes import int32, int64
from farm.frontends.triton.language.tensors import (
    builtin,
    checked_axis,
    checked_shape,
    described,
    listed,
    tensor,
)


@dataclass(frozen=True, eq=False)
class Window:
    base: tensor
    shape: tuple[tensor, ...]  # of the whole tensor
    strides: tuple[tensor, ...]
    offsets: tuple[tensor, ...]
    block_shape: Shape

    @property
    def block_type(self) -> dtypes.block_type:
        return dtypes.block_type(pointee(self.base), self.block_shape)

    def access(self, checked_axes: Any) -> Access:
        """Lanes that lie outside the whole tensor along one of these axes take no part."""
        rank, first = len(self.shape), self.base
        for offset, stride in zip(self.offsets, self.strides, strict=True):
            first = add(first, mul(offset, stride))
        starts, stops = [None] * rank, [None] * rank
        for axis in listed(() if checked_axes is None else checked_axes):
            axis = checked_axis(axis, rank)
            starts[axis] = sub(0, self.offsets[axis].to(int64)).handle
            stops[axis] = sub(self.shape[axis], self.offsets[axis]).handle
        strides = tuple(stride.handle for stride in self.strides)
        return Access(first.memory, first.handle, strides, tuple(starts), tuple(stops))


class BlockPointer(Window):
    """Its `load` and `store` are added beside those of other pointers."""

    @property
    def dtype(self) -> dtypes.dtype:
        return dtypes.pointer_type(self.block_type)

    type = dtype

    def advance(self, offsets: Any) -> BlockPointer:
        steps = listed(offsets)
        moves = per_axis(steps, int32, "offsets", len(self.shape))
        moved = (
            old if isinstance(step, int) and not step else add(old, move)
            for old, step, move in zip(self.offsets, steps, moves, strict=True)
        )
        return replace(self, offsets=tuple(moved))


def pointee(pointer: Any) -> dtypes.dtype:
    if isinstance(pointer, tensor) and isinstance(pointer.dtype, dtypes.pointer_type):
        return pointer.dtype.element_ty
    raise error(f"a pointer is needed here, not {described(pointer)}")


def padding_of(option: str | None, element: dtypes.dtype) -> float:
    if option not in (None, "", "zero", "nan"):
        raise error(f"padding_option is 'zero' or 'nan', not {option!r}")
    if option == "nan" and not element.is_floating():
        raise error(f"padding_option 'nan' needs floats, not {element}")
    return nan if option == "nan" else 0


def per_axis(items: Any, dtype: dtypes.dtype, what: str, rank: int) -> tuple[tensor, ...]:
    if len(items := listed(items)) != rank:
        raise error(f"a block of rank {rank} needs {rank} {what}, not {len(items)}")
    return tuple(integer_scalar(item, dtype, f"each of the {what}") for item in items)


def window_fields(
    base: Any, shape: Any, strides: Any, offsets: Any, block_shape: Any
) -> tuple[tensor, tuple[tensor, ...], tuple[tensor, ...], tuple[tensor, ...], Shape]:
    pointee(base)
    if base.shape:
        raise error(f"a block's base must be one pointer, not {base}")
    rank = len(block_shape := checked_shape(block_shape))
    return (
        base,
        per_axis(shape, int64, "sizes", rank),
        per_axis(strides, int64, "strides", rank),
        per_axis(offsets, int32, "offsets", rank),
        block_shape,
    )


@builtin
def make_block_ptr(
    base: tensor, shape: Any, strides: Any, offsets: Any, block_shape: Any, order: Any
) -> BlockPointer:
    pointer = BlockPointer(*window_fields(base, shape, strides, offsets, block_shape))
    if sorted(listed(order)) != list(range(len(pointer.shape))):
        raise error(f"order needs each of the block's {len(pointer.shape)} axes once, not {order}")
    return pointer


@builtin
def advance(base: BlockPointer, offsets: Any) -> BlockPointer:
    if not isinstance(base, BlockPointer):
        raise error(f"advance needs a block pointer, not {described(base)}")
    return base.advance(offsets)
