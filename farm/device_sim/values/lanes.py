"""What Numba lacks: bit casts, float16, and a vector of eight float32 lanes.

Each operation is written twice: in LLVM's instructions, and in NumPy for NUMBA_DISABLE_JIT=1.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from farm.device_sim.compiled import AS_PYTHON
from farm.device_sim.plain_memory import read, write

LANES = 8
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class VectorType(types.Type):
    """Numba's type for a vector of float32. It lives in the host's registers."""

    def __init__(self, lanes: int) -> None:
        super().__init__(f"float32x{lanes}")
        self.lanes = lanes


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.FloatType(), vector.lanes))


_LANES = VectorType(LANES)


def operation(signature: Any, emit: Any, plain: Any = None) -> Any:
    """An intrinsic of fixed types; `emit` takes LLVM's builder and the arguments."""
    if AS_PYTHON:
        return plain

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = emit(builder, *arguments)
        return context.get_dummy_value() if signature.return_type == types.void else result

    # Numba reads the number of arguments from the function's own signature.
    typers = {
        1: lambda context, a: (signature, generate),
        2: lambda context, a, b: (signature, generate),
        3: lambda context, a, b, c: (signature, generate),
    }
    return intrinsic(typers[len(signature.args)])


def repeated(builder: Any, scalar: Any, vector: Any = _VECTOR) -> Any:
    first = builder.insert_element(ir.Constant(vector, None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), vector.count)(None))


def _fused_multiply_add(builder: Any, *operands: Any) -> Any:
    function_type = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
    name = f"llvm.fmuladd.v{LANES}f32"
    return builder.call(
        cgutils.get_or_insert_function(builder.module, function_type, name), operands
    )


def keeping(vector: VectorType, comparison: str, plain: Any) -> Any:
    """The larger or the smaller, and NaN if either is: poison must not vanish in a maximum."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        keeps_a = builder.or_(
            builder.fcmp_ordered(comparison, a, b), builder.fcmp_unordered("uno", a, a)
        )
        return builder.select(keeps_a, a, b)

    return operation(vector(vector, vector), emit, plain)


def _bit_cast(source: Any, target: Any, llvm_type: Any) -> Any:
    return operation(
        from_dtype(target)(from_dtype(source)),
        lambda builder, x: builder.bitcast(x, llvm_type),
        lambda x: np.array(x).astype(source).view(target)[()],
    )


def _load(builder: Any, address: Any, element: Any, align: int) -> Any:
    pointer = builder.inttoptr(address, ir.VectorType(element, LANES).as_pointer())
    return builder.load(pointer, align=align)


def _load_bfloats(builder: Any, address: Any) -> Any:
    words = ir.VectorType(ir.IntType(32), LANES)
    bits = builder.zext(_load(builder, address, ir.IntType(16), 2), words)
    return builder.bitcast(builder.shl(bits, ir.Constant(words, [16] * LANES)), _VECTOR)


def store_vector(builder: Any, address: Any, lanes: Any) -> None:
    builder.store(lanes, builder.inttoptr(address, lanes.type.as_pointer()), align=4)


def _move_bytes(builder: Any, to: Any, source: Any, size: Any) -> None:
    to, source = (builder.inttoptr(address, cgutils.voidptr_t) for address in (to, source))
    cgutils.raw_memmove(builder, to, source, size, 1)


float_from_bits = _bit_cast(np.int32, np.float32, ir.FloatType())
bits_of_float = _bit_cast(np.float32, np.uint32, ir.IntType(32))
double_from_bits = _bit_cast(np.int64, np.float64, ir.DoubleType())
bits_of_double = _bit_cast(np.float64, np.int64, ir.IntType(64))
float_from_half = operation(
    types.float32(types.uint16),
    lambda builder, bits: builder.fpext(builder.bitcast(bits, ir.HalfType()), ir.FloatType()),
    lambda bits: np.float32(bits.view(np.float16)),
)
half_from_float = operation(
    types.uint16(types.float32),
    lambda builder, x: builder.bitcast(builder.fptrunc(x, ir.HalfType()), ir.IntType(16)),
    lambda x: np.float16(x).view(np.uint16),
)
load = operation(
    _LANES(types.int64),
    lambda builder, address: _load(builder, address, ir.FloatType(), 4),
    lambda address: read(address, np.float32, LANES),
)
load_halves = operation(
    _LANES(types.int64),
    lambda builder, address: builder.fpext(_load(builder, address, ir.HalfType(), 2), _VECTOR),
    lambda address: read(address, np.float16, LANES).astype(np.float32),
)
load_bfloats = operation(
    _LANES(types.int64),
    _load_bfloats,
    lambda address: (read(address, np.uint16, LANES).astype(np.uint32) << 16).view(np.float32),
)
store = operation(types.void(types.int64, _LANES), store_vector, write)
splat = operation(_LANES(types.float32), repeated, lambda x: np.full(LANES, x, np.float32))
lane = operation(types.float32(_LANES, types.int64), ir.IRBuilder.extract_element, np.take)
add = operation(_LANES(_LANES, _LANES), ir.IRBuilder.fadd, np.add)
multiply_add = operation(_LANES(*[_LANES] * 3), _fused_multiply_add, lambda a, b, c: a * b + c)
larger, smaller = keeping(_LANES, ">", np.maximum), keeping(_LANES, "<", np.minimum)
move_bytes = operation(
    types.void(types.int64, types.int64, types.int64),
    _move_bytes,
    lambda to, source, size: write(to, read(source, np.uint8, size)),
)
