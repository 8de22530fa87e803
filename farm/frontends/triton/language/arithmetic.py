"""Operators, comparisons and selection, with Triton's promotion of types."""

from collections.abc import Callable
from enum import Enum
from functools import partial
from typing import Any

from farm.blocks.ir import COMPARISONS
from farm.frontends.triton.language import dtypes
from farm.frontends.triton.language.casts import anywhere, cast, converted
from farm.frontends.triton.language.compilation import error, writer
from farm.frontends.triton.language.constants import reflected
from farm.frontends.triton.language.dtypes import bfloat16, dtype, float32, int1, int64
from farm.frontends.triton.language.tensors import (
    as_number,
    builtin,
    common_shape,
    method,
    spread,
    tensor,
    to_tensor,
)

_OF_ONE_BIT = {"add": "xor", "sub": "xor", "mul": "and"}  # a bool wraps as any integer does


class PropagateNan(Enum):
    NONE = 0
    ALL = 0xFFFF


def dtype_of(x: Any) -> dtype:
    return x.dtype if isinstance(x, tensor) else dtypes.dtype_of_number(as_number(x))


def computed_in(x: Any, y: Any, divides: bool = False) -> dtype:
    """A Python number takes the tensor's type, unless it is of a higher kind, as a float is."""
    a, b = dtype_of(x), dtype_of(y)
    if a.is_ptr() or b.is_ptr():
        raise error(f"this operation does not take pointers, but got {a} and {b}")
    if isinstance(x, tensor) != isinstance(y, tensor):
        strong, weak = (a, b) if isinstance(x, tensor) else (b, a)
        if strong == weak or weak.kind().value <= strong.kind().value:
            a = b = strong
    return dtypes.promoted(a, b, divides)


def mapped(function: str, dtype: dtype, *operands: Any) -> Any:
    """One op of blocks, on operands that are first cast to `dtype` and broadcast."""
    shape = common_shape(operands)
    if dtype == int1:
        function = _OF_ONE_BIT.get(function, function)
    value = writer().map(function, *(converted(x, dtype, shape).handle for x in operands))
    return tensor(value, int1 if function in COMPARISONS else dtype)


def _moved(function: str, pointer: tensor, offset: Any) -> tensor:
    if not dtype_of(offset).is_int():
        raise error(f"a pointer moves by integers, not by {dtype_of(offset)}")
    return pointer.holding(mapped(function, int64, tensor(pointer.handle, int64), offset).handle)


@builtin
def add(x: Any, y: Any, sanitize_overflow: bool = True) -> Any:
    if dtype_of(y).is_ptr():
        x, y = y, x
    return _moved("add", x, y) if dtype_of(x).is_ptr() else mapped("add", computed_in(x, y), x, y)


@builtin
def sub(x: Any, y: Any, sanitize_overflow: bool = True) -> Any:
    return _moved("sub", x, y) if dtype_of(x).is_ptr() else mapped("sub", computed_in(x, y), x, y)


@builtin
def mul(x: Any, y: Any, sanitize_overflow: bool = True) -> Any:
    return mapped("mul", computed_in(x, y), x, y)


def _divide(x: Any, y: Any) -> Any:
    return mapped("div", dtypes.promoted(computed_in(x, y, divides=True), float32), x, y)


def _remainder(x: Any, y: Any) -> Any:
    return mapped("rem", computed_in(x, y, divides=True), x, y)


def _of_integers(function: str, symbol: str, x: Any, y: Any) -> Any:
    common = computed_in(x, y, divides=function == "div")
    if not common.is_int():
        raise error(f"unexpected type {common}: {symbol} needs integers")
    return mapped(function, common, x, y)


def _compare(function: str, x: Any, y: Any) -> Any:
    if y is None and function in ("eq", "ne"):
        return function == "ne"
    x, y = (cast(side, int64) if dtype_of(side).is_ptr() else side for side in (x, y))
    return mapped(function, dtypes.promoted(dtype_of(x), dtype_of(y)), x, y)


