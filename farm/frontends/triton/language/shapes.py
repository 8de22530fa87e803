"""Makes tiles, and rearranges their elements."""

from collections.abc import Sequence
from math import prod
from typing import Any

from farm.blocks.ir import Shape, Value
from farm.frontends.triton.language import dtypes
from farm.frontends.triton.language.arithmetic import add, computed_in
from farm.frontends.triton.language.casts import cast, converted, integer_scalar, scalar
from farm.frontends.triton.language.compilation import error, writer
from farm.frontends.triton.language.dtypes import dtype, int32
from farm.frontends.triton.language.tensors import (
    builtin,
    checked_axis,
    checked_shape,
    common_shape,
    constant_int,
    listed,
    method,
    reshaped,
    spread,
    tensor,
    to_tensor,
)

GRID_AXES = 3


def _grid_axis(axis: Any) -> int:
    if constant_int(axis, "the grid's axis") not in range(GRID_AXES):
        raise error(f"the grid's axis must be 0, 1 or 2, not {axis}")
    return int(axis)


@builtin
def program_id(axis: int) -> tensor:
    return tensor(writer().block_index(_grid_axis(axis)), int32)


@builtin
def num_programs(axis: int) -> tensor:
    return tensor(writer().block_count(_grid_axis(axis)), int32)


@builtin
def arange(start: int, end: int) -> Any:
    start, end = (constant_int(bound, "each of arange's arguments") for bound in (start, end))
    if not int32.get_int_min_value() <= start < end <= int32.get_int_max_value() + 1:
        raise error(f"arange needs start < end, both within int32, not {start} and {end}")
    lanes = tensor(writer().iota(*checked_shape(end - start)), int32)
    return add(lanes, start) if start else lanes


@builtin
def full(shape: Any, value: Any, dtype: dtype) -> tensor:
    value = scalar(value, "the value of tl.full") if isinstance(value, tensor) else value
    return converted(value, dtypes.usable(dtype), checked_shape(shape))


@builtin
def zeros(shape: Any, dtype: dtype) -> tensor:
    return full(shape, 0, dtype)


@builtin
def zeros_like(input: tensor) -> tensor:
    return zeros(input.shape, input.dtype)


@builtin
def broadcast(input: Any, other: Any) -> tuple[tensor, tensor]:
    common = common_shape((input, other))
    return spread(to_tensor(input), common), spread(to_tensor(other), common)


@method
def broadcast_to(input: Any, *sizes: Any, shape: Any = None) -> tensor:
    return spread(to_tensor(input), checked_shape(shape or sizes))


@method
def reshape(input: Any, *sizes: Any, shape: Any = None, can_reorder: bool = False) -> tensor:
    x, shape = to_tensor(input), checked_shape(shape or sizes)
    if prod(shape) != x.numel:
        raise error(f"reshape cannot turn {list(x.shape)} into {list(shape)}: their sizes differ")
    return reshaped(x, shape)


@method
def view(input: Any, *sizes: Any, shape: Any = None) -> tensor:
    return reshape(input, *sizes, shape=shape)


@method
def ravel(x: tensor, can_reorder: bool = False) -> tensor:
    return reshaped(x, (x.numel,))


@method
def item(input: tensor) -> tensor:
    return scalar(input, "the operand of item")


@method
def expand_dims(input: Any, axis: Any) -> tensor:
    x, axes = to_tensor(input), listed(axis)
    rank, sizes = len(x.shape) + len(axes), iter(x.shape)
    new_axes = {checked_axis(each, rank) for each in axes}
    if len(new_axes) < len(axes):
        raise error(f"expand_dims got an axis twice in {list(axes)}")
    return reshaped(x, tuple(1 if each in new_axes else next(sizes) for each in range(rank)))


@method
def unsqueeze(x: tensor, dim: int) -> tensor:
    return expand_dims(x, dim)


@method
def squeeze(x: tensor, dim: int) -> tensor:
    axis = checked_axis(dim, len(x.shape))
    if x.shape[axis] != 1:
        raise error(f"squeeze needs an axis of size 1, but axis {dim} of {x} is longer")
    return reshaped(x, x.shape[:axis] + x.shape[axis + 1 :])


@method
def permute(input: tensor, *axes: Any, dims: Any = None) -> tensor:
    rank = len(input.shape)
    order = [checked_axis(axis, rank) for axis in listed(dims or axes)]
    if sorted(order) != list(range(rank)):
        raise error(f"permute needs each of the {rank} axes once, not {order}")
    return input.holding(writer().permute(input.handle, order))


@method
def trans(input: tensor, *axes: Any, dims: Any = None) -> tensor:
    if (rank := len(input.shape)) < 2 and not (dims or axes):
        raise error(f"a transpose needs at least two axes, but this is {input}")
    return permute(input, dims or listed(axes) or (*range(rank - 2), rank - 1, rank - 2))


