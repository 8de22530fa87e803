"""Where compiled engines are kept. Importing this does not load Numba.

An engine's files are named after all that its machine code depends on, and after no path or time.
So checkouts and environments that agree in those things share them.
"""

import os
import platform
import re
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path

from farm.base.source import digest, source_digest

_PROCESSOR_FACTS = re.compile(r"^(?:cpu family|model|flags|CPU part|Features)\s*:.*", re.MULTILINE)
_NUMBA_SETTINGS = ("CPU_NAME", "CPU_FEATURES", "ENABLE_AVX", "OPT", "BOUNDSCHECK", "DEBUGINFO")


def cache_folder() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("FARM_CACHE") or user_cache / "npu-farm")


def _processor() -> object:
    """Machines that share a home folder may differ in the instructions that they can run."""
    listing = Path("/proc/cpuinfo")
    if listing.exists():
        with listing.open() as lines:  # the first core's entry ends with an empty line
            return _PROCESSOR_FACTS.findall("".join(iter(lambda: lines.readline().lstrip(), "")))
    return platform.node()


@cache
def _toolchain_digest() -> str:
    versions = [version(package) for package in ("numba", "llvmlite", "numpy")]
    settings = [os.environ.get(f"NUMBA_{name}") for name in _NUMBA_SETTINGS]
    host = (sys.implementation.cache_tag, sys.platform, platform.machine(), _processor())
    return digest(repr((versions, settings, host)))


def compiled_file(module: str, function: str) -> Path:
    """The machine code of an entry point. The file appears only once it is complete."""
    name = f"{function.lstrip('_')}-{source_digest(module)}-{_toolchain_digest()}"
    return cache_folder() / "engines" / name
