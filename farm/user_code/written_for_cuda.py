"""Lets a file that was written for a GPU run on the simulated NPU."""

from importlib import import_module

import torch

from farm.frontends import inductor
from farm.frontends.languages import TRITON
from farm.frontends.tracing.unknown_names import Namespace
from farm.user_code.sources import Source

_CAPABILITY = (8, 0)  # the last with bfloat16 that tempts no file to use a GPU's own instructions


def provide_cudas_names(source: Source) -> None:
    if source.is_for_cuda:
        import_module("torch_npu.contrib.transfer_to_npu")
        vars(torch.cuda)["get_device_capability"] = lambda device=None: _CAPABILITY
    if source.is_for_cuda and source.mentions("libdevice"):
        extra = import_module(TRITON.module).language.extra
        extra.cuda = Namespace("tl.extra.cuda", libdevice=extra.libdevice)
    if source.mentions(inductor.SIGN):
        inductor.provide_modules()
        inductor.provide_cudas_names()
