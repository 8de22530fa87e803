"""Moves a tensor between the host and the device without making it another object.

On a board, `Module.to` assigns each parameter's `data`, so tied weights stay tied and an optimiser
keeps its parameters. torch refuses that assignment here, as the tensor must change its class.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

import torch
from torch.nn import Module, Parameter
from torch.utils._pytree import tree_map_only

_OWN_ATTRIBUTES = ("host", "is_nz", "_is_param")  # all others are the script's


def scripts_attributes(tensor: torch.Tensor) -> dict[str, Any]:
    return {name: value for name, value in vars(tensor).items() if name not in _OWN_ATTRIBUTES}


def is_npu(tensor: object) -> bool:
    return isinstance(tensor, torch.Tensor) and tensor.device.type == "npu"


def _become(tensor: torch.Tensor, other: torch.Tensor) -> None:
    vars(other).update(scripts_attributes(tensor))
    torch.utils.swap_tensors(tensor, other)


def move(tensor: torch.Tensor, data: torch.Tensor) -> None:
    """`tensor.data = data`, where just one of the two is on the device."""
    moved = data.detach().requires_grad_(tensor.requires_grad)
    is_parameter = isinstance(tensor, Parameter)
    _become(tensor, Parameter(moved, tensor.requires_grad) if is_parameter else moved)


def _set_attribute(parameter: Parameter, name: str, value: Any) -> None:
    if name == "data" and is_npu(value):
        move(parameter, value)
    else:
        torch.Tensor.__setattr__(parameter, name, value)


def _keeping_parameters(apply: Callable[..., Module]) -> Callable[..., Module]:
    @wraps(apply)
    def applied(module: Module, *args: Any, **keywords: Any) -> Module:
        before = dict(module._parameters)
        apply(module, *args, **keywords)
        for name, old in before.items():
            new = module._parameters[name]
            if old is None or new is None or old.is_meta or new.is_meta:
                continue
            if is_npu(old) != is_npu(new):
                with suppress(RuntimeError):  # a view or a graph still holds the old one
                    _become(old, new)
                    module._parameters[name] = old
        return module

    return applied


def _loading_to_npu(load: Callable[..., Any]) -> Callable[..., Any]:
    """torch would make a storage on the device, which has none, and crash."""

    @wraps(load)
    def loaded(f: Any, map_location: Any = None, *args: Any, **keywords: Any) -> Any:
        if not str(map_location).startswith("npu"):
            return load(f, map_location, *args, **keywords)
        found = load(f, "cpu", *args, **keywords)
        if isinstance(found, Module):
            return found.to(map_location)
        return tree_map_only(torch.Tensor, lambda tensor: tensor.to(map_location), found)

    return loaded


def register() -> None:
    Parameter.__setattr__ = _set_attribute  # type: ignore[method-assign,assignment]
    Module._apply = _keeping_parameters(Module._apply)  # type: ignore[method-assign]
    torch.load = _loading_to_npu(torch.load)
