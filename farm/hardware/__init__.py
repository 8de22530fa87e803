"""The real devices: their kernels, how those are timed, and their roofs."""

import pkgutil
from functools import cache

from farm.errors import InputError, unknown_word
from farm.hardware.device import Device

_CLASSES = {"cpu": "farm.hardware.cpu:Cpu", "cuda": "farm.hardware.cuda:Cuda"}
REAL_DEVICES = tuple(_CLASSES)


@cache
def real_device(name: str) -> Device:
    """It need not be present: `hardware()` tells."""
    if name not in _CLASSES:
        raise InputError(unknown_word("real device", name, REAL_DEVICES))
    return pkgutil.resolve_name(_CLASSES[name])()
