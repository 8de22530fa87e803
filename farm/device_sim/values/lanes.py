"""What Numba lacks: bit casts, float16, and a vector of eight float32 lanes."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 8
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("float32x8")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes_type: Any) -> None:
        super().__init__(manager, lanes_type, _VECTOR)


_LANES = _LanesType()


def operation(signature: Any, emit: Any) -> Any:
    """An intrinsic of fixed types; `emit` takes LLVM's builder and the arguments."""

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


def _splat(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(ir.Constant(_VECTOR, None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _fused_multiply_add(builder: Any, *operands: Any) -> Any:
    function_type = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
    name = f"llvm.fmuladd.v{LANES}f32"
    return builder.call(
        cgutils.get_or_insert_function(builder.module, function_type, name), operands
    )


def _keep(comparison: str) -> Any:
    """The larger or the smaller, and NaN if either is: poison must not vanish in a maximum."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        keeps_a = builder.or_(
            builder.fcmp_ordered(comparison, a, b), builder.fcmp_unordered("uno", a, a)
        )
        return builder.select(keeps_a, a, b)

    return operation(_LANES(_LANES, _LANES), emit)


float_from_bits = operation(
    types.float32(types.int32), lambda builder, bits: builder.bitcast(bits, ir.FloatType())
)
bits_of_float = operation(
    types.uint32(types.float32), lambda builder, x: builder.bitcast(x, ir.IntType(32))
)
double_from_bits = operation(
    types.float64(types.int64), lambda builder, bits: builder.bitcast(bits, ir.DoubleType())
)
bits_of_double = operation(
    types.int64(types.float64), lambda builder, x: builder.bitcast(x, ir.IntType(64))
)
float_from_half = operation(
    types.float32(types.uint16),
    lambda builder, bits: builder.fpext(builder.bitcast(bits, ir.HalfType()), ir.FloatType()),
)
half_from_float = operation(
    types.uint16(types.float32),
    lambda builder, x: builder.bitcast(builder.fptrunc(x, ir.HalfType()), ir.IntType(16)),
)
load = operation(
    _LANES(types.int64),
    lambda builder, address: builder.load(builder.inttoptr(address, _VECTOR.as_pointer()), align=4),
)
store = operation(
    types.void(types.int64, _LANES),
    lambda builder, address, lanes: builder.store(
        lanes, builder.inttoptr(address, _VECTOR.as_pointer()), align=4
    ),
)
splat = operation(_LANES(types.float32), _splat)
lane = operation(
    types.float32(_LANES, types.int64), lambda builder, lanes, i: builder.extract_element(lanes, i)
)
add = operation(_LANES(_LANES, _LANES), lambda builder, a, b: builder.fadd(a, b))
multiply_add = operation(_LANES(_LANES, _LANES, _LANES), _fused_multiply_add)
larger = _keep(">")
smaller = _keep("<")
move_bytes = operation(
    types.void(types.int64, types.int64, types.int64),
    lambda builder, to, source, size: cgutils.raw_memmove(
        builder,
        builder.inttoptr(to, cgutils.voidptr_t),
        builder.inttoptr(source, cgutils.voidptr_t),
        size,
        1,
    ),
)


def _load_narrow(builder: Any, address: Any, element: Any) -> Any:
    pointer = builder.inttoptr(address, ir.VectorType(element, LANES).as_pointer())
    return builder.load(pointer, align=2)


def _load_bfloats(builder: Any, address: Any) -> Any:
    words = ir.VectorType(ir.IntType(32), LANES)
    bits = builder.zext(_load_narrow(builder, address, ir.IntType(16)), words)
    return builder.bitcast(builder.shl(bits, ir.Constant(words, [16] * LANES)), _VECTOR)


load_bfloats = operation(_LANES(types.int64), _load_bfloats)
load_halves = operation(
    _LANES(types.int64),
    lambda builder, address: builder.fpext(_load_narrow(builder, address, ir.HalfType()), _VECTOR),
)
