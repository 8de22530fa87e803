"""PyPTO's named constants."""

from enum import Enum, IntEnum
from typing import Any

from farm.frontends.tracing.unknown_names import Words


class _Named(Enum, metaclass=Words):
    pass


_Word: Any = _Named  # called with a name and its members


class _Number(IntEnum, metaclass=Words):
    pass


_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]

# The value is the simulator's name for a dtype that it has.
DataType = _Word(
    "DataType",
    {
        "DT_FP32": "float32",
        "DT_FP16": "float16",
        "DT_BF16": "bfloat16",
        **{f"DT_{name.upper()}": name for name in _INTEGERS},
        "DT_BOOL": "bool",
        **{
            f"DT_{name}": name
            for name in (
                *("DOUBLE", "INT4", "HF4", "HF8", "BOTTOM"),
                *("FP8", "FP8E4M3", "FP8E5M2", "FP8E8M0"),
                *("FP4_E2M1", "FP4_E1M2", "FP4_E2M1X2", "FP4_E1M2X2"),
            )
        },
    },
)


class RunMode(_Number):
    NPU = 0
    SIM = 1


Dimension = _Word("StatusType", {"DYNAMIC": 1, "DYN": 1, "STATIC": 2})
TileOpFormat = _Word("TileOpFormat", "TILEOP_ND TILEOP_NZ")
CastMode = _Word(
    "CastMode", "CAST_NONE CAST_RINT CAST_ROUND CAST_FLOOR CAST_CEIL CAST_TRUNC CAST_ODD"
)
SaturationMode = _Word("SaturationMode", "OFF ON")
PrecisionType = _Word("PrecisionType", "INTRINSIC HIGH_PRECISION")
ReLuType = _Word("ReLuType", "NO_RELU RELU")
CachePolicy = _Word("CachePolicy", "PREFETCH NONE_CACHEABLE")
TransMode = _Word("TransMode", "CAST_NONE CAST_RINT CAST_ROUND")
ReduceMode = _Word("ReduceMode", "ATOMIC_ADD")
ScatterMode = _Word("ScatterMode", "NONE ADD MULTIPLY")
AtomicType = _Word("AtomicType", "SET ADD")
OpType = _Word("OpType", "EQ NE LT LE GT GE")
OutType = _Word("OutType", "BOOL BIT")
PassConfigKey = _Word("PassConfigKey", "KEY_DUMP_GRAPH")


class CompStage(_Number):
    ALL_COMPLETE, TENSOR_GRAPH, TILE_GRAPH = 0, 1, 2
    EXECUTE_GRAPH, CODEGEN_INSTRUCTION, CODEGEN_BINARY = 3, 4, 5


# Everything here that `pypto` offers, by the vendor's name.
BY_NAME: dict[str, Any] = {
    **{kind.__name__: kind for kind in (*_Named.__subclasses__(), *_Number.__subclasses__())},
    **DataType.__members__,
    **Dimension.__members__,
}
