"""Finds the Python that has a compiler, and installs one.

Each needs an environment of its own, since the farm has modules of the same names.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from farm.base.errors import FarmError, InputError
from farm.board.compilers import Toolchain
from farm.device_sim.engine_cache import cache_folder

NONE = "none"  # as a variable's value, it hides an installed compiler
_START_LIMIT_S = 60
_SHOWN_LINES = 5  # of a failed command's output
_VERSIONS = """
import importlib.metadata as metadata, json, sys
found = {name: next(metadata.distributions(name=name), None) for name in sys.argv[1:]}
print(json.dumps({name: package.version for name, package in found.items() if package}))
"""


@dataclass(frozen=True)
class Compiler:
    toolchain: Toolchain
    python: str
    name: str  # with its version, such as `pypto 0.2.0`


def folder_of(toolchain: Toolchain) -> Path:
    """Farms on different versions of Python may share a cache."""
    return (
        cache_folder().absolute() / "compilers" / f"{toolchain.name}-{sys.implementation.cache_tag}"
    )


def find(toolchain: Toolchain) -> Compiler | None:
    """The one that the variable names, or else the one that `install` made, if any."""
    named = os.environ.get(toolchain.variable, "").strip()
    if named.lower() == NONE:
        return None
    if named:
        python = shutil.which(os.path.expanduser(named))
        place, advice = f"{toolchain.variable} is {named!r}", "name a Python that has it"
    elif (folder := folder_of(toolchain)).exists():
        python = str(folder / "bin" / "python")
        place, advice = f"{folder} is damaged", f"run `farm compilers install {toolchain.name}`"
    else:
        return None
    try:
        return _compiler_in(toolchain, python)
    except FarmError as error:
        raise InputError(f"{place}: {error}. For {toolchain.title}, {advice}") from None


def _compiler_in(toolchain: Toolchain, python: str | None) -> Compiler:
    if python is None:
        raise FarmError("there is no such program")
    python = os.path.abspath(python)  # following a link would lead out of its environment
    printed = _output_of([python, "-c", _VERSIONS, *toolchain.packages], _START_LIMIT_S)
    try:
        versions = dict(json.loads(printed.splitlines()[-1]))
    except (ValueError, TypeError, IndexError):
        raise FarmError("it does not answer as a Python does") from None
    if toolchain.packages[0] not in versions:
        raise FarmError(f"it lacks the package {toolchain.packages[0]}")
    return Compiler(toolchain, python, ", ".join(map(" ".join, versions.items())))


def install(toolchain: Toolchain) -> Compiler:
    """The environment appears only once it is whole, and then replaces an earlier one."""
    folder = folder_of(toolchain)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".draft") as drafts:
            draft = Path(drafts, "new")
            _output_of([sys.executable, "-m", "venv", str(draft)])
            pip = [str(draft / "bin" / "python"), "-I", "-m", "pip", "--disable-pip-version-check"]
            _output_of([*pip, "install", "--no-input", *toolchain.requirements])
            if folder.exists():
                folder.rename(Path(drafts, "old"))
            draft.rename(folder)
        return _compiler_in(toolchain, str(folder / "bin" / "python"))
    except (OSError, FarmError) as error:
        raise FarmError(f"cannot install {toolchain.title} in {folder}: {error}") from None


def _output_of(command: list[str], limit_s: float | None = None) -> str:
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=limit_s,
            cwd=os.sep,  # the user's folder may hold a json.py
        )
    except subprocess.TimeoutExpired:
        raise FarmError(f"it gave no answer within {limit_s} s") from None
    except OSError as error:
        raise FarmError(f"it cannot be started ({error.strerror})") from None
    if done.returncode:
        last_lines = (done.stderr or done.stdout).strip().splitlines()[-_SHOWN_LINES:]
        raise FarmError("\n".join([f"it exited with status {done.returncode}", *last_lines]))
    return done.stdout
