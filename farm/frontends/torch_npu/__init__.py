"""What `import torch_npu` gives. Importing it adds the `npu` device to torch."""

from typing import NoReturn

from farm.frontends.torch_npu import device, npu
from farm.frontends.torch_npu.functions import (
    Format,
    get_npu_format,
    npu_dynamic_quant,
    npu_format_cast,
    npu_quant_matmul,
    npu_quantize,
    npu_swiglu,
)
from farm.frontends.tracing.unknown_names import unknown_name

__all__ = [
    "Format",
    "get_npu_format",
    "npu",
    "npu_dynamic_quant",
    "npu_format_cast",
    "npu_quant_matmul",
    "npu_quantize",
    "npu_swiglu",
]

device.register(npu)


def __getattr__(name: str) -> NoReturn:
    raise unknown_name("torch_npu", name)
