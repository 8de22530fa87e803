"""Stands between a user's kernel and each operation, and checks the call as PyPTO would.

Operations that the farm builds from others call those unguarded, so only the user's calls count.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from farm.frontends.pypto.enums import DataType, Dimension, PrecisionType
from farm.frontends.pypto.graph import Operation, Value
from farm.frontends.pypto.refusals import operands, tiles
from farm.frontends.pypto.refusals.versions import Refusers, note
from farm.frontends.pypto.scalars import is_unknown
from farm.frontends.pypto.tensors import Element, Tensor
from farm.frontends.pypto.tracing import Trace, current
from farm.frontends.tracing.faults import violation

# The functions that came after PyPTO 0.2.0, and the methods that it lacks beside those.
LATER_FUNCTIONS = {
    *("acos", "acosh", "argmax", "argmin", "asin", "asinh", "atan", "atan2", "atanh", "atomic_add"),
    *("axpy_", "cosh", "cumprod", "erf", "erfc", "floor_div", "isnan", "permute", "sinh", "tan"),
    "tanh",
}
LACKING_METHODS = {
    *("abs", "argsort", "cast", "cbrt", "ceil_div", "clip", "copysign", "expand_exp_dif", "neg"),
    *("index_put_", "index_select", "isfinite", "logical_and", "minimum", "one_hot", "pow", "prod"),
    *("remainder", "rms_norm", "eq", "ne", "lt", "le", "gt", "ge"),
    *(f"bitwise_{name}" for name in ("and", "or", "xor", "not", "left_shift", "right_shift")),
    *("__abs__", "__rfloordiv__", "__rmod__", "__rpow__"),
}
# These only address or copy a tensor, so its sizes need not be fixed.
_TAKE_DYNAMIC_SIZES = {
    *("view", "assemble", "atomic_add", "reshape", "unsqueeze", "transpose", "permute", "clone"),
    *("index_select", "index_add", "index_add_", "index_put_", "scatter_update", "fill_", "pos"),
    *("gather_in_ub", "gather_in_l1", "getitem", "setitem"),
}
_WRITERS = ("assemble", "atomic_add", "setitem")


def guarded(name: str, function: Callable[..., Any], method: str = "") -> Callable[..., Any]:
    """`method` is the name that it has as a method or an operator of Tensor."""
    check, is_lacking = _CHECKS.get(name), name in LATER_FUNCTIONS and not method.startswith("_")

    @wraps(function)
    def operation(*arguments: Any, **keywords: Any) -> Any:
        if (trace := Trace.active()) is None:
            return function(*arguments, **keywords)
        given = (*arguments, *keywords.values())
        if is_lacking:
            note(Refusers.ONLY_0_2_0, f"`{name}`", "build it from other operations")
        elif method in LACKING_METHODS:
            note(Refusers.AT_LEAST_0_2_0, f"`Tensor.{method}`", f"call pypto.{name}")
        _check_arguments(name, given, trace)
        result = function(*arguments, **keywords)
        operands.check_numbers(name, given)
        if isinstance(first := given[0] if given else None, Tensor) and first._value:
            operands.check_dtype(name, first._value.dtype)
        if check:
            check(result, *arguments, **keywords)
        return result

    return operation


def _check_arguments(name: str, given: Sequence[Any], trace: Trace) -> None:
    if name == "concat":
        given = [tensor for each in given if isinstance(each, Sequence) for tensor in each]
    for argument in given:
        if isinstance(argument, PrecisionType):
            note(Refusers.ONLY_0_2_0, "a precision_type", "leave it out")
        if not isinstance(argument, Tensor):
            continue
        is_idle_cast = name == "cast" and any(each is argument.dtype for each in given)
        if argument._dynamic_axes and name not in _TAKE_DYNAMIC_SIZES and not is_idle_cast:
            _refuse_dynamic(name, argument)
        if argument._moved_in == trace.scope:
            what = "a use of a tensor after it was moved, as by `out[:] = tensor`"
            note(Refusers.AT_LEAST_0_2_0, what, "move it last, or assemble it")
        if name not in _WRITERS:
            argument._used_in = trace.scope


def _refuse_dynamic(name: str, tensor: Tensor) -> None:
    """A size that is dynamic by `from_torch` or by name is an earlier form, and gets a note."""
    advice = "take views of a fixed size in a pypto.loop"
    if any(size is Dimension.DYNAMIC for size in tensor._declared_shape):
        raise violation(
            "dynamic_shape",
            f"{name} needs fixed sizes, but axis {tensor._dynamic_axes[0]} of {tensor._title} is "
            f"DYNAMIC: {advice}, or annotate that axis as STATIC",
        )
    note(Refusers.AT_LEAST_0_2_0, "computing on a whole tensor of a dynamic size", advice)


def check_assembling(source: Value, target: Tensor) -> None:
    """A loop's body is one graph, which cannot both use a tensor and then assemble into it."""
    trace, made_by = current(), target._value and target._value.base
    made_in = made_by.scope if isinstance(made_by, Operation) else None
    if trace.scope in (target._used_in, made_in):
        what = "assembling into a tensor that the same graph has read or set"
        note(Refusers.AT_LEAST_0_2_0, what, "put one of the two in a pypto.loop of its own")
    if source.base in trace.arguments:
        tiles.check_implied_copy(source)


def _axis(tensor: Tensor, dim: int | None) -> int:
    return (-1 if dim is None else dim) % tensor.dim


def _view(result: Tensor, input: Tensor, shape: Any = None, *_: Any, **keywords: Any) -> None:
    if isinstance(shape, DataType) or keywords.get("dtype") is not None:
        tiles.check_copy("a view as another dtype", input._bound())
    elif shape is not None:
        operands.check_sizes("a view", shape)


