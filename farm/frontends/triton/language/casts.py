"""Conversions between element types, and between pointers and integers."""

from typing import Any

from farm.blocks.ir import ANY_MEMORY, Shape, Value
from farm.frontends.triton.language import dtypes
from farm.frontends.triton.language.compilation import error, writer
from farm.frontends.triton.language.dtypes import dtype, float32, int1, int64, pointer_type
from farm.frontends.triton.language.tensors import (
    as_number,
    described,
    filled,
    method,
    reshaped,
    spread,
    tensor,
    to_tensor,
)


@method
def cast(
    input: Any,
    dtype: dtype,
    fp_downcast_rounding: str | None = None,
    bitcast: bool = False,
    overflow_mode: str | None = None,
) -> Any:
    x, target = to_tensor(input), dtypes.usable(dtype)
    if fp_downcast_rounding not in (None, "rtne", "rtz"):
        raise error(f"fp_downcast_rounding is 'rtne' or 'rtz', not {fp_downcast_rounding!r}")
    if overflow_mode not in (None, "trunc", "saturate"):
        raise error(f"overflow_mode is 'trunc' or 'saturate', not {overflow_mode!r}")
    if x.dtype == target:
        return x
    if x.dtype.is_ptr() or target.is_ptr():
        return _cast_pointer(x, target)
    if bitcast:
        if x.dtype.primitive_bitwidth != target.primitive_bitwidth:
            raise error(f"a bitcast needs types of one size, not {x.dtype} and {target}")
        return tensor(writer().bitcast(x.handle, target.block_name), target)
    if x.dtype.is_floating() and float32 not in (x.dtype, target):
        x = cast(x, float32)
    if overflow_mode == "saturate" and target.is_int() and not target.is_bool():
        return _saturated(x, target)
    truncates = fp_downcast_rounding == "rtz" and x.dtype == float32 and target.is_floating()
    return tensor(writer().cast(x.handle, target.block_name, "trunc" * truncates), target)


tensor.to = cast  # type: ignore[attr-defined]


def converted(x: Any, dtype: dtype, shape: Shape) -> tensor:
    """A tensor or a number, with this type and shape."""
    if isinstance(x, tensor):
        return spread(x if x.dtype == dtype else cast(x, dtype), shape)
    return filled(as_number(x), dtype, shape)


def scalar(x: Any, what: str) -> tensor:
    x = to_tensor(x)
    if x.numel != 1:
        raise error(f"{what} must be a scalar, not a tile of {list(x.shape)}")
    return reshaped(x, ())


def integer_scalar(x: Any, dtype: dtype, what: str) -> tensor:
    if isinstance(x, int):
        return filled(x, dtype)
    if not (x := scalar(x, what)).dtype.is_int():
        raise error(f"{what} must be an integer, not {described(x)}")
    return cast(x, dtype)


def anywhere(pointer: tensor) -> tensor:
    """The same pointer, in the form that can stand for one into any memory."""
    if pointer.memory == ANY_MEMORY:
        return pointer
    out = writer()
    start = _with_number("div", out.address(pointer.memory), _element_bytes(pointer.dtype))
    offsets = out.map("add", pointer.handle, out.broadcast(start, pointer.shape))
    return tensor(offsets, pointer.dtype)


def _element_bytes(pointer: dtype) -> int:
    """An integer counts as a pointer to bytes."""
    return dtypes.size_bytes(pointer.element_ty) if isinstance(pointer, pointer_type) else 1


def _with_number(function: str, x: Value, number: float) -> Value:
    return writer().map(function, x, writer().constant(number, x.dtype, x.shape))


def _cast_pointer(x: tensor, target: dtype) -> tensor:
    if x.dtype.is_floating() or target.is_floating():
        raise error(f"{x.dtype} cannot be cast to {target}")
    if target == int1:
        return cast(cast(x, int64), int1)
    x = cast(x, int64) if x.dtype.is_int() else anywhere(x) if target.is_int() else x
    offsets, old_bytes, new_bytes = x.handle, _element_bytes(x.dtype), _element_bytes(target)
    if old_bytes > new_bytes:
        offsets = _with_number("mul", offsets, old_bytes // new_bytes)
    elif old_bytes < new_bytes:
        if not x.shape:  # a tile's masked lanes may hold anything
            excess = _with_number("rem", offsets, new_bytes // old_bytes)
            message = f"a {target} needs an address that is a multiple of {new_bytes} bytes"
            writer().check(_with_number("eq", excess, 0), message)
        offsets = _with_number("div", offsets, new_bytes // old_bytes)
    if target.is_ptr():
        return tensor(offsets, target, x.memory)
    return cast(tensor(offsets, int64), target)


def _saturated(x: tensor, target: dtype) -> tensor:
    out, value = writer(), x.handle
    least, greatest = target.get_int_min_value(), target.get_int_max_value()
    if target.int_bitwidth == 8 < x.dtype.primitive_bitwidth:  # one instruction leads from float16
        value = out.cast(out.cast(value, "float32"), "float16", "trunc")
        value = _with_number("min", _with_number("max", value, float(least)), float(greatest))
        return tensor(out.cast(value, target.block_name, "in_range"), target)
    if x.dtype.is_int():
        if least > x.dtype.get_int_min_value():
            value = _with_number("max", value, least)
        if greatest < x.dtype.get_int_max_value():
            value = _with_number("min", value, greatest)
        return tensor(out.cast(value, target.block_name), target)
    value = _with_number("max", value, float(least))
    if target.int_bitwidth <= float32.fp_mantissa_width:
        value = _with_number("min", value, float(greatest))
        return tensor(out.cast(value, target.block_name), target)
    # A float32 cannot hold this bound, so it is put in after the cast.
    is_over = _with_number("ge", value, float(greatest))
    bound = filled(greatest, target, x.shape).handle
    return tensor(out.map("select", is_over, bound, out.cast(value, target.block_name)), target)
