"""The named reductions, scans and sorts."""

from collections.abc import Callable
from typing import Any

from farm.blocks.ir import Value
from farm.frontends.tracing.unknown_names import named
from farm.frontends.triton.language.arithmetic import logical_and, mapped, sub
from farm.frontends.triton.language.casts import cast
from farm.frontends.triton.language.combining import along, finished
from farm.frontends.triton.language.compilation import error, writer
from farm.frontends.triton.language.dtypes import bfloat16, dtype, float32, int1, int32
from farm.frontends.triton.language.functions import float_type
from farm.frontends.triton.language.shapes import part_along, with_element, zeros
from farm.frontends.triton.language.tensors import checked_axis, method, tensor, to_tensor, wrapped


def _numbers(input: Any) -> tensor:
    if (x := to_tensor(input)).dtype.is_ptr():
        raise error(f"numbers are needed here, not {x}")
    return x


def _reduced(function: str, x: tensor, axis: int | None, keep_dims: bool) -> tensor:
    tile, tile_axis = along(_numbers(x), axis)
    result = wrapped(writer().reduce(function, tile.handle, tile_axis))
    return finished(result, len(x.shape), axis, keep_dims)


def _accumulated(input: Any, dtype: dtype | None) -> tensor:
    """Ascend adds in the input's type, however small, except for bfloat16 and bools."""
    x = _numbers(input)
    return cast(x, dtype or {bfloat16: float32, int1: int32}.get(x.dtype, x.dtype))


@method
def sum_(
    input: Any, axis: int | None = None, keep_dims: bool = False, dtype: dtype | None = None
) -> tensor:
    return _reduced("add", _accumulated(input, dtype), axis, keep_dims)


def _define_extreme(name: str) -> None:
    def extreme(
        input: Any,
        axis: int | None = None,
        return_indices: bool = False,
        return_indices_tie_break_left: bool = True,
        keep_dims: bool = False,
        propagate_nan: Any = False,
    ) -> Any:
        x = _numbers(input)
        if x.dtype == bfloat16 or (x.dtype.is_floating() and not return_indices):
            x = cast(x, float32)
        best = _reduced(name, x, axis, keep_dims)
        return (best, place(x, axis, keep_dims=keep_dims)) if return_indices else best

    def place(
        input: Any, axis: int | None, tie_break_left: bool = True, keep_dims: bool = False
    ) -> tensor:
        x = _numbers(input)
        x = cast(x, float32) if x.dtype == bfloat16 else x
        return _reduced(f"arg{name}", x, axis, keep_dims)

    method(named(name, extreme))
    method(named(f"arg{name}", place))


_define_extreme("max")
_define_extreme("min")


def _bitwise(function: str) -> Callable[..., tensor]:
    def reduction(input: tensor, axis: int | None = None, keep_dims: bool = False) -> tensor:
        if not input.dtype.is_int():
            raise error(f"a reduction by {function} needs integers, not {input.dtype}")
        return _reduced(function, input, axis, keep_dims)

    return reduction


method(named("xor_sum", _bitwise("xor")))
method(named("reduce_or", _bitwise("or")))


def _running(function: str) -> Callable[..., tensor]:
    def scan(
        input: tensor, axis: int = 0, reverse: bool = False, dtype: dtype | None = None
    ) -> tensor:
        x = _accumulated(input, dtype)
        axis = checked_axis(axis, len(x.shape))
        return wrapped(writer().scan(function, x.handle, axis, bool(reverse)))

    return scan


method(named("cumsum", _running("add")))
method(named("cumprod", _running("mul")))


@method
def softmax(
    x: tensor, dim: int | None = None, keep_dims: bool = False, ieee_rounding: bool = False
) -> tensor:
    result_type = float_type("softmax", x)
    wide, axis = cast(x, float32), int(dim or 0)
    powers = mapped("exp", float32, sub(wide, _reduced("max", wide, axis, keep_dims=True)))
    return cast(powers / _reduced("add", powers, axis, keep_dims=True), result_type)


@method
def sort(x: tensor, dim: int | None = None, descending: bool = False) -> tensor:
    axis = checked_axis(-1 if dim is None else dim, len(x.shape))
    return wrapped(writer().sort(_numbers(x).handle, axis, bool(descending)))


@method
def bitonic_merge(x: tensor, dim: int | None = None, descending: bool = False) -> tensor:
    return sort(x, dim, descending)


@method
def topk(x: tensor, k: int, dim: int | None = None, descending: bool = True) -> tensor:
    axis = checked_axis(-1 if dim is None else dim, len(x.shape))
    return part_along(sort(x, axis, descending), axis, 0, k)


@method
def histogram(input: tensor, num_bins: int, mask: Any = None) -> tensor:
    if len(input.shape) != 1 or not input.dtype.is_int():
        raise error(f"histogram needs a row of integers, not {input}")

    def count(index: Value, counts: list[Value]) -> list[Value]:
        matches: Any = input == wrapped(index)
        total = sum_(matches if mask is None else logical_and(matches, mask))
        return [with_element(wrapped(counts[0]), wrapped(index), total).handle]

    blank = zeros(num_bins, int32)
    return wrapped(*writer().repeat(range(num_bins), [blank.handle], count))
