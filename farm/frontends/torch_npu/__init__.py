"""What `import torch_npu` gives. Importing it adds the `npu` device to torch."""

from typing import NoReturn

import torch

from farm.frontends.torch_npu import contrib, device, npu, profiler, testing
from farm.frontends.torch_npu.functions import (
    Format,
    get_npu_format,
    npu_add_rms_norm,
    npu_dtype_cast,
    npu_dynamic_quant,
    npu_format_cast,
    npu_fusion_attention,
    npu_gemma_rms_norm,
    npu_quant_matmul,
    npu_quantize,
    npu_rms_norm,
    npu_rotary_mul,
    npu_scatter_nd_update_,
    npu_silu,
    npu_swiglu,
)
from farm.frontends.tracing.unknown_names import Namespace, unknown_name

__version__ = torch.__version__.partition("+")[0]  # each release is made for one of torch
__all__ = [
    "Format",
    "contrib",
    "get_npu_format",
    "npu",
    "npu_add_rms_norm",
    "npu_dtype_cast",
    "npu_dynamic_quant",
    "npu_format_cast",
    "npu_fusion_attention",
    "npu_gemma_rms_norm",
    "npu_quant_matmul",
    "npu_quantize",
    "npu_rms_norm",
    "npu_rotary_mul",
    "npu_scatter_nd_update_",
    "npu_silu",
    "npu_swiglu",
    "profiler",
    "testing",
]

_inductor = Namespace("torch_npu._inductor")  # scripts import it only to set Triton up

device.register(npu)
vars(torch.ops.npu).update({name: globals()[name] for name in __all__ if name.startswith("npu_")})


def __getattr__(name: str) -> NoReturn:
    raise unknown_name("torch_npu", name)
