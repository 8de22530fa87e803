"""What code that torch's compiler wrote for a GPU imports, such as KernelBook's kernels.

A torch without CUDA lacks these names, and newer releases have dropped `grid`.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from farm.frontends.tracing.unknown_names import Namespace

SIGN = "_cuda_getCurrentRawStream"  # every such file imports it


def _grid(*counts: int) -> Callable[[Mapping[str, Any]], tuple[int, ...]]:
    """The last count is cut into blocks of XBLOCK, the one before it of YBLOCK, and so on."""

    def programs(meta: Mapping[str, Any]) -> tuple[int, ...]:
        axes = zip(reversed(counts), ("XBLOCK", "YBLOCK", "ZBLOCK"), strict=False)
        return tuple(-(-count // meta.get(block, 1)) for count, block in axes)

    return programs


def _empty_strided(size: Sequence[int], stride: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(size, stride, dtype=dtype, device="npu")


def _reinterpreted(
    tensor: torch.Tensor, size: Sequence[int], stride: Sequence[int], offset: int = 0
) -> torch.Tensor:
    return tensor.as_strided(size, stride, tensor.storage_offset() + offset)


def provide_modules() -> None:
    """This replaces two modules of torch, so it is only for the process of one such file."""
    products = {name: getattr(torch, name) for name in ("mm", "bmm", "addmm", "baddbmm")}
    extern_kernels = Namespace("extern_kernels", **products, convolution=torch.convolution)
    for module in (
        Namespace("torch._inductor.runtime.triton_heuristics", grid=_grid),
        Namespace("torch._inductor.select_algorithm", extern_kernels=extern_kernels),
    ):
        sys.modules[module.__name__] = module


def provide_cudas_names() -> None:
    """On the simulator they mean the NPU."""
    vars(torch._C)[SIGN] = lambda device: 0
    vars(torch.cuda)["_DeviceGuard"] = torch.get_device_module("npu").device
    guards = vars(torch._C._dynamo.guards)
    guards.update(_empty_strided_cuda=_empty_strided, _reinterpret_tensor=_reinterpreted)
