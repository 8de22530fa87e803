"""A launch's arguments: which are constants, which are numbers, and which point into memory."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from farm.base.errors import FarmError
from farm.frontends.kernel import frozen
from farm.frontends.torch_npu.device import NpuTensor, host_of
from farm.frontends.tracing.faults import place
from farm.frontends.triton import language
from farm.frontends.triton.parsing import JitFunction, NumberArgument, PointerArgument
from farm.frontends.triton.storages import Storages

_INTEGER_RANGES = {
    "int32": range(-(1 << 31), 1 << 31),
    "int64": range(-(1 << 63), 1 << 63),
    "uint64": range(1 << 64),
}
_TORCH_SPELLINGS = {
    "fp16": "float16",
    "bf16": "bfloat16",
    "fp32": "float32",
    "fp64": "float64",
    "int1": "bool",
    "fp8e4nv": "float8_e4m3fn",
    "fp8e5": "float8_e5m2",
}


class WrongArgument(FarmError, TypeError, ValueError):
    """The vendor raises one of the two, depending on the argument."""


def dtype_name(dtype: object) -> str:
    """torch's name for one of its dtypes, or for one of Triton's, or for the text of either."""
    word = str(dtype).rpartition(".")[2]
    return _TORCH_SPELLINGS.get(word, word)


class TensorWrapper:
    """A tensor's memory, read as another dtype. `triton.reinterpret` makes it."""

    def __init__(self, base: torch.Tensor, dtype: Any) -> None:
        self.base: torch.Tensor = base.base if isinstance(base, TensorWrapper) else base
        self.dtype = dtype

    def __getattr__(self, name: str) -> Any:
        return getattr(self.base, name)


class MockTensor:
    """Stands in for a tensor where a kernel is compiled and not launched."""

    def __init__(self, dtype: Any, shape: Any = None) -> None:
        self.dtype, self.shape = dtype, shape

    @staticmethod
    def wrap_dtype(argument: Any) -> Any:
        return MockTensor(argument) if isinstance(argument, torch.dtype) else argument


@dataclass
class Arguments:
    forms: dict[str, Any] = field(default_factory=dict)  # all that the parser is told of each
    signature: list[Hashable] = field(default_factory=list)  # equal if the forms are
    parameters: dict[str, int | float] = field(default_factory=dict)  # what only a launch knows
    storages: Storages = field(default_factory=Storages)

    def add_constant(self, name: str, value: Any) -> None:
        self.forms[name] = self._constant(value)

    def add(self, name: str, value: Any, specialises: bool, annotated: str | None) -> None:
        self.forms[name] = self._form(name, value, specialises, annotated)

    def _constant(self, value: Any) -> Any:
        value = value.value if isinstance(value, language.constexpr) else value
        value = value.item() if isinstance(value, np.generic) else value
        self.signature.append(_key_of(value))
        return value

    def _form(self, name: str, value: Any, specialises: bool, annotated: str | None = None) -> Any:
        if isinstance(value, torch.Tensor | TensorWrapper | MockTensor):
            return self._pointer(name, value)
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, int | float):
            dtype = annotated or _dtype_of_number(name, value)
            if specialises and not annotated and dtype == "int32" and value == 1:
                return self._constant(1)
            self.signature.append(dtype)
            self.parameters[name] = float(value) if "float" in dtype else int(value)
            return NumberArgument(dtype)
        if isinstance(value, tuple):
            self.signature.append((type(value), len(value)))
            items = [self._form(f"{name}[{n}]", item, specialises) for n, item in enumerate(value)]
            return getattr(value, "_make", tuple)(items)
        if value is None or isinstance(
            value, str | language.constexpr | language.dtype | JitFunction
        ):
            return self._constant(value)
        raise WrongArgument(
            f"{place()}: the argument {name} is a {type(value).__name__}. A kernel takes tensors, "
            "numbers, None and tuples of those; annotate any other parameter with tl.constexpr"
        )

    def _pointer(self, name: str, value: Any) -> PointerArgument:
        dtype = dtype_name(value.dtype)
        tensor = value.base if isinstance(value, TensorWrapper) else value
        if isinstance(tensor, MockTensor):
            host = torch.empty(0, dtype=getattr(torch, dtype), device="cpu")
        elif isinstance(tensor, NpuTensor) or tensor.is_pinned():
            host = host_of(tensor)
        else:
            raise WrongArgument(
                f"{place()}: the argument {name} cannot be accessed from Triton, as it is a "
                f"{tensor.device.type} tensor: pass `.npu()` of it"
            )
        memory = self.storages.add(name, host)
        offset_bytes = host.storage_offset() * host.element_size()
        self.parameters[name] = offset_bytes // getattr(torch, dtype).itemsize
        self.signature.append((memory, dtype))
        return PointerArgument(memory, dtype)


def _dtype_of_number(name: str, number: int | float) -> str:
    if isinstance(number, bool | float):
        return "bool" if isinstance(number, bool) else "float32"
    for dtype, held in _INTEGER_RANGES.items():
        if held.start <= number < held.stop:
            return dtype
    raise WrongArgument(f"{place()}: the argument {name} is {number}, which exceeds 64 bits")


def _key_of(constant: Any) -> Any:
    if isinstance(constant, tuple | list):
        return type(constant), *map(_key_of, constant)
    if isinstance(constant, int | JitFunction | torch.dtype | language.dtype):
        return type(constant), constant
    return frozen(constant)