def with_axis(shape: Sequence[Any], axis: int, size: Any) -> tuple[Any, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _starts(x: tensor, offsets: Any, sizes: Shape, steps: Shape) -> list[Value]:
    """The first place of a window. Whether the window overhangs is judged where it is used."""
    offsets = listed(offsets)
    if not len(offsets) == len(sizes) == len(steps) == len(x.shape):
        raise error(f"a window of {x} needs {len(x.shape)} each of offsets, sizes and strides")
    for axis, offset in enumerate(offsets):
        if isinstance(offset, int) and not 0 <= offset < x.shape[axis]:
            raise error(f"place {offset} along axis {axis} lies outside {x}")
    return [integer_scalar(offset, int32, "an offset in a tile").handle for offset in offsets]


def _steps(strides: Any) -> Shape:
    return tuple(constant_int(stride, "a window's stride") for stride in listed(strides))


@method
def extract_slice(ful: tensor, offsets: Any, sizes: Any, strides: Any) -> tensor:
    shape, steps = checked_shape(sizes), _steps(strides)
    starts = _starts(ful, offsets, shape, steps)
    return ful.holding(writer().slice(ful.handle, starts, shape, steps))


@method
def insert_slice(ful: tensor, sub: tensor, offsets: Any, sizes: Any, strides: Any) -> tensor:
    shape, steps = checked_shape(sizes), _steps(strides)
    if sub.dtype != ful.dtype or sub.shape != shape or sub.memory != ful.memory:
        raise error(f"insert_slice needs a part that is {ful.dtype}{list(shape)}, not {sub}")
    starts = _starts(ful, offsets, shape, steps)
    return ful.holding(writer().insert(ful.handle, sub.handle, starts, steps))


@method
def get_element(src: tensor, indice: Any) -> tensor:
    ones = (1,) * len(src.shape)
    return reshaped(extract_slice(src, indice, ones, ones), ())


def with_element(x: tensor, indices: Any, element: Any) -> tensor:
    ones = (1,) * len(x.shape)
    return insert_slice(x, converted(element, x.dtype, ones), indices, ones, ones)


def part_along(x: tensor, axis: int, start: Any, size: int = 1, step: int = 1) -> tensor:
    rank = len(x.shape)
    offsets, steps = with_axis((0,) * rank, axis, start), with_axis((1,) * rank, axis, step)
    return extract_slice(x, offsets, with_axis(x.shape, axis, size), steps)


def replaced_along(x: tensor, axis: int, start: Any, part: tensor) -> tensor:
    rank = len(x.shape)
    return insert_slice(x, part, with_axis((0,) * rank, axis, start), part.shape, (1,) * rank)


def _subscript(x: tensor, index: Any) -> tensor:
    for axis, each in enumerate(listed(index)):
        if each is None and axis <= len(x.shape):
            x = expand_dims(x, axis)
        elif not (isinstance(each, slice) and each.start is each.stop is each.step is None):
            raise error(
                f"{x} takes only None and : as indices, for each of its axes; "
                "use tl.extract_slice or tl.get_element for a part"
            )
    return x


tensor.__getitem__ = _subscript  # type: ignore[misc]
tensor.T = property(trans)  # type: ignore[attr-defined]


@builtin
def cat(input: tensor, other: tensor, can_reorder: bool = False, dim: int = 0) -> tensor:
    axis, common = checked_axis(dim, len(input.shape)), computed_in(input, other)
    if with_axis(input.shape, axis, 0) != with_axis(other.shape, axis, 0):
        raise error(f"{input} and {other} cannot be put together along axis {axis}")
    first = input.shape[axis]
    whole = zeros(with_axis(input.shape, axis, first + other.shape[axis]), common)
    whole = replaced_along(whole, axis, 0, cast(input, common))
    return replaced_along(whole, axis, first, cast(other, common))


@builtin
def join(a: Any, b: Any) -> tensor:
    a, b = broadcast(a, b)
    return cat(expand_dims(a, -1), expand_dims(b, -1), dim=-1)


@method
def split(a: tensor) -> tuple[tensor, ...]:
    if a.shape[-1:] != (2,):
        raise error(f"split needs a last axis of size 2, but this is {a}")
    return tuple(squeeze(part_along(a, len(a.shape) - 1, half), -1) for half in range(2))


@builtin
def interleave(a: Any, b: Any) -> tensor:
    pairs = join(a, b)
    return reshaped(pairs, (*pairs.shape[:-2], prod(pairs.shape[-2:])))


@method
def flip(x: tensor, dim: int | None = None) -> tensor:
    axis = checked_axis(-1 if dim is None else dim, len(x.shape))
    return part_along(x, axis, x.shape[axis] - 1, x.shape[axis], step=-1)


@method
def gather(src: tensor, index: tensor, axis: int) -> tensor:
    axis = checked_axis(axis, len(src.shape))
    if not index.dtype.is_int() or with_axis(src.shape, axis, 0) != with_axis(index.shape, axis, 0):
        raise error(
            f"gather from {src} needs integer indices of the same sizes but along axis {axis}, "
            f"not {index}"
        )
    return src.holding(writer().pick(src.handle, cast(index, int32).handle, axis))
