"""The real devices: their kernels, how those are timed, and their roofs."""

import hashlib
import pkgutil
from functools import cache
from pathlib import Path

from farm.base.errors import InputError, unknown_word
from farm.devices.device import Device
from farm.ops.base import Case, Op
from farm.ops.outcome import Outcome
from farm.ops.params import Param, whole_number

_CLASSES = {"cpu": "farm.devices.cpu:Cpu", "cuda": "farm.devices.cuda:Cuda"}
REAL_DEVICES = tuple(_CLASSES)
REPEATS = Param(
    "repeats",
    "auto",
    whole_number(1, 1_000_000, "auto"),
    "timed calls on a real device; auto: until the noise is small",
)


@cache
def real_device(name: str) -> Device:
    """It need not be present: `hardware()` tells."""
    if name not in _CLASSES:
        raise InputError(unknown_word("real device", name, REAL_DEVICES))
    return pkgutil.resolve_name(_CLASSES[name])()


def refusal(device: str, op: Op, kernel: str, case: Case) -> Outcome | None:
    """The `invalid` outcome, or None if the kernel accepts the trial."""
    reason = real_device(device).kernels[op.name][kernel].refusal(case)
    if reason is None:
        return None
    return Outcome(status="invalid", reason=reason, rule="kernel_limits", timing="measured")


@cache
def measuring_digest() -> str:
    """Changes with the source of the real devices, or of the ops and checks that they use."""
    package = Path(__file__).parents[1]
    folders = ("devices", "ops", "device_sim/values")
    files = sorted(file for name in folders for file in (package / name).rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]
