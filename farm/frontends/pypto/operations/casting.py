"""Changes of dtype, under each rounding mode."""

from typing import Any

from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.frontends.pypto.enums import CastMode, SaturationMode
from farm.frontends.pypto.graph import Value
from farm.frontends.pypto.operations.applying import steps_for
from farm.frontends.pypto.operations.primitives import Steps, is_float
from farm.frontends.pypto.tensors import Tensor, dtype_of, value_of
from farm.frontends.tracing.faults import unsupported
from farm.kernels.targets.pypto import spelled


def cast(
    input: Tensor, dtype: Any, mode: Any = CastMode.CAST_NONE, satmode: Any = SaturationMode.OFF
) -> Tensor:
    value, to = value_of(input), dtype_of(dtype)
    if (to, mode, satmode) == (value.dtype, CastMode.CAST_NONE, SaturationMode.OFF):
        return input if input._dynamic_axes else Tensor._of(value)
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
        return Tensor._of(do.cast(_clamped(do, value, *ELEMENT_TYPES[to].extremes), to))
    if saturates:
        value = _clamped(
            do, do.cast(value, "float32"), -ELEMENT_TYPES[to].largest, ELEMENT_TYPES[to].largest
        )
    if rounding in ("none", "rint"):
        return Tensor._of(do.cast(value, to))
    # float32 would round first, but only integers that are far beyond float16's range.
    if value.dtype.endswith(("int32", "int64")) and to != "float16":
        raise unsupported(refusal)
    return Tensor._of(do("copy" if to == "float32" else f"narrow_{rounding}", value, dtype=to))


def _clamped(do: Steps, value: Value, low: float, high: float) -> Value:
    return do("min", do("max", value, low), high)
