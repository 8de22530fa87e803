"""PyPTO Pro, as `import pypto_pro.language as pl` gives it."""

# ruff: noqa: F401

from typing import Any as _Any

from farm.frontends.pro import system
from farm.frontends.pro.control import (
    const,
    get_block_idx,
    get_block_num,
    get_subblock_idx,
    get_subblock_num,
    max,
    min,
    range,
    section_cube,
    section_vector,
    vector_function,
    vf,
)
from farm.frontends.pro.cube import matmul, matmul_acc
from farm.frontends.pro.faults import unknown_name as _unknown_name
from farm.frontends.pro.kernel import jit
from farm.frontends.pro.tensors import Ptr, Tensor, addptr, make_tensor
from farm.frontends.pro.tiles import TileType, make_tile, make_tile_group, set_validshape
from farm.frontends.pro.transfers import insert, load, load_tile, move, store, store_tile
from farm.frontends.pro.vector import (
    abs,
    add,
    argmax,
    argmin,
    cast,
    div,
    exp,
    expand_add,
    expand_div,
    expand_max,
    expand_min,
    expand_mul,
    expand_sub,
    expands,
    log,
    maximum,
    minimum,
    mul,
    neg,
    recip,
    relu,
    rsqrt,
    sqrt,
    sub,
    sum,
)
from farm.frontends.pro.vocabulary import (
    AccPhase,
    AccToVecMode,
    AtomicType,
    CrossCoreSyncMode,
    DataType,
    MemorySpace,
    PipeType,
    ReluPreMode,
    RoundMode,
    STPhase,
    TensorLayout,
    TilePad,
)
from farm.frontends.pro.vocabulary import Size as _Size

Vf = vf
DYNAMIC, STATIC = _Size.DYNAMIC, _Size.STATIC
ND, DN, NZ = TensorLayout.ND, TensorLayout.DN, TensorLayout.NZ
ZN, ZZ = TensorLayout.ZN, TensorLayout.ZZ
DT_FP32 = DataType.FP32
DT_FP16 = DataType.FP16
DT_BF16 = DataType.BF16
DT_INT8 = DataType.INT8
DT_INT16 = DataType.INT16
DT_INT32 = DataType.INT32
DT_INT64 = DataType.INT64
DT_UINT8 = DataType.UINT8
DT_UINT16 = DataType.UINT16
DT_UINT32 = DataType.UINT32
DT_UINT64 = DataType.UINT64
DT_BOOL = DataType.BOOL


def __getattr__(name: str) -> _Any:
    raise _unknown_name("pl", name)
