"""PyPTO Pro, as `import pypto_pro.language as pl` gives it."""

# ruff: noqa: F401

from typing import Any as _Any

from farm.frontends.pro import system
from farm.frontends.pro.bit_masks import eq, ge, gt, le, lt, ne, select
from farm.frontends.pro.control import (
    const,
    constexpr,
    get_block_idx,
    get_block_num,
    get_subblock_idx,
    get_subblock_num,
    max,
    min,
    range,
    section_cube,
    section_vector,
)
from farm.frontends.pro.cube import matmul, matmul_acc
from farm.frontends.pro.kernel import jit
from farm.frontends.pro.records import Struct as struct
from farm.frontends.pro.records import StructArray as struct_array
from farm.frontends.pro.records import make_tuple
from farm.frontends.pro.register_language import LANGUAGE as _REGISTER_LANGUAGE
from farm.frontends.pro.register_language.recording import vector_function
from farm.frontends.pro.register_language.words import BY_NAME as _REGISTER_WORDS
from farm.frontends.pro.scalars import dump_data, getval, printf, pto_assert, setval
from farm.frontends.pro.tensors import Ptr, Tensor, addptr, make_tensor, set_stride
from farm.frontends.pro.tiles import Tile, TileType, make_tile, make_tile_group, set_validshape
from farm.frontends.pro.transfers import insert, load, load_tile, move, store, store_tile
from farm.frontends.pro.vector import OPERATIONS as _VECTOR_OPERATIONS
from farm.frontends.pro.vocabulary import (
    AccPhase,
    AccToVecMode,
    AtomicType,
    CrossCoreSyncMode,
    DataType,
    FillPadMode,
    MemorySpace,
    PipeType,
    ReluPreMode,
    RoundMode,
    STPhase,
    SyncCoreType,
    TensorLayout,
    TilePad,
)
from farm.frontends.pro.vocabulary import Size as _Size
from farm.frontends.tracing.unknown_names import unknown_name as _unknown_name

Vf = vf = _REGISTER_LANGUAGE
DYNAMIC, STATIC = _Size.DYNAMIC, _Size.STATIC
ND, DN, NZ = TensorLayout.ND, TensorLayout.DN, TensorLayout.NZ
ZN, ZZ = TensorLayout.ZN, TensorLayout.ZZ
globals().update({f"DT_{dtype}": dtype for dtype in DataType})
globals().update(_VECTOR_OPERATIONS | _REGISTER_WORDS)


def __getattr__(name: str) -> _Any:
    raise _unknown_name("pl", name)
