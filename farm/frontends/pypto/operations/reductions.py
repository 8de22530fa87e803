"""Operations along an axis: reductions, running results, and the composites built from them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf, prod

from farm.frontends.pypto.graph import Value
from farm.frontends.pypto.operations.applying import apply, in_float32
from farm.frontends.pypto.operations.primitives import (
    Steps,
    axis_of,
    dense,
    is_float,
    nothing,
    places_along,
    user_tile,
    with_shape,
)
from farm.frontends.pypto.refusals.tiles import check_reduction, tile_in_force
from farm.frontends.pypto.refusals.versions import Refusers, note
from farm.frontends.pypto.tensors import Tensor, value_of
from farm.frontends.pypto.tracing import current
from farm.frontends.tracing.faults import fault, unsupported
from farm.frontends.tracing.unknown_names import named
from farm.kernels.targets.pypto import spelled

Fold = Callable[[Steps, Value, int], Value]  # its result keeps the axis


def _steps_along(name: str, value: Value, axes: Sequence[int]) -> Steps:
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(value.shape))
    tile = tile_in_force(name, (shape, value.dtype), [value])
    for axis in axes:
        check_reduction(name, value, axis)
    return Steps(tile)


def _result(value: Value, axes: Sequence[int], keepdim: bool) -> Tensor:
    """PyPTO has no tensor of rank 0, so the last axis is never dropped."""
    kept = [axis for axis in range(value.rank) if axis not in axes] or [0]
    return Tensor._of(value if keepdim else value.rearranged(kept))


def _reduction(name: str, fold: str | Fold) -> Callable:
    def operation(input: Tensor, dim: int, keepdim: bool = False) -> Tensor:
        value = value_of(input)
        axis = axis_of(value, dim)
        if name in ("sum", "prod") and value.dtype == "bool":
            raise fault(f"{name} refuses DT_BOOL: cast it to DT_FP32")
        if (name, value.dtype) == ("sum", "float16"):
            note(Refusers.AFTER_0_2_0, "a sum of DT_FP16", "cast it to DT_FP32")
        do = _steps_along(name, value, [axis])
        result = do.reduce(fold, value, axis) if isinstance(fold, str) else fold(do, value, axis)
        return _result(result, [axis], keepdim)

    return named(name, operation)


def _product(do: Steps, x: Value, axis: int) -> Value:
    return in_float32(lambda do, wide: do.reduce("mul", wide, axis))(do, x)


def _place_of(extreme: str) -> Fold:
    def fold(do: Steps, x: Value, axis: int) -> Value:
        """The first place of the extreme, as DT_INT32. NaN beats every number."""
        is_best = do("eq", x, do.reduce(extreme, x, axis))
        if is_float(x.dtype):
            is_best = do("or", is_best, do("ne", x, x))
        places = do("select", is_best, places_along(do, x, axis), x.shape[axis])
        return do.reduce("min", places, axis)

    return fold


def var(
    input: Tensor,
    dim: int | Sequence[int] | None = None,
    correction: float = 1,
    keepdim: bool = False,
) -> Tensor:
    value = value_of(input)
    if not is_float(value.dtype):
        raise unsupported(f"var of a {spelled(value.dtype)} tensor")
    dims = [dim] if isinstance(dim, int) else dim or range(value.rank)
    axes = sorted({axis_of(value, each) for each in dims}, reverse=True)
    count = prod(value.valid[axis] for axis in axes)

    def total(do: Steps, x: Value) -> Value:
        for axis in axes:
            x = do.reduce("sum", x, axis)
        return x

    @in_float32
    def formula(do: Steps, x: Value) -> Value:
        centred = do("sub", x, do("div", total(do, x), float(count)))
        share = 1 / (count - correction) if count > correction else inf
        return do("mul", total(do, do("mul", centred, centred)), share)

    return _result(formula(_steps_along("var", value, axes), value), axes, keepdim)


def _scan(name: str, function: str) -> Callable:
    def operation(input: Tensor, dim: int) -> Tensor:
        """As in torch, integers give DT_INT64."""
        value = value_of(input)
        axis, dtype = axis_of(value, dim), value.dtype if is_float(value.dtype) else "int64"
        tile = tuple(map(min, user_tile(name, (value.shape, dtype), [value]), value.valid))
        if value.is_empty:
            return Tensor._of(nothing(value.shape, value.valid, dtype))
        rank = 2 + (prod(value.valid[axis + 1 :]) > 1)
        shape, tile = (
            (prod(sizes[:axis]), sizes[axis], prod(sizes[axis + 1 :]))[:rank]
            for sizes in (value.valid, tile)
        )
        trace, source = current(), dense(value, shape)
        trace.flops += prod(shape)
        op = trace.record("scan", (source,), shape, dtype, function=function, tile=tile)
        return Tensor._of(with_shape(dense(Value.of(op), value.valid), value.shape))

    return named(name, operation)


def softmax(input: Tensor, dim: int) -> Tensor:
    @in_float32
    def formula(do: Steps, x: Value) -> Value:
        axis = axis_of(x, dim)
        exponentials = do("exp", do("sub", x, do.reduce("max", x, axis)))
        return do("div", exponentials, do.reduce("sum", exponentials, axis))

    return apply("softmax", formula, input, only="floats")


def rms_norm(input: Tensor, gamma: Tensor | None = None, epsilon: float = 1e-6) -> Tensor:
    @in_float32
    def formula(do: Steps, x: Value) -> Value:
        squares = do.reduce("sum", do("mul", x, x), x.rank - 1)
        mean = do("div", squares, float(x.valid[-1]))
        result = do("div", x, do("sqrt", do("add", mean, float(epsilon))))
        if gamma is None:
            return result
        return do("mul", result, do.cast(value_of(gamma).with_rank(x.rank), "float32"))

    return apply("rms_norm", formula, input, only="floats")


_FOLDS: dict[str, str | Fold] = {
    **{"sum": "sum", "amax": "max", "amin": "min", "prod": _product},
    **{"argmax": _place_of("max"), "argmin": _place_of("min")},
}

OPERATIONS: dict[str, Callable[..., Tensor]] = {
    **{name: _reduction(name, fold) for name, fold in _FOLDS.items()},
    **{"cumsum": _scan("cumsum", "add"), "cumprod": _scan("cumprod", "mul")},
    **{function.__name__: function for function in (var, softmax, rms_norm)},
}
