"""Elementwise operations, reductions, and the composites that are built from them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from farm.frontends.pypto.enums import PrecisionType
from farm.frontends.pypto.graph import Value
from farm.frontends.pypto.operations.primitives import (
    Operand,
    Steps,
    axis_of,
    broadcast,
    is_float,
    user_tile,
)
from farm.frontends.pypto.refusals.versions import Refusers, note
from farm.frontends.pypto.tensors import Element, Tensor, number_for, value_of
from farm.frontends.pypto.tracing import current, require
from farm.frontends.tracing.faults import fault, unsupported
from farm.frontends.tracing.unknown_names import named
from farm.kernels.targets import pypto
from farm.kernels.targets.pypto import spelled

Formula = Callable[..., Value]  # called with a Steps, then the operands


def _operands(name: str, given: tuple[Any, ...], dtype: str | None = None) -> list[Operand]:
    values = [value_of(operand) for operand in given if isinstance(operand, Tensor)]
    dtypes = list(dict.fromkeys(value.dtype for value in values)) or [dtype or ""]
    if len(dtypes) > 1:
        raise fault(f"{name} takes one dtype, not {' and '.join(map(spelled, dtypes))}: cast one")
    if not dtypes[0]:
        raise fault(f"{name} needs a PyPTO tensor")
    found = iter(values)
    return [next(found) if isinstance(o, Tensor) else number_for(dtypes[0], o) for o in given]


def steps_for(name: str, operands: list[Operand], dtype: str | None = None) -> Steps:
    values = [operand for operand in operands if isinstance(operand, Value)]
    rank = max(value.rank for value in values)
    shape, _ = broadcast([value.with_rank(rank) for value in values])
    return Steps(user_tile(name, (shape, dtype or values[-1].dtype), values, is_elementwise=True))


def _apply(name: str, formula: str | Formula, *given: Any, floats_only: bool = False) -> Tensor:
    operands = _operands(name, given)
    dtype = next(operand.dtype for operand in operands if isinstance(operand, Value))
    if floats_only and not is_float(dtype):
        raise unsupported(f"{name} of a {spelled(dtype)} tensor")
    require(pypto.dtype_limit(name, dtype, current().call.profile))
    do = steps_for(name, operands, "bool" if formula in ("eq", "ne", "lt", "le") else None)
    if isinstance(formula, str):
        return Tensor._of(do(formula, *operands))
    if is_float(dtype):  # several steps would each round a narrow dtype
        operands = [do.cast(o, "float32") if isinstance(o, Value) else o for o in operands]
    return Tensor._of(do.cast(formula(do, *operands), dtype))


def _unary(name: str, formula: str | Formula = "", floats_only: bool = True) -> Callable:
    def operation(input: Tensor, precision_type: Any = None) -> Tensor:
        return _apply(name, formula or name, input, floats_only=floats_only)

    return named(name, operation)


def _binary(name: str, formula: str | Formula = "", floats_only: bool = False) -> Callable:
    def operation(input: Any, other: Any, precision_type: Any = None) -> Tensor:
        return _apply(name, formula or name, input, other, floats_only=floats_only)

    return named(name, operation)


def _floor_divide(do: Steps, a: Operand, b: Operand) -> Value:
    remainder = do("mod", a, b)
    if not is_float(remainder.dtype):
        return do("div", a, b)
    # The floor of a rounded quotient can be one too high.
    return do("rint", do("div", do("sub", a, remainder), b))


def _expm1(do: Steps, x: Value) -> Value:
    """Unlike exp(x) - 1, this keeps its precision near zero."""
    return do("mul", do("tanh", do("mul", x, 0.5)), do("add", do("exp", x), 1.0))


def _sigmoid(do: Steps, x: Value) -> Value:
    return do("reciprocal", do("add", do("exp", do("neg", x)), 1.0))


def rsqrt(input: Tensor, precision_type: Any = None) -> Tensor:
    is_rough = precision_type is not PrecisionType.HIGH_PRECISION
    if is_rough and value_of(input).dtype == "float32" and not current().call.profile.is_950:
        current().warn(
            "a 910B's rsqrt is less exact than 1e-4, which the farm does not model; "
            "PrecisionType.HIGH_PRECISION avoids that"
        )
    return _apply("rsqrt", "rsqrt", input, floats_only=True)


def logical_not(input: Tensor) -> Tensor:
    return _apply("logical_not", "eq", input, 0)


def scalar_divide(input: Tensor, element: Any, reverse: bool = False) -> Tensor:
    return _apply(
        "div", "div", *((element, input) if reverse else (input, element)), floats_only=True
    )


def gt(input: Any, other: Any) -> Tensor:
    return _apply("gt", "lt", other, input)


def ge(input: Any, other: Any) -> Tensor:
    return _apply("ge", "le", other, input)


def rounded(input: Tensor, decimals: int = 0) -> Tensor:
    """Halves go to the even neighbour."""
    there, back = ("mul", "div") if decimals > 0 else ("div", "mul")
    scale = 10.0 ** abs(decimals)

    def scaled(do: Steps, x: Value) -> Value:
        return do(back, do("rint", do(there, x, scale)), scale)

    return _apply("round", scaled if decimals else "rint", input, floats_only=bool(decimals))


def clip(input: Tensor, min: Any = None, max: Any = None) -> Tensor:
    result = Tensor._of(value_of(input))
    result = result if min is None else _apply("maximum", "max", result, min)
    return result if max is None else _apply("minimum", "min", result, max)


def where(condition: Tensor, input: Any, other: Any) -> Tensor:
    mask = value_of(condition)
    typed = [x.dtype.value for x in (input, other) if isinstance(x, Tensor | Element)]
    dtype = typed[0] if typed else "float32"
    operands = [mask, *_operands("where", (input, other), dtype)]
    if mask.dtype != "bool":
        raise fault(f"where's condition must be DT_BOOL, not {spelled(mask.dtype)}")
    if len({operand.rank for operand in operands if isinstance(operand, Value)}) > 1:
        raise fault("where takes tensors of equal rank")
    return Tensor._of(steps_for("where", operands, dtype)("select", *operands, dtype=dtype))


def _reduction(name: str, function: str) -> Callable:
    def operation(input: Tensor, dim: int, keepdim: bool = False) -> Tensor:
        value = value_of(input)
        axis = axis_of(value, dim)
        if (name, value.dtype) == ("sum", "bool"):
            raise fault("sum refuses DT_BOOL: cast it to DT_FP32")
        if (name, value.dtype) == ("sum", "float16"):
            note(Refusers.AFTER_0_2_0, "a sum of DT_FP16", "cast it to DT_FP32")
        shape = (*value.shape[:axis], 1, *value.shape[axis + 1 :])
        tile = user_tile(name, (shape, value.dtype), [value])
        for warning in pypto.reduction_warnings(tile, value.shape, value.dtype):
            current().warn(warning)
        result = Steps(tile).reduce(function, value, axis)
        if not keepdim and value.rank > 1:
            result = result.rearranged([kept for kept in range(value.rank) if kept != axis])
        return Tensor._of(result)

    return named(name, operation)


def softmax(input: Tensor, dim: int) -> Tensor:
    def formula(do: Steps, x: Value) -> Value:
        axis = axis_of(x, dim)
        exponentials = do("exp", do("sub", x, do.reduce("max", x, axis)))
        return do("div", exponentials, do.reduce("sum", exponentials, axis))

    return _apply("softmax", formula, input, floats_only=True)


def rms_norm(input: Tensor, gamma: Tensor | None = None, epsilon: float = 1e-6) -> Tensor:
    def formula(do: Steps, x: Value) -> Value:
        squares = do.reduce("sum", do("mul", x, x), x.rank - 1)
        mean = do("div", squares, float(x.valid[-1]))
        result = do("div", x, do("sqrt", do("add", mean, float(epsilon))))
        if gamma is None:
            return result
        return do("mul", result, do.cast(value_of(gamma).with_rank(x.rank), "float32"))

    return _apply("rms_norm", formula, input, floats_only=True)


# Everything here that `pypto` offers, by the vendor's name. Each is also a method of Tensor.
OPERATIONS: dict[str, Callable[..., Tensor]] = {
    **{name: _binary(name) for name in ("add", "sub", "mul", "pow", "eq", "ne", "lt", "le")},
    "div": _binary("div", floats_only=True),
    "floor_div": _binary("floor_div", _floor_divide),
    "remainder": _binary("remainder", "mod"),
    "maximum": _binary("maximum", "max"),
    "minimum": _binary("minimum", "min"),
    **{name: _unary(name) for name in ("exp", "log", "sqrt", "reciprocal", "erf", "tanh")},
    **{n: _unary(n, floats_only=False) for n in ("abs", "neg", "relu", "ceil", "floor", "trunc")},
    "exp2": _unary("exp2", lambda do, x: do("pow", 2.0, x)),
    "erfc": _unary("erfc", lambda do, x: do("sub", 1.0, do("erf", x))),
    "expm1": _unary("expm1", _expm1),
    "sigmoid": _unary("sigmoid", _sigmoid),
    "round": rounded,
    "sum": _reduction("sum", "sum"),
    "amax": _reduction("amax", "max"),
    "amin": _reduction("amin", "min"),
    **{f.__name__: f for f in (rsqrt, logical_not, gt, ge, clip, where, softmax, rms_norm)},
}
