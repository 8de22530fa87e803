"""`triton.runtime.driver`: what a launcher asks about the chip."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch

from farm.frontends import session
from farm.frontends.torch_npu import npu
from farm.frontends.tracing.unknown_names import Namespace
from farm.frontends.triton.testing import do_bench


@dataclass(frozen=True)
class GPUTarget:
    backend: str
    arch: int | str
    warp_size: int


class NPUUtils:
    def get_device_properties(self, device: Any = None) -> dict[str, int]:
        return {
            "max_shared_mem": 1,  # the vendor's placeholder, as a core has no such memory
            "num_aicore": self.get_aicore_num(),
            "num_vectorcore": self.get_aivector_core_num(),
        }

    def get_aicore_num(self) -> int:
        return session.reported_profile().cube_cores

    def get_aivector_core_num(self) -> int:
        return session.reported_profile().vector_cores

    def get_arch(self) -> str:
        return npu.get_device_name()


class NPUDriver:
    utils = NPUUtils()
    get_current_device = staticmethod(npu.current_device)
    set_current_device = staticmethod(npu.set_device)

    @classmethod
    def is_active(cls) -> bool:
        return True

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("npu", self.utils.get_arch(), 0)

    def get_active_torch_device(self) -> torch.device:
        return torch.device("npu", npu.current_device())

    def get_current_stream(self, device: Any = None) -> int:
        return npu.current_stream(device).npu_stream

    def get_device_interface(self) -> ModuleType:
        return npu

    def get_benchmarker(self) -> Any:
        return do_bench


_ACTIVE = NPUDriver()
driver = Namespace("triton.runtime.driver", active=_ACTIVE, default=_ACTIVE)
vars(driver)["driver"] = driver  # the vendor has a module of this name, and this object in it
