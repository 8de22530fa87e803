"""Lets a launcher that was written for an NPU run on a GPU: what names the NPU goes to the GPU.

The process is thrown away afterwards, so nothing that is installed here is ever undone.
"""

import re
import sys
from collections.abc import Collection
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import torch
import triton
from torch.overrides import TorchFunctionMode

from farm.user_code.sources import Source

_NAMES_THE_NPU = re.compile(rb"(\b|_)npu\b")
_VECTOR_CORES_OF_A_CORE = 2  # as on an NPU, so that a grid of vector cores also fills a GPU


def install(source: Source, device: str, ascend_options: Collection[str]) -> None:
    # A file may call `farm.enable`, so that it runs by itself on the simulator.
    vars(sys.modules["farm"])["enable"] = lambda *_, **__: None
    _drop_from_configs(ascend_options)
    _add_tritons_modules()
    if source.mentions("num_vectorcore") or source.mentions("num_aicore"):
        _add_core_counts(triton.runtime.driver.active.utils)
    if any(_NAMES_THE_NPU.search(module.content) for module in source.modules):
        _add_torchs_names(device)


def _module(name: str, **members: Any) -> ModuleType:
    module = ModuleType(name)
    vars(module).update(members, __path__=[], __spec__=ModuleSpec(name, None))
    return _known_as(name, module)


def _known_as(name: str, module: ModuleType) -> ModuleType:
    sys.modules[name] = module
    package, _, last = name.rpartition(".")
    if package:
        setattr(sys.modules[package], last, module)
    return module


def _drop_from_configs(names: Collection[str]) -> None:
    usual = triton.Config.__init__

    def init(config: Any, /, *args: Any, **keywords: Any) -> None:
        usual(config, *args, **{n: value for n, value in keywords.items() if n not in names})

    triton.Config.__init__ = init


def _add_tritons_modules() -> None:
    libdevice = import_module("triton.language.extra.libdevice")
    for vendor in ("ascend", "cann"):
        _module(f"triton.language.extra.{vendor}")
        _known_as(f"triton.language.extra.{vendor}.libdevice", libdevice)
    _module("triton.runtime.libentry", libentry=lambda: lambda kernel: kernel)  # only a cache


def _add_core_counts(utils: Any) -> None:
    usual = utils.get_device_properties

    def get_device_properties(device: Any = 0) -> dict[str, Any]:
        found = usual(device if isinstance(device, int) else 0)  # the process sees one GPU
        cores = found["multiprocessor_count"]
        return {**found, "num_aicore": cores, "num_vectorcore": _VECTOR_CORES_OF_A_CORE * cores}

    utils.get_device_properties = get_device_properties


class _Renaming(TorchFunctionMode):
    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = device

    def _renamed(self, value: Any) -> Any:
        return self._device if isinstance(value, str) and value.split(":")[0] == "npu" else value

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        keywords = {name: self._renamed(value) for name, value in (kwargs or {}).items()}
        return func(*map(self._renamed, args), **keywords)


def _add_torchs_names(device: str) -> None:
    _module("torch_npu")
    _module("torch_npu.contrib")
    _module("torch_npu.contrib.transfer_to_npu")
    for name in ("torch.npu", "torch_npu.npu"):
        _known_as(name, torch.cuda)
    for kind in (torch.Tensor, torch.nn.Module):
        kind.npu = lambda self, *_, **__: self.to(device)  # type: ignore[union-attr]
    torch.Tensor.is_npu = property(lambda self: self.device.type == device)  # type: ignore[attr-defined]
    _Renaming(device).__enter__()  # type: ignore[no-untyped-call]
