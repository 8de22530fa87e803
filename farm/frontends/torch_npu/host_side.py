"""Pinned memory and generators, which torch lets only a device that is written in C++ provide."""

from collections.abc import Callable
from functools import wraps
from typing import Any
from weakref import WeakSet

import torch
from torch.utils._device import _device_constructors

_FACTORIES = (
    *("tensor", "empty", "zeros", "ones", "full", "arange", "rand", "randn", "randint"),
    *("empty_like", "zeros_like"),
)
_HostGenerator = torch.Generator
_pinned: WeakSet[torch.UntypedStorage] = WeakSet()


def _is_pinned(tensor: torch.Tensor, device: Any = None) -> bool:
    return tensor.is_cpu and tensor.layout == torch.strided and tensor.untyped_storage() in _pinned


def _pinned_in_place(tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.is_cpu:
        raise RuntimeError(f"cannot pin a tensor on {tensor.device}: only CPU tensors can be")
    _pinned.add(tensor.untyped_storage())
    return tensor


def _pin_memory(tensor: torch.Tensor, device: Any = None) -> torch.Tensor:
    return tensor if _is_pinned(tensor) else _pinned_in_place(tensor.clone())


def _pinning(name: str) -> Callable[..., torch.Tensor]:
    factory = getattr(torch, name)

    @wraps(factory)
    def make(*args: Any, pin_memory: bool | None = False, **keywords: Any) -> torch.Tensor:
        tensor: torch.Tensor = factory(*args, **keywords)
        return _pinned_in_place(tensor) if pin_memory else tensor

    make.__qualname__ = name  # pickle finds it by this
    torch.jit._builtins._register_builtin(make, f"aten::{name}")
    return make


class _Generators(type(_HostGenerator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, _HostGenerator)


class Generator(_HostGenerator, metaclass=_Generators):
    """Random tensors come from the host's generators, whatever their device."""

    def __new__(cls, device: Any = "cpu") -> Any:
        return _HostGenerator("cpu" if torch.device(device).type == "npu" else device)


def register() -> None:
    torch.Generator = Generator  # type: ignore[misc]
    _device_constructors()  # `set_default_device` must go on knowing torch's own factories
    for name in _FACTORIES:
        setattr(torch, name, _pinning(name))
    torch.Tensor.pin_memory = _pin_memory  # type: ignore[method-assign,assignment]
    torch.Tensor.is_pinned = _is_pinned  # type: ignore[method-assign,assignment]
