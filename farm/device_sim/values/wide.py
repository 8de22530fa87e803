"""A vector of 32 float32 lanes, which LLVM maps to several of the host's registers.

Loops that LLVM vectorises itself use half of an AVX-512 register, and cannot work in place. As in
lanes.py, each operation is written both in LLVM's instructions and in NumPy.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from farm.device_sim.compiled import inlined
from farm.device_sim.plain_memory import read, write
from farm.device_sim.values import lanes
from farm.device_sim.values.lanes import operation

LANES = 32
_FLOATS, _DOUBLES, _WORDS = (
    ir.VectorType(element, LANES) for element in (ir.FloatType(), ir.DoubleType(), ir.IntType(32))
)
_WIDE = lanes.VectorType(LANES)
_UNARY, _BINARY, _TERNARY = (_WIDE(*[_WIDE] * count) for count in (1, 2, 3))


def _call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    function_type = ir.FunctionType(result, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}")
    return builder.call(function, operands)


def _math(name: str) -> Any:
    return lambda builder, *operands: _call(builder, f"{name}.v{LANES}f32", _FLOATS, *operands)


def _first_lanes(builder: Any, count: Any) -> Any:
    limit = lanes.repeated(builder, builder.trunc(count, _WORDS.element), _WORDS)
    return builder.icmp_signed("<", _WORDS(list(range(LANES))), limit)


def _load(builder: Any, address: Any, vector: Any = _FLOATS) -> Any:
    return builder.load(builder.inttoptr(address, vector.as_pointer()), align=4)


def _load_some(builder: Any, address: Any, count: Any) -> Any:
    pointer, mask = builder.inttoptr(address, _FLOATS.as_pointer()), _first_lanes(builder, count)
    operands = (pointer, _WORDS.element(4), mask, _FLOATS(None))
    return _call(builder, f"masked.load.v{LANES}f32.p0", _FLOATS, *operands)


def _store_some(builder: Any, address: Any, x: Any, count: Any) -> None:
    pointer, mask = builder.inttoptr(address, _FLOATS.as_pointer()), _first_lanes(builder, count)
    operands = (x, pointer, _WORDS.element(4), mask)
    _call(builder, f"masked.store.v{LANES}f32.p0", ir.VoidType(), *operands)


def _times_power_of_two(builder: Any, x: Any, exponent: Any) -> Any:
    """In two halves, as the power alone could be out of float32's range."""
    whole = builder.fptosi(exponent, _WORDS)
    half = builder.ashr(whole, _WORDS(1))
    for part in (half, builder.sub(whole, half)):
        bits = builder.shl(builder.add(part, _WORDS(127)), _WORDS(23))
        x = builder.fmul(x, builder.bitcast(bits, _FLOATS))
    return x


def _choice(comparison: str, plain: Any) -> Any:
    """`a` where it compares so with `b`, and otherwise `b`, even if either is NaN."""
    return operation(
        _BINARY,
        lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b),
        lambda a, b: np.where(plain(a, b), a, b),
    )


def _prefetch(builder: Any, address: Any) -> None:
    reads, into_l2, of_data = (_WORDS.element(option) for option in (0, 2, 1))
    pointer = builder.inttoptr(address, cgutils.voidptr_t)
    _call(builder, "prefetch.p0", ir.VoidType(), pointer, reads, into_l2, of_data)


# A prefetch cannot fault, so it may be given any address.
prefetch = operation(types.void(types.int64), _prefetch, lambda address: None)
load_all = operation(_WIDE(types.int64), _load, lambda address: read(address, np.float32, LANES))
_load_part = operation(
    _WIDE(types.int64, types.int64),
    _load_some,
    lambda address, count: np.pad(read(address, np.float32, count), (0, LANES - count)),
)
store_all = operation(types.void(types.int64, _WIDE), lanes.store_vector, write)
_store_part = operation(
    types.void(types.int64, _WIDE, types.int64),
    _store_some,
    lambda address, x, count: write(address, x[:count]),
)
load_doubles = operation(
    _WIDE(types.int64),
    lambda builder, address: builder.fptrunc(_load(builder, address, _DOUBLES), _FLOATS),
    lambda address: read(address, np.float64, LANES).astype(np.float32),
)
minus_doubles = operation(  # it subtracts in float64, and then rounds
    _WIDE(_WIDE, types.int64),
    lambda builder, x, address: builder.fptrunc(
        builder.fsub(builder.fpext(x, _DOUBLES), _load(builder, address, _DOUBLES)), _FLOATS
    ),
    lambda x, address: (x - read(address, np.float64, LANES)).astype(np.float32),
)
splat = operation(
    _WIDE(types.float32),
    lambda builder, x: lanes.repeated(builder, x, _FLOATS),
    lambda x: np.full(LANES, x, np.float32),
)
add = operation(_BINARY, ir.IRBuilder.fadd, np.add)
subtract = operation(_BINARY, ir.IRBuilder.fsub, np.subtract)
multiply = operation(_BINARY, ir.IRBuilder.fmul, np.multiply)
divide = operation(_BINARY, ir.IRBuilder.fdiv, np.divide)
multiply_add = operation(_TERNARY, _math("fmuladd"), lambda a, b, c: a * b + c)
nearest_integer = operation(_UNARY, _math("rint"), np.rint)
magnitude = operation(_UNARY, _math("fabs"), np.abs)
times_power_of_two = operation(
    _BINARY, _times_power_of_two, lambda x, exponent: np.ldexp(x, exponent.astype(np.int32))
)
larger, smaller = lanes.keeping(_WIDE, ">", np.maximum), lanes.keeping(_WIDE, "<", np.minimum)
at_least, at_most = _choice(">", np.greater), _choice("<", np.less)
select = operation(
    _TERNARY,
    lambda builder, x, a, b: builder.select(builder.fcmp_unordered("!=", x, _FLOATS(None)), a, b),
    lambda x, a, b: np.where(x != 0, a, b),
)
where_positive = operation(  # `a` there, and zero elsewhere
    _BINARY,
    lambda builder, x, a: builder.select(
        builder.fcmp_ordered(">", x, _FLOATS(None)), a, _FLOATS(None)
    ),
    lambda x, a: np.where(x > 0, a, np.float32(0)),
)
keep_nan = operation(  # `x` where it is NaN, and `a` elsewhere
    _BINARY,
    lambda builder, x, a: builder.select(builder.fcmp_unordered("uno", x, x), x, a),
    lambda x, a: np.where(x != x, x, a),
)
highest = operation(  # the largest lane, or NaN if there is one
    types.float32(_WIDE),
    lambda builder, x: _call(builder, f"vector.reduce.fmaximum.v{LANES}f32", ir.FloatType(), x),
    np.max,
)


@inlined
def load(address: int, count: int) -> Any:
    """The next lanes of a row that has `count` elements left."""
    return load_all(address) if count >= LANES else _load_part(address, count)


@inlined
def store(address: int, x: Any, count: int) -> None:
    if count >= LANES:
        store_all(address, x)
    else:
        _store_part(address, x, count)
