"""Triton's types: of elements, of pointers and of tiles."""

from collections.abc import Sequence
from enum import Enum
from math import prod
from typing import Any

from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.frontends.triton.language.compilation import error, lacking, writer
from farm.frontends.triton.language.constants import unwrapped

# Triton's name of each floating type, with its bits, its mantissa's bits and its exponent's bias.
_FLOATS = {
    **{"fp16": (16, 10, 15), "bf16": (16, 7, 127), "fp32": (32, 23, 127), "fp64": (64, 52, 1023)},
    **{"fp8e4nv": (8, 3, 7), "fp8e4b8": (8, 3, 8), "fp8e4b15": (8, 3, 15)},
    **{"fp8e5": (8, 2, 15), "fp8e5b16": (8, 2, 16)},
}
_TORCH_FLOAT8 = {
    **{"float8_e4m3fn": "fp8e4nv", "float8_e4m3fnuz": "fp8e4b8"},
    **{"float8_e5m2": "fp8e5", "float8_e5m2fnuz": "fp8e5b16"},
}


class dtype:
    SINT_TYPES = ("int8", "int16", "int32", "int64")
    UINT_TYPES = ("int1", "uint8", "uint16", "uint32", "uint64")
    FP_TYPES = tuple(_FLOATS)
    STANDARD_FP_TYPES = ("fp16", "bf16", "fp32", "fp64")
    SIGNEDNESS = Enum("SIGNEDNESS", ["SIGNED", "UNSIGNED"], start=0)
    KIND = Enum("KIND", ["BOOLEAN", "INTEGRAL", "FLOATING"], start=0)

    def __init__(self, name: str) -> None:
        self.name = name = unwrapped(name)
        if name in _FLOATS:
            self.primitive_bitwidth, self.fp_mantissa_width, self.exponent_bias = _FLOATS[name]
        elif self.is_int():
            self.primitive_bitwidth = self.int_bitwidth = int(name.lstrip("uint"))
            self.int_signedness = self.SIGNEDNESS(int(self.is_int_unsigned()))
        elif name == "void":
            self.primitive_bitwidth = 0
        else:
            raise error(f"Triton has no dtype {name!r}")
        self.itemsize = self.primitive_bitwidth // 8
        self.block_name = "bool" if name == "int1" else self.codegen_name()  # as blocks spell it

    def codegen_name(self) -> str:
        return self.name.replace("fp", "float").replace("bf16", "bfloat16")

    @property
    def scalar(self) -> "dtype":
        return self

    def kind(self) -> Any:
        return self.KIND(2 if self.is_floating() else 0 if self.is_bool() else 1)

    def is_floating(self) -> bool:
        return self.name in _FLOATS

    def is_standard_floating(self) -> bool:
        return self.name in self.STANDARD_FP_TYPES

    def is_fp8(self) -> bool:
        return self.name.startswith("fp8")

    def is_int_signed(self) -> bool:
        return self.name in self.SINT_TYPES

    def is_int_unsigned(self) -> bool:
        return self.name in self.UINT_TYPES

    def is_int(self) -> bool:
        return self.is_int_signed() or self.is_int_unsigned()

    def is_bool(self) -> bool:
        return self.name == "int1"

    def is_ptr(self) -> bool:
        return isinstance(self, pointer_type)

    def is_block(self) -> bool:
        return isinstance(self, block_type)

    def is_const(self) -> bool:
        return getattr(self, "const", False)

    @staticmethod
    def is_dtype(name: str) -> bool:
        return name in (*dtype.SINT_TYPES, *dtype.UINT_TYPES, *_FLOATS, "void")

    def get_int_max_value(self) -> int:
        return (1 << (self.int_bitwidth - self.is_int_signed())) - 1

    def get_int_min_value(self) -> int:
        return -(1 << (self.int_bitwidth - 1)) if self.is_int_signed() else 0

    def with_element_ty(self, element_ty: "dtype") -> "dtype":
        return block_type(element_ty, self.shape) if isinstance(self, block_type) else element_ty

    def __eq__(self, other: object) -> bool:
        other = unwrapped(other)
        return isinstance(other, dtype) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"triton.language.{self.codegen_name()}"


