"""`torch_npu.contrib`. Once `transfer_to_npu` is imported, what names CUDA goes to the NPU."""

from functools import cache
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from farm.frontends.torch_npu import moving, npu
from farm.frontends.torch_npu.device import keys_of_own_ops
from farm.frontends.tracing.unknown_names import Namespace, unknown_name

_CUDA_NAMES = (
    *("is_available", "device_count", "current_device", "set_device", "device", "synchronize"),
    *("get_device_name", "get_device_properties", "is_bf16_supported", "mem_get_info"),
    *("manual_seed", "manual_seed_all", "get_rng_state", "set_rng_state"),
    *("Event", "Stream", "stream", "current_stream", "is_current_stream_capturing"),
    *("device_of", "default_stream", "set_stream"),
    *npu.MEMORY_FUNCTIONS,
)


def _renamed(device: Any) -> Any:
    is_cuda = isinstance(device, str | torch.device) and str(device).startswith("cuda")
    return str(device).replace("cuda", "npu") if is_cuda else device


class _Transfer(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        keywords = {name: _renamed(value) for name, value in (kwargs or {}).items()}
        return func(*map(_renamed, args), **keywords)


@cache
def _transfer() -> Namespace:
    _Transfer().__enter__()  # type: ignore[no-untyped-call]
    vars(torch.cuda).update({name: getattr(npu, name) for name in _CUDA_NAMES})
    torch.Tensor.cuda = torch.Tensor.npu  # type: ignore[attr-defined,method-assign]
    torch.Tensor.is_cuda = property(moving.is_npu)  # type: ignore[assignment]
    keys_of_own_ops.insert(1, torch._C.DispatchKey.CUDA)
    return Namespace("torch_npu.contrib.transfer_to_npu")


def __getattr__(name: str) -> Namespace:
    if name != "transfer_to_npu":
        raise unknown_name("torch_npu.contrib", name)
    return _transfer()
