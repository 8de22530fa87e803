"""Lets a file that was written for a GPU run on the simulated NPU."""

from contextlib import nullcontext
from importlib import import_module
from typing import Any

import torch

from farm.frontends import inductor
from farm.frontends.languages import TRITON
from farm.frontends.tracing.unknown_names import Namespace
from farm.user_code.sources import Source

_CAPABILITY = (8, 0)  # the first with bfloat16; later ones tempt a file to use their instructions
# These limit nothing. A launcher that works out its occupancy finds one program for each core.
_REGISTERS, _WARP_SIZE = 65_536, 32


def provide_cudas_names(source: Source) -> None:
    if source.is_for_cuda:
        import_module("torch_npu.contrib.transfer_to_npu")
        vars(torch.cuda)["get_device_capability"] = lambda device=None: _CAPABILITY
        vars(torch.cuda.nvtx).update(range_push=_unmarked, range_pop=_unmarked, range=nullcontext)
    if source.is_for_cuda and source.mentions(TRITON.package):
        _provide_tritons_names()
    if source.mentions(inductor.SIGN):
        inductor.provide_modules()
        inductor.provide_cudas_names()


def _unmarked(label: str = "") -> None:
    """No profiler is listening."""


def _provide_tritons_names() -> None:
    triton = import_module(TRITON.import_name)
    extra, utils = triton.language.extra, triton.runtime.driver.active.utils
    extra.cuda = Namespace("tl.extra.cuda", libdevice=extra.libdevice)
    of_npu = utils.get_device_properties

    def properties(device: Any = None) -> dict[str, int]:
        known: dict[str, int] = of_npu(device)
        limits = {"max_num_regs": _REGISTERS, "warpSize": _WARP_SIZE}
        return known | limits | {"multiprocessor_count": known["num_vectorcore"]}

    utils.get_device_properties = properties
    triton.compiler.CompiledKernel.n_regs = 1  # occupancy is divided by it