def _negate(x: tensor) -> Any:
    if x.is_loaded_bool:
        raise error("unexpected type bool: - needs numbers; use ~, or cast with .to()")
    return mapped("neg", x.dtype, x) if x.dtype.is_floating() else sub(False, x)


def _invert(x: tensor) -> Any:
    if not x.dtype.is_int():
        raise error(f"unexpected type {x.dtype}: ~ and `not` need integers or bools")
    return mapped("not", int1 if x.is_loaded_bool else x.dtype, x)


@method
def logical_and(input: Any, other: Any) -> Any:
    return mapped("and", int1, input, other)


@method
def logical_or(input: Any, other: Any) -> Any:
    return mapped("or", int1, input, other)


def _as_method(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: function(*operands)


_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    **{"add": add, "sub": sub, "mul": mul, "truediv": _divide, "mod": _remainder},
    "floordiv": partial(_of_integers, "div", "//"),
    "and": partial(_of_integers, "and", "&"),
    "or": partial(_of_integers, "or", "|"),
    "xor": partial(_of_integers, "xor", "^"),
    "lshift": partial(_of_integers, "shl", "<<"),
    "rshift": partial(_of_integers, "shr", ">>"),
}
for _name, _function in _OPERATORS.items():
    setattr(tensor, f"__{_name}__", _as_method(_function))
    setattr(tensor, f"__r{_name}__", reflected(_function))
for _name in COMPARISONS:
    setattr(tensor, f"__{_name}__", _as_method(partial(_compare, _name)))
for _name, _unary in {"neg": _negate, "invert": _invert, "pos": to_tensor}.items():
    setattr(tensor, f"__{_name}__", _unary)


@builtin
def where(condition: Any, x: Any, y: Any) -> Any:
    shape = common_shape((condition, x, y))
    if dtype_of(x).is_ptr() and dtype_of(x) == dtype_of(y):
        if x.memory != y.memory:
            x, y = anywhere(x), anywhere(y)
        x, y = spread(x, shape), spread(y, shape)
    else:
        common = computed_in(x, y)
        x, y = converted(x, common, shape), converted(y, common, shape)
    chosen = writer().map("select", converted(condition, int1, shape).handle, x.handle, y.handle)
    return tensor(chosen, x.dtype, x.memory)


def _extreme(function: str, x: Any, y: Any, propagate_nan: PropagateNan) -> Any:
    a, b = (float32 if each == bfloat16 else each for each in (dtype_of(x), dtype_of(y)))
    if a.is_ptr() or b.is_ptr():
        raise error(f"{function}imum does not take pointers")
    common = dtypes.promoted(a, b)
    ignores_nan = common.is_floating() and propagate_nan not in (PropagateNan.ALL, True)
    return mapped("f" * ignores_nan + function, common, x, y)


@builtin
def maximum(x: Any, y: Any, propagate_nan: PropagateNan = PropagateNan.NONE) -> Any:
    return _extreme("max", x, y, propagate_nan)


@builtin
def minimum(x: Any, y: Any, propagate_nan: PropagateNan = PropagateNan.NONE) -> Any:
    return _extreme("min", x, y, propagate_nan)


@builtin
def clamp(x: Any, min: Any, max: Any, propagate_nan: PropagateNan = PropagateNan.NONE) -> Any:
    return minimum(maximum(x, min, propagate_nan), max, propagate_nan)


@method
def cdiv(x: Any, div: Any) -> Any:
    if not isinstance(x, tensor) and not isinstance(div, tensor):
        return int(-(-as_number(x) // as_number(div)))
    x, div = to_tensor(x), to_tensor(div)
    if computed_in(x, div).is_floating():
        return cast(mapped("ceil", float32, x / div), dtype_of(x))
    return (x + (div - 1)) // div


@builtin
def swizzle2d(i: Any, j: Any, size_i: Any, size_j: Any, size_g: Any) -> tuple[Any, Any]:
    """Where the row-major place (i, j) lies when groups of `size_g` rows go column by column."""
    position, group_size = i * size_j + j, size_g * size_j
    first_row, within = position // group_size * size_g, position % group_size
    rows = minimum(size_i - first_row, size_g)
    return first_row + within % rows, within // rows
