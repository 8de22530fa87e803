"""What this machine's processor is."""

import os
import platform
import re
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

from farm.base.allowance import usable_cores
from farm.devices.real import Hardware

_UNKNOWN_CACHES_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Cache:
    name: str
    size_bytes: int
    sharers: int  # logical cores

    @property
    def total_bytes(self) -> int:
        """The size of all the copies of this cache that the usable cores have."""
        return self.size_bytes * -(-usable_cores() // self.sharers)


@cache
def data_caches() -> list[Cache]:
    """The data caches from L1 outwards, as Linux lists them. Other systems give an empty list."""
    caches = []
    for folder in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")):
        names = ("level", "type", "size", "shared_cpu_map")
        if all((folder / name).exists() for name in names):
            level, kind, size, sharers = ((folder / name).read_text().strip() for name in names)
            if kind != "Instruction":
                count = int(sharers.replace(",", ""), 16).bit_count()
                caches.append(Cache(f"L{level}", int(size.removesuffix("K")) * 1024, count))
    return caches


def cached_bytes() -> int:
    return sum(each.total_bytes for each in data_caches()) or _UNKNOWN_CACHES_BYTES


@cache
def this_machine() -> Hardware:
    listing = Path("/proc/cpuinfo")
    first_core = listing.read_text().partition("\n\n")[0] if listing.exists() else ""
    facts = dict(re.findall(r"^(.+?)\s*: (.*)$", first_core, re.MULTILINE))
    model = ("cpu family", "model", "stepping", "flags", "CPU implementer", "CPU part", "Features")
    details = [
        [facts.get(name) for name in model],
        data_caches(),
        [version(name) for name in ("numba", "llvmlite", "numpy")],
        [os.environ.get(name) for name in ("OPENBLAS_CORETYPE", "NUMBA_CPU_NAME")],
    ]
    return Hardware(
        name="cpu",
        description=facts.get("model name") or platform.machine(),
        cores=usable_cores(),
        details=str(details),
    )
