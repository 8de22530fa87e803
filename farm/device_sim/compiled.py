"""How the engines are compiled: once, into a cache that is keyed by their source."""

import fcntl
import os
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any

import numba
import numpy as np

from farm.base.source import source_digest

Record = Any  # one element of a structured array, whose fields are its attributes

_SETTINGS: Any = numba.config
# With NUMBA_DISABLE_JIT=1 nothing is compiled, so that a debugger can follow an engine.
AS_PYTHON = bool(_SETTINGS.DISABLE_JIT)
# The engines allocate nothing, so they need no reference counts, which would cost more than
# most instructions. Division by zero gives zero or infinity, as on a chip.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """For functions that only other compiled functions call."""
    if AS_PYTHON:
        return function
    options.setdefault("forceinline", False)  # or it would inherit its first caller's setting
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "fastmath": {"contract"}}
    dispatcher: Any = numba.njit(**_OPTIONS, **options)(function)
    # Numba would compile the function anew for each constant that it is passed.
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda types, named: template(
        tuple(map(numba.types.unliteral, types)), named
    )
    return dispatcher


def inlined(function: Callable[..., Any]) -> Any:
    return compiled(function, forceinline=True)


def spliced(function: Callable[..., Any]) -> Any:
    """For a large function with one caller: LLVM then optimises it once, not once per level."""
    return compiled(function, inline="always")


def cache_folder() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("FARM_CACHE") or user_cache / "npu-farm")


def entry_point(function: Callable[..., Any]) -> Callable[..., Any]:
    """For functions that Python calls, always with arguments of the same types.

    Numba's own cache watches only the file that holds the function, and would miss an edit to
    one that it calls. The lock makes a second worker wait for the first, not compile beside it.
    """
    if AS_PYTHON:
        return np.errstate(all="ignore")(function)  # compiled code overflows without a warning
    key = source_digest(function.__module__)  # taken now, as the files may be edited after import

    @cache
    def load() -> tuple[Any, Path]:
        folder = cache_folder() / key
        folder.mkdir(parents=True, exist_ok=True)
        usual_folder, _SETTINGS.CACHE_DIR = _SETTINGS.CACHE_DIR, str(folder)
        try:
            return numba.njit(**_OPTIONS, cache=True, nogil=True)(function), folder
        finally:
            _SETTINGS.CACHE_DIR = usual_folder

    @wraps(function)
    def call(*arguments: Any) -> Any:
        dispatcher, folder = load()
        if not dispatcher.overloads:
            with open(folder / f"{function.__name__}.lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                dispatcher.compile(tuple(map(numba.typeof, arguments)))
        return dispatcher(*arguments)

    return call
