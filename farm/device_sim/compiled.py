"""How the engines are compiled: once, into a cache that is keyed by their source."""

import fcntl
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import compiler, serialize
from numba.core.compiler_lock import global_compiler_lock

from farm.device_sim.engine_cache import compiled_file

Record = Any  # one element of a structured array, whose fields are its attributes

_SETTINGS: Any = numba.config
# With NUMBA_DISABLE_JIT=1 nothing is compiled, so that a debugger can follow an engine.
AS_PYTHON = bool(_SETTINGS.DISABLE_JIT)
# The engines allocate nothing, so they need no reference counts, which would cost more than
# most instructions. Division by zero gives zero or infinity, as on a chip.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}


def record(**fields: object) -> np.dtype:
    """A dtype whose fields can be read as attributes. Plain Python needs `np.record` for that."""
    layout = np.dtype(list(fields.items()), align=True)
    return np.dtype((np.record, layout)) if AS_PYTHON else layout


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function that only other compiled functions call."""
    if AS_PYTHON:
        return function
    options.setdefault("forceinline", False)  # or it would inherit its first caller's setting
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "fastmath": {"contract"}}
    return numba.njit(**_OPTIONS, **options)(function)


def inlined(function: Callable[..., Any]) -> Any:
    return compiled(function, forceinline=True)


def spliced(function: Callable[..., Any]) -> Any:
    """Compile a function that takes another as an argument, which Numba resolves in the caller."""
    return compiled(function, inline="always")


def _load(dispatcher: Any, file: Path) -> bool:
    """Load the machine code, and say whether that worked. A damaged file counts as missing."""
    with suppress(FileNotFoundError, EOFError, pickle.UnpicklingError):
        parts = pickle.loads(file.read_bytes())
        dispatcher.add_overload(compiler.CompileResult._rebuild(dispatcher.targetctx, *parts))
    return bool(dispatcher.overloads)


def _load_or_compile(dispatcher: Any, file: Path, arguments: tuple[Any, ...]) -> None:
    dispatcher.targetctx.refresh()
    if dispatcher.overloads or _load(dispatcher, file):
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    with open(file.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # a second worker waits here, and then finds the file
        if _load(dispatcher, file):
            return
        dispatcher.compile(tuple(map(numba.typeof, arguments)))
        (result,) = dispatcher.overloads.values()
        file.with_suffix(".part").write_bytes(serialize.dumps(result._reduce()))
        file.with_suffix(".part").replace(file)


def entry_point(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls, always with arguments of the same types.

    Numba's own cache would miss an edit to a function in another file, and would compile again for
    each copy of the source.
    """
    if AS_PYTHON:
        return np.errstate(all="ignore")(function)  # compiled code overflows without a warning
    options: dict[str, Any] = _OPTIONS | {"nogil": True, "no_cfunc_wrapper": True}
    dispatcher: Any = numba.njit(**options)(function)
    compiled_file(function.__module__, function.__name__)  # this reads the source before any edit

    @wraps(function)
    def call(*arguments: Any) -> Any:
        if not dispatcher.overloads:
            with global_compiler_lock:
                file = compiled_file(function.__module__, function.__name__)
                _load_or_compile(dispatcher, file, arguments)
        return dispatcher(*arguments)

    return call
