"""`torch.npu`. Launches finish before they return, so there is never anything to wait for."""

import sys
from types import SimpleNamespace
from typing import Any, NoReturn

import torch

from farm.frontends import session
from farm.frontends.kernel import Unsupported

config = SimpleNamespace(allow_internal_format=False)
_DEVICES = 16  # as on the largest server, so that any TILE_FWK_DEVICE_ID works
_current = SimpleNamespace(index=0)


class MissingName(Unsupported, AttributeError):
    """An AttributeError too, so that `hasattr` works."""


class Stream:
    npu_stream = 0

    def synchronize(self) -> None:
        pass


def missing(name: str) -> MissingName:
    caller = sys._getframe(2)
    return MissingName(f"{caller.f_code.co_filename}:{caller.f_lineno}: {name} is not supported")


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def device_count() -> int:
    return _DEVICES


def current_device() -> int:
    return int(_current.index)


def set_device(device: int | str | torch.device) -> None:
    _current.index = device if isinstance(device, int) else torch.device(device).index or 0


def get_device_name(device: Any = None) -> str:
    name = session.chosen_profile("ascend950").name
    return "Ascend" + name[6:].upper() if name.startswith("ascend") else name


def get_soc_version() -> int:
    return 260 if "Ascend950" in get_device_name() else 220


def current_stream(device: Any = None) -> Stream:
    return Stream()


def synchronize(device: Any = None) -> None:
    pass


def empty_cache() -> None:
    pass


def memory_reserved(device: Any = None) -> int:
    """Tensors live in the host's memory, so the device reserves none."""
    return 0


def manual_seed(seed: int) -> None:
    """Random tensors come from the host's stream, whatever their device."""
    torch.default_generator.manual_seed(seed)


manual_seed_all = manual_seed


def _is_in_bad_fork() -> bool:
    return False


def __getattr__(name: str) -> NoReturn:
    raise missing(f"torch.npu.{name}")
