"""Arithmetic on numbers that are known before a kernel runs. It agrees with the engines'."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from farm.device_sim.dtypes import ELEMENT_TYPES


def _quotient(a: int, b: int) -> int:
    return b and abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_OF_ANY: dict[str, Callable[..., Any]] = {
    name: getattr(operator, name)
    for name in ("add", "sub", "mul", "neg", "abs", "eq", "ne", "lt", "le", "gt", "ge")
}
_OF_INTEGERS: dict[str, Callable[..., Any]] = _OF_ANY | {
    "div": _quotient,
    "rem": lambda a, b: b and a - _quotient(a, b) * b,
    "pow": lambda a, b: pow(a, b, 1 << 64) if b >= 0 else 0,
    **{"max": max, "fmax": max, "min": min, "fmin": min},
    **{"and": operator.and_, "or": operator.or_, "xor": operator.xor, "not": operator.invert},
    "shl": lambda a, b: a << (b & 63),
    "shr": lambda a, b: a >> (b & 63),
}


def wrapped(number: int, dtype: str) -> int:
    bits = 1 if dtype == "bool" else 8 * ELEMENT_TYPES[dtype].size_bytes
    low = number & ((1 << bits) - 1)
    return low - (1 << bits) if dtype.startswith("int") and low >> (bits - 1) else low


def converted(number: float, dtype: str) -> Any:
    """What a cast to the dtype makes of a number: a Python float or int."""
    if dtype == "bool":
        return int(number != 0)
    if not ELEMENT_TYPES[dtype].is_float:
        limit = 2.0**64 if dtype == "uint64" else 2.0**63
        is_too_large = isinstance(number, float) and not -(2.0**63) <= number < limit
        return 0 if is_too_large else wrapped(int(number), dtype)
    with np.errstate(over="ignore"):
        single = np.float32(number)
        if dtype == "bfloat16" and single == single:
            bits = int(single.view(np.uint32))
            return float(np.uint32(bits + 0x7FFF + (bits >> 16 & 1) & ~0xFFFF).view(np.float32))
        return float(np.float16(single) if dtype == "float16" else single)


def folded(function: str, dtype: str, *numbers: Any) -> Any:
    """A function of numbers of this dtype, or None if that is left to the engine."""
    if ELEMENT_TYPES[dtype].is_float:
        if function == "div" and numbers[1]:
            return converted(numbers[0] / numbers[1], dtype)
        result = _OF_ANY[function](*numbers) if function in _OF_ANY else None
        return converted(result, dtype) if isinstance(result, float) else result and int(result)
    if function == "mulhi":
        bits = max(32, 8 * ELEMENT_TYPES[dtype].size_bytes)
        return wrapped(numbers[0] % (1 << bits) * (numbers[1] % (1 << bits)) >> bits, dtype)
    return wrapped(int(_OF_INTEGERS[function](*numbers)), dtype)
