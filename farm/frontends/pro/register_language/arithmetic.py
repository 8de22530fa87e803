"""Operations on registers. Each gives a new one, with zeros in the lanes that its mask has off."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.frontends.pro.register_language.recording import REGISTER_BYTES, recording
from farm.frontends.pro.register_language.registers import (
    LogicalMask,
    Mask,
    Register,
    expect_mask,
    expect_register,
)
from farm.frontends.pro.register_language.words import CastLayout, MergeMode, SaturateMode
from farm.frontends.pro.vector import BITWISE, conversion
from farm.frontends.pro.vocabulary import DataType, RoundMode, element_type
from farm.frontends.tracing.faults import fault, unsupported
from farm.frontends.tracing.source import user_frame
from farm.frontends.tracing.unknown_names import named
from farm.frontends.tracing.variables import variable_at

_SLOW = {"div": "divide", "exp": "exp", "log": "exp", "sqrt": "exp", "reduce": "reduce"}
_BITWISE = BITWISE | {
    "shift_left": "shl",
    "shift_right": "shr",
    "shift_lefts": "shl",
    "shift_rights": "shr",
}


def _charge(function: str, like: Register) -> None:
    call, cost = recording(), _SLOW.get(function, "repeat")
    call.arithmetic_cycles += getattr(call.profile, f"vector_{cost}_cycles")
    call.trace.flops += like.count * (function != "copy")


def _former_value(otherwise: Register | None) -> Register | None:
    """The register in the variable that the user's line assigns. MERGING keeps its lanes."""
    frame = user_frame()
    former = frame.f_locals.get(variable_at((frame.f_code, frame.f_lasti)) or "")
    return former if isinstance(former, Register) else otherwise


def _masked(
    result: Register, mask: Any, mode: Any = None, first: Register | None = None
) -> Register:
    former = _former_value(first) if mode is MergeMode.MERGING else None
    if (off := expect_mask(mask).runs(result.lane_bytes, on=False)) is None:
        rest = former.lanes() if former else 0
        mask.choose(result.lanes(), result.lanes(), rest, result.lane_bytes)
    for run in off or ():
        recording().do("copy", result.lanes(*run), former.lanes(*run) if former else 0)
    return result


def _computed(function: str, a: Any, *others: Any) -> Register:
    result = Register(expect_register(a).lane_type)
    if function in _SLOW and not ELEMENT_TYPES[a.lane_type].is_float:
        raise unsupported(f"vf.{function} of integers")
    recording().do(function, result.lanes(), a.lanes(), *(_operand(other, a) for other in others))
    return result


def _operand(given: Any, like: Register) -> Any:
    if isinstance(given, int | float):
        return like.number(given)
    # A signed register may stand beside an unsigned one of its width, as a shift's count does.
    if expect_register(given).lane_type.removeprefix("u") != like.lane_type.removeprefix("u"):
        raise fault(f"registers of {like.lane_type} and {given.lane_type}: convert with vf.astype")
    return given.lanes()


def _unary(function: str) -> Callable[..., Register]:
    def operation(src: Register, mask: Mask | None = None, *, mode: Any = None) -> Register:
        result = _masked(_computed(function, src), mask, mode, src)
        _charge(function, src)
        return result

    return named(function, operation)


def _binary(function: str) -> Callable[..., Register]:
    def operation(a: Register, b: Any, mask: Mask | None = None, *, mode: Any = None) -> Register:
        result = _masked(_computed(function, a, b), mask, mode, a)
        _charge(function, a)
        return result

    return named(function, operation)


def _bitwise(name: str, function: str) -> Callable[..., Register | Mask]:
    on_registers = _binary(function)

    def operation(a: Any, b: Any, mask: Mask | None = None, *, mode: Any = None) -> Register | Mask:
        if isinstance(a, Mask) and function in ("and", "or", "xor"):
            recording().arithmetic_cycles += recording().profile.vector_repeat_cycles
            return LogicalMask("and", LogicalMask(function, a, expect_mask(b)), expect_mask(mask))
        if ELEMENT_TYPES[expect_register(a).lane_type].is_float:
            raise unsupported(f"vf.{name} of {a.lane_type} (load it with an integer `dtype`)")
        return on_registers(a, b, mask, mode=mode)

    return named(name, operation)


def not_(src: Any, mask: Mask | None = None, *, mode: Any = None) -> Register | Mask:
    return _bitwise("not_", "xor")(src, None if isinstance(src, Mask) else -1, mask, mode=mode)


def _comparison(function: str, swapped: bool = False) -> Callable[..., Mask]:
    def operation(a: Register, b: Any, mask: Mask | None = None) -> Mask:
        flags, do, size = Register("uint8"), recording().do, expect_register(a).lane_bytes
        ours = flags.lanes(step=size)
        do("copy", flags.lanes(), 0)
        do(function, ours, *[a.lanes(), _operand(b, a)][:: -1 if swapped else 1])
        if expect_mask(mask).runs(size, on=False) != ():
            expect_mask(mask).choose(ours, ours, 0, size)
        _charge(function, a)
        return Mask(flags=flags)

    return operation