class pointer_type(dtype):
    def __init__(self, element_ty: dtype, address_space: int = 1, const: bool = False) -> None:
        self.element_ty = unwrapped(element_ty)
        if not isinstance(self.element_ty, dtype):
            raise error(f"a pointer needs a Triton dtype, such as tl.float32, not {element_ty!r}")
        self.address_space, self.const = address_space, const
        self.name = f"pointer<{self.element_ty}>"
        self.block_name, self.primitive_bitwidth = "int64", 64


class block_type(dtype):
    def __init__(self, element_ty: dtype, shape: Sequence[int]) -> None:
        self.element_ty, self.shape = element_ty, tuple(unwrapped(shape))
        self.numel = prod(self.shape)
        self.name = f"<{list(self.shape)}, {element_ty}>"

    @property
    def scalar(self) -> dtype:
        return self.element_ty

    @property
    def nbytes(self) -> int:
        return self.numel * self.element_ty.itemsize

    def get_block_shapes(self) -> tuple[int, ...]:
        return self.shape


_NAMES = (*dtype.SINT_TYPES, *dtype.UINT_TYPES, *_FLOATS, "void")
for _name in _NAMES:
    setattr(dtype, f"is_{_name}", lambda self, name=_name: self.name == name)

DTYPES = {each.codegen_name(): each for each in map(dtype, _NAMES)}
int1, int8, int32, int64 = (DTYPES[f"int{bits}"] for bits in (1, 8, 32, 64))
uint32, uint64 = DTYPES["uint32"], DTYPES["uint64"]
float16, bfloat16, float32 = DTYPES["float16"], DTYPES["bfloat16"], DTYPES["float32"]


def dtype_named(name: str) -> dtype:
    """The type that torch, or blocks, call by this name."""
    if name in _TORCH_FLOAT8:
        return dtype(_TORCH_FLOAT8[name])
    if found := DTYPES.get("int1" if name == "bool" else name):
        return found
    raise lacking(f"a tensor of {name}")


def get_int_dtype(bitwidth: int, signed: bool) -> dtype:
    return int1 if bitwidth == 1 else DTYPES[f"{'' if signed else 'u'}int{bitwidth}"]


def usable(element: Any) -> dtype:
    """The element type, once it is known that the chip and the farm compute with it."""
    if not isinstance(element, dtype):
        raise error(f"a Triton dtype is needed, such as tl.float32, not {element!r}")
    element = element.scalar
    if element.block_name in ELEMENT_TYPES:
        return element
    if element.is_fp8() and writer().is_950:
        raise lacking(f"computing with {element.codegen_name()}")
    chips = "before the Ascend 950" if element.is_fp8() else "on Ascend"
    raise error(f"{element.codegen_name()} does not exist {chips}; use float32, or a 16-bit float")


def size_bytes(element: dtype) -> int:
    return max(element.primitive_bitwidth // 8, 1)


def promoted(a: dtype, b: dtype, divides: bool = False) -> dtype:
    """The type that an operation on two tensors computes in. No 16-bit float divides."""
    if a.is_floating() or b.is_floating():
        if divides or float32 in (a, b):
            return float32
        return float16 if float16 in (a, b) else bfloat16 if a == b else float32
    if a.is_int_signed() == b.is_int_signed():
        return a if a.int_bitwidth > b.int_bitwidth else b
    if divides:
        raise error(f"/, // and % need one signedness, not {a} and {b}; cast one of them")
    unsigned, signed = (b, a) if a.is_int_signed() else (a, b)
    return unsigned if unsigned.int_bitwidth >= signed.int_bitwidth else signed


def dtype_of_number(number: float) -> dtype:
    if isinstance(number, bool):
        return int1
    if isinstance(number, float):
        return float32
    for candidate in (int32, uint32, int64, uint64):
        if candidate.get_int_min_value() <= number <= candidate.get_int_max_value():
            return candidate
    raise error(f"the integer {number} does not fit in 64 bits")
