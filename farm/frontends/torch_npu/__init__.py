"""What `import torch_npu` gives. Importing it adds the `npu` device to torch."""

from typing import NoReturn

from farm.frontends.torch_npu import device, npu

__all__ = ["npu"]

device.register(npu)


def __getattr__(name: str) -> NoReturn:
    raise npu.missing(f"torch_npu.{name}")