def _reduction(function: str) -> Callable[..., Register]:
    def operation(src: Register, mask: Mask | None = None) -> Register:
        """The result is in lane 0."""
        call, result = recording(), Register(expect_register(src).lane_type)
        if (on := expect_mask(mask).runs(src.lane_bytes)) and len(on) == 1:
            lanes = src.lanes(*on[0])
        else:
            kept, extremes = Register(src.lane_type), ELEMENT_TYPES[src.lane_type].extremes
            neutral = {"sum": 0, "max": extremes[0], "min": extremes[1]}[function]
            expect_mask(mask).choose(lanes := kept.lanes(), src.lanes(), neutral, src.lane_bytes)
        call.do("copy", result.lanes(), 0)
        call.routine.reduce(function, result.lanes(0, 1), lanes, 0)
        _charge("reduce", src)
        return result

    return named(f"reduce_{function}", operation)


def exp_sub(a: Register, b: Register, mask: Mask | None = None) -> Register:
    result = _masked(_computed("exp", _computed("sub", a, b)), mask)
    _charge("exp", a)
    return result


def select(a: Register, b: Register, mask: Mask) -> Register:
    result = Register(expect_register(a).lane_type)
    expect_mask(mask).choose(result.lanes(), a.lanes(), _operand(b, a), a.lane_bytes)
    _charge("select", a)
    return result


def full(
    value: Any, mask: Mask | None = None, dtype: DataType | None = None, *, mode: Any = None
) -> Register:
    """A number, or lane 0 of a register, in every lane."""
    if isinstance(value, Register):
        result, source = Register(value.lane_type), value.lanes(0, 1)
    else:
        default = "float32" if isinstance(value, float) else "int32"
        result = Register(default if dtype is None else element_type(dtype))
        source = result.number(value)  # type: ignore[assignment]
    recording().do("copy", result.lanes(), source)
    _charge("copy", result)
    return _masked(result, mask, mode)


def astype(
    src: Register,
    mask: Mask | None = None,
    *,
    dtype: DataType,
    layout: Any = CastLayout.ZERO,
    round_mode: RoundMode = RoundMode.CAST_RINT,
    saturate: Any = None,
) -> Register:
    """The narrower type has one lane in each of the wider type's, and `layout` says which."""
    result, do = Register(element_type(dtype)), recording().do
    wide_bytes = max(expect_register(src).lane_bytes, result.lane_bytes)
    place, count = list(CastLayout).index(layout), REGISTER_BYTES // wide_bytes
    source, to = (
        register.lanes(place % (ratio := wide_bytes // register.lane_bytes), count, ratio)
        for register in (src, result)
    )
    old, new = ELEMENT_TYPES[src.lane_type], ELEMENT_TYPES[result.lane_type]
    is_to_integer = old.is_float and not new.is_float
    if is_to_integer if saturate is None else saturate in (True, SaturateMode.ON):
        bounded = Register(src.lane_type)
        least, most = (-new.largest, new.largest) if new.is_float else new.extremes
        most = min(most, 2**31 - 128) if is_to_integer else most  # float32 holds that exactly
        do("max", bounded.lanes(0, count), source, least)
        do("min", source := bounded.lanes(0, count), source, most)
    do("copy", result.lanes(), 0)
    do(conversion(old.name, new.name, round_mode), to, source)
    if expect_mask(mask).runs(wide_bytes, on=False) != ():
        expect_mask(mask).choose(to, to, 0, wide_bytes)
    _charge("copy", result)
    return result


def de_interleave(a: Register, b: Register) -> tuple[Register, Register]:
    """The even lanes of the pair, and the odd ones."""
    _operand(b, expect_register(a))
    results, half = (Register(a.lane_type), Register(a.lane_type)), a.count // 2
    for parity, result in enumerate(results):
        for number, source in enumerate((a, b)):
            recording().do("copy", result.lanes(number * half, half), source.lanes(parity, half, 2))
        _charge("copy", result)
    return results


def interleave(a: Register, b: Register) -> tuple[Register, Register]:
    """The inverse of `de_interleave`."""
    _operand(b, expect_register(a))
    results, half = (Register(a.lane_type), Register(a.lane_type)), a.count // 2
    for number, result in enumerate(results):
        for parity, source in enumerate((a, b)):
            recording().do("copy", result.lanes(parity, half, 2), source.lanes(number * half, half))
        _charge("copy", result)
    return results


OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: _unary(name) for name in ("exp", "sqrt", "log", "abs", "neg", "relu")},
    **{name: _binary(name) for name in ("add", "sub", "mul", "div", "max", "min")},
    **{f"{name}s": _binary(name) for name in ("add", "mul", "max", "min")},
    **{name: _comparison(name) for name in ("eq", "ne", "lt", "le")},
    **{"gt": _comparison("lt", swapped=True), "ge": _comparison("le", swapped=True)},
    **{name: _bitwise(name, function) for name, function in _BITWISE.items()},
    **{f"reduce_{name}": _reduction(name) for name in ("sum", "max", "min")},
    **{
        function.__name__: function
        for function in (not_, exp_sub, select, full, astype, de_interleave, interleave)
    },
}
