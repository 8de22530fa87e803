"""Takes and puts whole slices by a list of indices. A row of the last axis moves in one piece."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from farm.frontends.pypto.graph import Shape, Value
from farm.frontends.pypto.operations.indexing import (
    as_rows,
    checked_indices,
    positions_of,
    put,
    take,
)
from farm.frontends.pypto.operations.primitives import (
    Steps,
    axis_of,
    copied,
    dense,
    moving_tile,
    nothing,
    with_shape,
)
from farm.frontends.pypto.tensors import Tensor, number_for, value_of
from farm.frontends.pypto.tracing import own_tile
from farm.frontends.tracing.faults import fault


def _with_size(shape: Shape, axis: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _in_rows(shape: Shape, axis: int) -> tuple[Shape, int]:
    """The axes that count rows, and a row's length. Along the last axis a row is one element."""
    return (shape, 1) if axis == len(shape) - 1 else (shape[:-1], shape[-1])


def _rows_at(index: Value, chosen: Shape, among: Shape, axis: int) -> Value:
    """The numbers of the `chosen` rows, whose places along `axis` are given by `index`."""
    along = index.rearranged([0 if other == axis else None for other in range(len(chosen))])
    if along.valid != chosen:
        along = Steps(own_tile(chosen)).generate("copy", [along], chosen, chosen, index.dtype)
    return positions_of(along, among, axis)


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The axis is replaced by all the axes of `index`."""
    value, indices = value_of(input), value_of(index)
    axis, count = axis_of(value, dim), prod(indices.valid)
    shape = _with_size(value.shape, axis, *indices.shape)
    valid = _with_size(value.valid, axis, *indices.valid)
    if 0 in valid:
        return Tensor._of(nothing(shape, valid, value.dtype))
    among, width = _in_rows(value.valid, axis)
    if value.is_empty:
        raise fault(f"an access out of bounds: {input} has nothing valid along axis {axis}")
    table = dense(value if value.is_in_order else copied(value), (prod(among), width))
    positions = _rows_at(dense(indices, (count,)), _with_size(among, axis, count), among, axis)
    return Tensor._of(with_shape(dense(take(table, positions), valid), shape))


def _put_slices(
    name: str, target: Value, shape: Shape, axis: int, index: Value, source: Value, function: str
) -> None:
    """`shape` is the one in which the target is indexed."""
    wanted = _with_size(shape, axis, index.shape[0])
    if (index.rank, source.dtype, source.shape) != (1, target.dtype, wanted):
        raise fault(
            f"{name} takes a list of indices and, in the target's dtype, a source of "
            f"{list(wanted)}, not {Tensor._of(index)} and {Tensor._of(source)}"
        )
    count = min(index.valid[0], source.valid[axis])
    source = source.cropped(_with_size(source.valid, axis, count))
    if not source.is_empty:
        (among, pitch), (chosen, width) = _in_rows(shape, axis), _in_rows(source.valid, axis)
        positions = _rows_at(index.cropped([count]), chosen, among, axis)
        put(as_rows(target, pitch), positions, dense(source, (prod(chosen), width)), function)


def index_add_(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1
) -> Tensor:
    addend, indices, target = value_of(source), value_of(index), input._storage()
    if alpha != 1:
        addend = Steps(moving_tile(addend))("mul", addend, number_for(addend.dtype, alpha))
    _put_slices("index_add", target, target.shape, axis_of(target, dim), indices, addend, "add")
    return input


def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1
) -> Tensor:
    return index_add_(Tensor._of(value_of(input)), dim, index, source, alpha=alpha)


def index_put_(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> None:
    """`input[indices[0][i], indices[1][i], ...] = values[i]`."""
    lists, source, target = list(map(value_of, indices)), value_of(values), input._storage()
    if not 1 <= len(lists) <= target.rank or len({each.shape for each in lists}) > 1:
        raise fault(f"index_put_ takes 1 to {target.rank} equally long lists, not {list(indices)}")
    flat = lists[0]
    for index, size in zip(lists[1:], target.shape[1:], strict=False):
        # The first list's range is checked with the result, which is negative if another's is bad.
        do, inside = checked_indices(index, size)
        flat = do(
            "select",
            inside,
            do("add", do("mul", flat, size, dtype="int64"), index, dtype="int64"),
            -1,
        )
    shape = (prod(target.shape[: len(lists)]), *target.shape[len(lists) :])
    _put_slices("index_put_", target, shape, 0, flat, source, "add" if accumulate else "copy")
