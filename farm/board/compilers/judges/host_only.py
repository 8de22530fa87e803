"""Lets a file that was written for an NPU make its tensors on the host, for a compiler to see."""

import importlib
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

_IGNORED = ("set_device", "synchronize", "empty_cache", "manual_seed", "manual_seed_all")
_ACCELERATORS = ("npu", "cuda")


def _stand_in(name: str, **members: Any) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(members, __spec__=ModuleSpec(name, None), __path__=[])
    return module


class _Device(str):
    """What a user's code sees as a tensor's device."""

    type, index = "npu", 0  # type: ignore[assignment]


def is_gap(error: BaseException) -> bool:
    """Whether the error is only that a stand-in lacks a name."""
    lacking = getattr(getattr(error, "obj", None), "__name__", getattr(error, "name", None))
    return str(lacking).startswith("torch_npu")


def _on_host(argument: Any) -> Any:
    is_device = isinstance(argument, str) and argument.partition(":")[0] in _ACCELERATORS
    return "cpu" if is_device else argument


def host_as_npu(properties: Mapping[str, Any], is_users: Callable[[str], bool]) -> Any:
    """Stands in for `torch_npu`. Within the context that it returns, `npu` means the host.

    `properties` are the chip's. Only the files that `is_users` accepts are told of an NPU.
    """
    stream = SimpleNamespace(npu_stream=0, synchronize=lambda: None)
    torch: Any = importlib.import_module("torch")
    torch.npu = _stand_in(
        "torch_npu.npu",
        **dict.fromkeys(_IGNORED, lambda *_: None),
        is_available=lambda: True,
        current_device=lambda: 0,
        device_count=lambda: 1,
        device=nullcontext,
        get_device_name=lambda *_: properties["name"],
        get_device_properties=lambda *_: SimpleNamespace(**properties),
        current_stream=lambda *_: stream,
        config=SimpleNamespace(),
    )
    transfer = _stand_in("torch_npu.contrib.transfer_to_npu")
    contrib = _stand_in("torch_npu.contrib", transfer_to_npu=transfer)
    _stand_in("torch_npu", npu=torch.npu, contrib=contrib, npu_format_cast=lambda x, _: x)
    for name in _ACCELERATORS:
        for owner in (torch.Tensor, torch.nn.Module):
            setattr(owner, name, lambda itself, *_, **__: itself)
    torch.Tensor.is_npu = True

    class OnHost(torch.overrides.TorchFunctionMode):
        def __torch_function__(
            self, function: Any, _: Any, args: Any = (), keys: Any = None
        ) -> Any:
            if function == torch.Tensor.device.__get__ and is_users(
                sys._getframe(1).f_code.co_filename
            ):
                return _Device("npu:0")
            keywords = {name: _on_host(value) for name, value in (keys or {}).items()}
            return function(*map(_on_host, args), **keywords)

    return OnHost()
