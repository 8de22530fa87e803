"""Changes of dtype, under each rounding mode."""

from typing import Any

from farm.device_sim.dtypes import DTYPES
from farm.frontends.pypto.arithmetic import steps_for
from farm.frontends.pypto.enums import CastMode, SaturationMode
from farm.frontends.pypto.graph import Value
from farm.frontends.pypto.primitives import Steps, is_float, limits
from farm.frontends.pypto.tensors import Tensor, dtype_of, spelled, value_of
from farm.frontends.pypto.tracing import unsupported


def cast(
    input: Tensor, dtype: Any, mode: Any = CastMode.CAST_NONE, satmode: Any = SaturationMode.OFF
) -> Tensor:
    value, to = value_of(input), dtype_of(dtype)
    do = steps_for("cast", [value], to)
    rounding = CastMode(mode).name.removeprefix("CAST_").lower()
    saturates = SaturationMode(satmode) is SaturationMode.ON
    refusal = f"a cast from {spelled(value.dtype)} to {spelled(to)} with {CastMode(mode).name}"
    if to in (value.dtype, "bool"):
        return Tensor._of(do.cast(value, to))
    if not is_float(to):
        if is_float(value.dtype) and rounding == "odd":
            raise unsupported(refusal)
        function = "copy" if rounding == "none" or not is_float(value.dtype) else rounding
        if not saturates:
            return Tensor._of(do(function, value, dtype=to))
        if is_float(value.dtype):  # float32 cannot hold int32's largest value
            bounded = _clamped(do, do.cast(value, "float32"), -(2.0**62), 2.0**62)
            value = do(function, bounded, dtype="int64")
        return Tensor._of(do.cast(_clamped(do, value, *limits(to)), to))
    if saturates:
        value = _clamped(do, do.cast(value, "float32"), -DTYPES[to].largest, DTYPES[to].largest)
    if rounding in ("none", "rint"):
        return Tensor._of(do.cast(value, to))
    # float32 would round first, but only integers that are far beyond float16's range.
    if value.dtype in ("int32", "int64") and to != "float16":
        raise unsupported(refusal)
    value = do.cast(value, "float32")
    return Tensor._of(value if to == "float32" else _narrowed(do, value, to, rounding))


def _clamped(do: Steps, value: Value, low: float, high: float) -> Value:
    return do("min", do("max", value, low), high)


def _narrowed(do: Steps, x: Value, to: str, rounding: str) -> Value:
    """The vector unit rounds to the nearest even; other modes choose between x's neighbours."""

    def nearest(value: Value) -> Value:
        return do.cast(do.cast(value, to), "float32")

    def below(value: Value) -> Value:
        near, dtype = nearest(value), DTYPES[to]
        # Between 5/8 and 5/4 of the gap to the next value down, so it rounds to that value.
        step = do("max", do("mul", do("abs", near), 0.625 * dtype.epsilon), dtype.smallest)
        overflowed = do("lt", dtype.largest, near)
        lower = do("select", overflowed, dtype.largest, nearest(do("sub", near, step)))
        return do("select", do("lt", value, near), lower, near)

    down, up = below(x), do("neg", below(do("neg", x)))
    middle = do("add", do("mul", down, 0.5), do("mul", up, 0.5))
    negative = do("lt", x, 0.0)
    results = {
        "floor": down,
        "ceil": up,
        "trunc": do("select", negative, up, down),
        "round": do("select", do("eq", x, middle), do("select", negative, down, up), x),
        "odd": do("select", do("eq", nearest(middle), down), up, down),
    }
    return do.cast(results[rounding], to)  # only the chosen result is lowered
