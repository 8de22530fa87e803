"""Ascend's accesses by a tile of indices, and its hints. `shapes` has its slices of a tile."""

from collections.abc import Sequence
from enum import Enum
from functools import reduce
from typing import Any

from farm.frontends.tracing.unknown_names import Words
from farm.frontends.triton.language.arithmetic import logical_and
from farm.frontends.triton.language.casts import cast
from farm.frontends.triton.language.compilation import error
from farm.frontends.triton.language.dtypes import int64
from farm.frontends.triton.language.memory import load, store
from farm.frontends.triton.language.shapes import (
    arange,
    get_element,
    ravel,
    with_axis,
    with_element,
)
from farm.frontends.triton.language.tensors import builtin, checked_axis, reshaped, tensor


class PIPE(Enum, metaclass=Words):
    PIPE_S, PIPE_V, PIPE_M, PIPE_MTE1, PIPE_MTE2, PIPE_MTE3, PIPE_ALL, PIPE_FIX = range(8)


class scope:
    """Says which kind of core runs the statements under a `with`. The passes decide that here."""

    def __init__(self, core_mode: str = "", **options: Any) -> None:
        pass


@builtin
def compile_hint(ptr: Any, hint_name: str, hint_val: Any = None) -> None:
    """A hint changes no value."""


@builtin
def multibuffer(src: tensor, size: int) -> None:
    """The passes choose which buffers to double, as the launch option of this name allows."""


@builtin
def sync_block_set(sender: str, receiver: str, event_id: Any, *pipes: PIPE, **named: PIPE) -> None:
    """The passes themselves order the work of a block's cube core and vector cores."""
    if {sender, receiver} != {"cube", "vector"}:
        raise error(f"a signal goes between 'cube' and 'vector', not {sender!r} and {receiver!r}")


@builtin
def sync_block_wait(sender: str, receiver: str, event_id: Any, *pipes: PIPE, **named: PIPE) -> None:
    sync_block_set(sender, receiver, event_id)


def set_element(tensor: tensor, indices: Any, values: Any) -> tensor:
    if getattr(indices, "shape", ()):
        indices = [get_element(indices, axis) for axis in range(indices.numel)]
    return with_element(tensor, indices, values)


def _on_axis(row: tensor, axis: int, rank: int) -> Any:
    return reshaped(row, with_axis((1,) * rank, axis, row.numel))


def _places(shape: Sequence[int], starts: Sequence[Any]) -> list[Any]:
    """For each axis, the places of a tile of this shape that begins at `starts`."""
    if len(starts) != len(shape):
        raise error(f"a tile of rank {len(shape)} needs as many offsets, not {len(starts)}")
    pairs = enumerate(zip(shape, starts, strict=True))
    return [_on_axis(arange(0, size), axis, len(shape)) + start for axis, (size, start) in pairs]


def _below(places: Sequence[Any], ends: Sequence[Any]) -> list[Any]:
    return [place < end for place, end in zip(places, ends, strict=True)]


def _pointers(base: Any, places: Sequence[Any], strides: Sequence[Any]) -> Any:
    for place, stride in zip(places, strides, strict=True):
        base = base + cast(place, int64) * stride
    return base


def _dense_strides(shape: Sequence[Any]) -> list[Any]:
    strides = [1]
    for size in shape[:0:-1]:
        strides.insert(0, strides[0] * size)
    return strides


def _indexed(
    base: tensor,
    shape: Sequence[int],
    index: Any,
    bound: Any,
    dim: int,
    strides: Any,
    ends: Any,
    starts: Any,
) -> tuple[Any, Any]:
    """The pointers and the mask of a window whose places along `dim` are replaced by `index`."""
    places = _places(shape, starts)
    mask = reduce(logical_and, [*_below(places, ends), index >= 0, index < bound])
    return _pointers(base, with_axis(places, checked_axis(dim, len(shape)), index), strides), mask


@builtin
def index_select_simd(
    src: tensor, dim: int, index: tensor, src_shape: Any, src_offset: Any, read_shape: Any
) -> tensor:
    rank = len(src_shape)
    dim = checked_axis(dim, rank)
    places = _places(with_axis(read_shape, dim, 1), src_offset)
    inside = [each for axis, each in enumerate(_below(places, src_shape)) if axis != dim]
    places[dim] = _on_axis(index, dim, rank)
    pointers = _pointers(src, places, _dense_strides(src_shape))
    return load(pointers, reduce(logical_and, inside) if inside else None)


@builtin
def gather_out_to_ub(
    src: tensor,
    index: tensor,
    index_boundary: Any,
    dim: int,
    src_stride: Any,
    end_offset: Any,
    start_offset: Any,
    other: Any = None,
) -> tensor:
    window = (src_stride, end_offset, start_offset)
    return load(*_indexed(src, index.shape, index, index_boundary, dim, *window), other)


@builtin
def scatter_ub_to_out(
    ptr: tensor,
    value: Any,
    index: tensor,
    index_boundary: Any,
    dim: int,
    dst_stride: Any,
    end_offset: Any,
    start_offset: Any,
) -> None:
    window = (dst_stride, end_offset, start_offset)
    pointers, mask = _indexed(ptr, index.shape, index, index_boundary, dim, *window)
    store(pointers, value, mask)


@builtin
def index_put(
    ptr: tensor,
    index: tensor,
    value: tensor,
    dim: int,
    index_boundary: Any,
    end_offset: Any,
    start_offset: Any,
    dst_stride: Any,
) -> None:
    rank, window = len(value.shape), (dst_stride, end_offset, start_offset)
    rows = _on_axis(ravel(index), checked_axis(dim, rank), rank)
    pointers, mask = _indexed(ptr, value.shape, rows, index_boundary, dim, *window)
    store(pointers, value, mask)


# Release 3.2.0 has two of these in `extra.ascend.libdevice`, with other parameters.


def gather_by_shape(
    src: tensor,
    index_tile: tensor,
    index_boundary: Any,
    dim: int,
    src_stride: Any,
    index_shape: Any,
    offsets: Any,
    other: Any = None,
) -> tensor:
    window = (src_stride, index_shape, offsets)
    return gather_out_to_ub(src, index_tile, index_boundary, dim, *window, other)


def put_by_shape(
    ptr: tensor, index: tensor, value: tensor, dim: int, dst_shape: Any, dst_offset: Any
) -> None:
    ends, starts = with_axis(dst_shape, dim, index.numel), with_axis(dst_offset, dim, 0)
    index_put(ptr, index, value, dim, dst_shape[dim], ends, starts, _dense_strides(dst_shape))
