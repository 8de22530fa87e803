"""How the CPU's kernels are compiled, and the explicit vectors that Numba lacks."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from farm.base.source import source_digest
from farm.device_sim.engine_cache import cache_folder
from farm.device_sim.values import lanes

# A row of float32 that LLVM splits into the machine's registers: two of AVX2, or four of AVX-512
# or NEON. Six rows of sums and one of operands then nearly fill the register file on each.
ROW = 64 if binding.get_host_cpu_features().get("avx512f") else 16
ROW_BYTES = 4 * ROW
_VECTOR = ir.VectorType(ir.FloatType(), ROW)


def _folder() -> str:
    """Numba's cache watches only a function's own file, so ours is keyed by all of them."""
    kernels = (f"farm.devices.cpu.{name}" for name in ("loops", "matmul", "probes"))
    return str(cache_folder() / f"cpu-{source_digest(*kernels)}")


def threaded(function: Callable[..., Any]) -> Any:
    """For a kernel that Python calls, with a `prange` over its threads."""
    settings: Any = numba.config
    usual_folder, settings.CACHE_DIR = settings.CACHE_DIR, _folder()
    try:
        return numba.njit(parallel=True, cache=True, error_model="numpy")(function)
    finally:
        settings.CACHE_DIR = usual_folder


def reordering(function: Callable[..., Any]) -> Any:
    """For a function whose sums the compiler may reorder, which lets it vectorise them."""
    return numba.njit(fastmath={"reassoc", "contract"}, error_model="numpy")(function)


class _RowType(types.Type):
    def __init__(self) -> None:
        super().__init__("float32_row")


@register_model(_RowType)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, row_type: Any) -> None:
        super().__init__(manager, row_type, _VECTOR)


_ROW = _RowType()


def _splat(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(ir.Constant(_VECTOR, None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), ROW)(None))


def _multiply_add(builder: Any, *operands: Any) -> Any:
    signature = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.fmuladd.v{ROW}f32")
    return builder.call(function, operands)


def _row_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, _VECTOR.as_pointer())


def _prefetch(builder: Any, address: Any) -> None:
    word = ir.IntType(32)
    signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    pointer = builder.inttoptr(address, cgutils.voidptr_t)
    # LLVM's flags: a read, high locality, data
    builder.call(function, [pointer, word(0), word(3), word(1)])


prefetch = lanes.operation(types.void(types.int64), _prefetch)
splat = lanes.operation(_ROW(types.float32), _splat)
multiply_add = lanes.operation(_ROW(_ROW, _ROW, _ROW), _multiply_add)
add = lanes.operation(_ROW(_ROW, _ROW), lambda builder, a, b: builder.fadd(a, b))
load = lanes.operation(
    _ROW(types.int64), lambda builder, address: builder.load(_row_at(builder, address), align=4)
)
store = lanes.operation(
    types.void(types.int64, _ROW),
    lambda builder, address, row: builder.store(row, _row_at(builder, address), align=4),
)
