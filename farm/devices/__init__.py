"""The devices, simulated and real, and the one workbench that runs a trial on any of them."""

import pkgutil
from functools import cache

from farm.base.errors import InputError, unknown_word
from farm.devices.real import Hardware, RealDevice

_REAL_CLASSES = {"cpu": "farm.devices.cpu:Cpu", "cuda": "farm.devices.cuda:Cuda"}
REAL_DEVICES = tuple(_REAL_CLASSES)


@cache
def real_device(name: str, hardware: Hardware | None = None) -> RealDevice:
    """It need not be present. Without `hardware`, it looks on this machine when it must know."""
    if name not in _REAL_CLASSES:
        raise InputError(unknown_word("real device", name, REAL_DEVICES))
    return pkgutil.resolve_name(_REAL_CLASSES[name])(hardware)
