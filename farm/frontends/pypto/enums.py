"""PyPTO's named constants."""

from enum import Enum, IntEnum

# The value is the simulator's name for a dtype that it has.
DataType = Enum(  # type: ignore[misc]
    "DataType",
    {
        "DT_FP32": "float32",
        "DT_FP16": "float16",
        "DT_BF16": "bfloat16",
        **{f"DT_{name.upper()}": name for name in ("int8", "int16", "int32", "int64", "uint8")},
        "DT_BOOL": "bool",
        **{
            f"DT_{name}": name
            for name in (
                *("DOUBLE", "INT4", "UINT16", "UINT32", "UINT64", "HF4", "HF8"),
                *("FP8", "FP8E4M3", "FP8E5M2", "FP8E8M0"),
                *("FP4_E2M1", "FP4_E1M2", "FP4_E2M1X2", "FP4_E1M2X2"),
            )
        },
    },
)


class RunMode(IntEnum):
    NPU = 0
    SIM = 1


Dimension = Enum("Dimension", "DYNAMIC STATIC")
TileOpFormat = Enum("TileOpFormat", "TILEOP_ND TILEOP_NZ")
CastMode = Enum(
    "CastMode", "CAST_NONE CAST_RINT CAST_ROUND CAST_FLOOR CAST_CEIL CAST_TRUNC CAST_ODD"
)
SaturationMode = Enum("SaturationMode", "OFF ON")
PrecisionType = Enum("PrecisionType", "INTRINSIC HIGH_PRECISION")
ReLuType = Enum("ReLuType", "NO_RELU RELU")
CachePolicy = Enum("CachePolicy", "PREFETCH NONE_CACHEABLE")
