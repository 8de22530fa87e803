"""Element types, and the spellings that people use for them."""

from dataclasses import dataclass
from math import inf

from farm.base.errors import InputError, unknown_word


@dataclass(frozen=True)
class DType:
    name: str
    code: int  # how a Program names it
    size_bytes: int
    epsilon: float = 0.0  # spacing of values just above 1
    smallest: float = 0.0  # smallest positive value
    largest: float = inf  # largest finite value of a floating type

    @property
    def is_float(self) -> bool:
        return self.epsilon > 0

    @property
    def extremes(self) -> tuple[float, float]:
        """The least and the greatest value. An instruction's immediate has at most 63 bits."""
        if self.is_float:
            return -inf, inf
        if self.name.startswith(("bool", "uint")):
            return 0, 1 if self.name == "bool" else (1 << min(8 * self.size_bytes, 62)) - 1
        bound = 1 << min(8 * self.size_bytes - 1, 62)
        return -bound, bound - 1


FLOAT32, FLOAT16, BFLOAT16, INT8, INT16, INT32, INT64, UINT8, BOOL = range(9)
UINT16, UINT32, UINT64 = range(BOOL + 1, BOOL + 4)

DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("float32", FLOAT32, 4, 2.0**-23, 2.0**-149, (2 - 2.0**-23) * 2.0**127),
        DType("float16", FLOAT16, 2, 2.0**-10, 2.0**-24, 65504.0),
        DType("bfloat16", BFLOAT16, 2, 2.0**-7, 2.0**-133, (2 - 2.0**-7) * 2.0**127),
        DType("int8", INT8, 1),
        DType("int16", INT16, 2),
        DType("int32", INT32, 4),
        DType("int64", INT64, 8),
        DType("uint8", UINT8, 1),
        DType("bool", BOOL, 1),
    )
}
# A Program can also hold these, which no op takes and only users' kernels name.
ELEMENT_TYPES = DTYPES | {
    dtype.name: dtype
    for dtype in (
        DType("uint16", UINT16, 2),
        DType("uint32", UINT32, 4),
        DType("uint64", UINT64, 8),
    )
}
# Blocks keep a `bool` in one bit of a buffer. This is the same type, kept in a byte.
ELEMENT_TYPES[BYTE_BOOL := "bool8"] = DTYPES["bool"]

_ALIASES = {
    **dict.fromkeys(("fp32", "f32", "float"), "float32"),
    **dict.fromkeys(("fp16", "f16", "half"), "float16"),
    **{"bf16": "bfloat16", "i8": "int8", "i32": "int32"},
}


def dtype_name(spelling: str) -> str:
    """The canonical name for `fp16`, `half`, `DT_FP16`, `torch.float16` and the like."""
    word = spelling.strip().lower().rpartition(".")[2].removeprefix("dt_")
    name = _ALIASES.get(word, word)
    if name not in DTYPES:
        raise InputError(unknown_word("dtype", spelling, [*DTYPES, "fp32", "fp16", "bf16"]))
    return name
