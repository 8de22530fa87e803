"""The language's dtypes and enumerations. A value is the simulator's word, where it has one."""

from enum import Enum
from typing import Any

from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.frontends.tracing.faults import fault, unsupported
from farm.frontends.tracing.unknown_names import Words


class Word(Enum, metaclass=Words):
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return self._name_

    __str__ = __repr__


class DataType(Word):
    FP32 = "float32"
    FP16 = "float16"
    BF16 = "bfloat16"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    UINT8 = "uint8"
    BOOL = "bool"
    UINT16 = "uint16"
    UINT32 = "uint32"
    UINT64 = "uint64"


def element_type(dtype: DataType) -> str:
    """The simulator's name for the dtype of a tile or tensor."""
    if not isinstance(dtype, DataType):
        raise fault(f"a dtype is written like pl.DT_FP32, not {dtype!r}")
    return str(dtype._value_)


class MemorySpace(Word):
    Vec = "ub"
    Mat = "l1"
    Left = "l0a"
    Right = "l0b"
    Acc = "l0c"
    Bias = "bias"
    Scaling = "scaling"


class TensorLayout(Word):
    ND = "nd"
    DN = "dn"
    NZ = "nz"
    ZN = "zn"
    ZZ = "zz"


class Size(Word):
    DYNAMIC = "dynamic"
    STATIC = "static"


class TilePad(Word):
    null = "null"
    zero = "zero"
    max = "max"
    min = "min"


class PipeType(Word):
    S = "scalar"
    MTE2 = "mte2"
    MTE1 = "mte1"
    M = "mac"
    FIX = "fixpipe"
    V = "vec"
    MTE3 = "mte3"


class RoundMode(Word):
    CAST_NONE = "none"
    CAST_RINT = "rint"
    CAST_ROUND = "round"
    CAST_FLOOR = "floor"
    CAST_CEIL = "ceil"
    CAST_TRUNC = "trunc"
    CAST_ODD = "odd"


class AtomicType(Word):
    AtomicNone = 0
    AtomicAdd = 1


class ReluPreMode(Word):
    NoRelu = 0
    NormalRelu = 1


class AccToVecMode(Word):
    SingleModeVec0 = 0
    SingleModeVec1 = 1
    DualModeSplitM = 2
    DualModeSplitN = 3


class AccPhase(Word):
    Unspecified = 0
    Partial = 1
    Final = 2


class STPhase(Word):
    Unspecified = 0
    Partial = 1
    Final = 2


class CrossCoreSyncMode(Word):
    INTRA_BLOCK = 0
    INTER_SUBBLOCK = 1
    INTER_BLOCK = 2


class SyncCoreType(Word):
    MIX = None
    AIV_ONLY = "vector"
    AIC_ONLY = "cube"


class FillPadMode(Word):
    NORMAL = 0
    EXPAND = 1
    INPLACE = 2


def number_for(dtype: str, scalar: Any) -> float:
    """A scalar as an instruction's operand, beside elements of `dtype`."""
    if ELEMENT_TYPES[dtype].is_float:
        return float(scalar)
    if not -(2**62) <= int(scalar) < 2**62:
        raise unsupported(f"the scalar {scalar}, which needs more than 63 bits,")
    return int(scalar)