def _length(part: slice, size: int) -> int:
    """As an expression, in which what is known only at run time may cancel."""
    start, stop = 0 if part.start is None else part.start, size if part.stop is None else part.stop
    return stop - start + size * ((int(stop) < 0) - (int(start) < 0))


def _get_item(result: Any, input: Tensor, key: Any) -> None:
    parts = list(key) if isinstance(key, tuple) else [key]
    if not isinstance(result, Tensor):
        if input.dtype is not DataType("int32"):
            what = f"reading an element of a {input.dtype.name} tensor"
            note(Refusers.AT_LEAST_0_2_0, what, "it takes only DT_INT32")
    elif isinstance(key, slice) and isinstance(key.stop, Tensor):
        _gather(result, input, key.start, key.stop)
    elif not any(part is ... for part in parts):
        pairs = zip(parts, input.shape, strict=False)
        lengths = [_length(part, size) for part, size in pairs if isinstance(part, slice)]
        operands.check_sizes("a slice", [*lengths, *input.shape[len(parts) :]])


def _set_item(result: None, target: Tensor, key: Any, source: Any) -> None:
    if not isinstance(source, Tensor) and target.dtype is not DataType("int32"):
        note(Refusers.AT_LEAST_0_2_0, "assigning a number to a tensor", "assign pypto.full(...)")


def _reshape(result: Tensor, input: Tensor, shape: Any, inplace: bool = False, **_: Any) -> None:
    if inplace:
        result._dynamic_axes = [axis for axis, size in enumerate(shape) if is_unknown(size)]
    else:
        operands.check_sizes("a reshape that is not in place", [*shape, *input.shape])


def _full(result: Tensor, size: Any, *_: Any, **__: Any) -> None:
    operands.check_sizes("a new tensor", size)


def _cast(result: Tensor, input: Tensor, dtype: DataType, *_: Any, **__: Any) -> None:
    operands.check_cast(input.dtype.value, dtype.value)


def _transpose(result: Tensor, input: Tensor, dim0: int, dim1: int) -> None:
    tiles.check_transpose(input._bound(), *sorted((_axis(input, dim0), _axis(input, dim1))))


def _concat(result: Tensor, tensors: Sequence[Tensor], dim: int = 0) -> None:
    operands.check_rank("concat", result.dim)
    operands.check_dtype("concat", result.dtype.value)
    tiles.check_copy("concat", *(tensor._bound() for tensor in tensors))


def _fillpad(result: Tensor, input: Tensor, mode: str = "constant", value: Any = 0) -> None:
    if abs(value.value if isinstance(value, Element) else value) not in (0, float("inf")):
        note(Refusers.ONLY_0_2_0, f"a fillpad with {value}", "it takes 0 and infinities")


def _pad(result: Tensor, input: Tensor, pad: Sequence[int], *_: Any, **__: Any) -> None:
    if len(pad) == 2 <= input.dim:
        note(Refusers.AT_LEAST_0_2_0, "two amounts to pad a matrix", "add two zeros")


def _expand_clone(result: Tensor, input: Tensor, *_: Any, **__: Any) -> None:
    operands.check_broadcasts(result._bound().shape, [input._bound()])
    if input.dim < result.dim:
        note(Refusers.AT_LEAST_0_2_0, "an expand_clone to more axes", "unsqueeze it first")


def _softmax(result: Tensor, input: Tensor, dim: int) -> None:
    tiles.check_reduction("sum", input._bound(), _axis(input, dim), "float32")


def _rms_norm(result: Tensor, input: Tensor, gamma: Any = None, *_: Any, **__: Any) -> None:
    _softmax(result, input, -1)
    if gamma is not None:
        operands.check_broadcasts(input._bound().shape, [gamma._bound()])


def _cumsum(result: Tensor, input: Tensor, dim: int) -> None:
    tiles.check_running_sum(input._bound(), _axis(input, dim))


def _gather(result: Tensor, input: Tensor, dim: int, index: Tensor) -> None:
    tiles.check_gather(input._bound(), index._bound(), _axis(input, dim))


def _scatter(result: Tensor, input: Tensor, dim: int, index: Tensor, src: Any, **_: Any) -> None:
    tiles.check_scatter(input._bound(), index._bound(), _axis(input, dim), isinstance(src, Tensor))


def _scatter_update(result: Tensor, input: Tensor, dim: int, index: Tensor, src: Tensor) -> None:
    tiles.check_scatter_update(input._bound(), index._bound(), src._bound())


def _topk(result: Any, input: Tensor, k: int, dim: int | None = None, *_: Any, **__: Any) -> None:
    tiles.check_topk(input._bound(), _axis(input, dim), int(k))


def _taken_rows(name: str) -> Callable[..., None]:
    return lambda result, *_, **__: tiles.check_taken_rows(name, result._bound())


# Each takes the result and then the call's arguments, which the operation has found to be sound.
_CHECKS: dict[str, Callable[..., None]] = {
    **{"view": _view, "getitem": _get_item, "setitem": _set_item, "reshape": _reshape},
    **{"full": _full, "cast": _cast, "transpose": _transpose, "concat": _concat},
    "clip": lambda result, *_, **__: operands.check_rank("clip", result.dim),
    **{"fillpad": _fillpad, "softmax": _softmax, "rms_norm": _rms_norm, "topk": _topk},
    **{"gather": _gather, "scatter": _scatter, "scatter_": _scatter, "cumsum": _cumsum},
    **{name: _taken_rows(name) for name in ("index_select", "gather_in_ub")},
    **{"pad": _pad, "expand_clone": _expand_clone},
    "scatter_update": _scatter_update,
    "clone": lambda result, input: tiles.check_copy("clone", input._bound()),
}
