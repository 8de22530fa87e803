"""How the engines are compiled: once, into a cache that is keyed by their source."""

import fcntl
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numba
import numpy as np
from numba.core import codegen, compiler, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.cpython import slicing

from farm.device_sim.engine_cache import cache_folder as cache_folder
from farm.device_sim.engine_cache import compiled_file

Record = Any  # one element of a structured array, whose fields are its attributes

_SETTINGS: Any = numba.config
# With NUMBA_DISABLE_JIT=1 nothing is compiled, so that a debugger can follow an engine.
AS_PYTHON = bool(_SETTINGS.DISABLE_JIT)
# The engines allocate nothing, so they need no reference counts, which would cost more than
# most instructions. Division by zero gives zero or infinity, as on a chip.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}


def record(**fields: object) -> np.dtype:
    """Compiled code can read any field as an attribute. Plain Python needs `np.record` for that."""
    layout = np.dtype(list(fields.items()), align=True)
    return np.dtype((np.record, layout)) if AS_PYTHON else layout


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
    """For a function that takes another as an argument, which Numba must resolve in the caller."""
    return compiled(function, inline="always")


class _Part(codegen.JITCodeLibrary):
    """A function that will only be linked into an entry point.

    Numba would optimise it and make machine code of it, and do so again in each caller above it.
    """

    codegen = SimpleNamespace(set_env=lambda name, environment: None)  # type: ignore[assignment]

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


@contextmanager
def _as_one_unit(entry: str) -> Iterator[None]:
    """Optimise only the finished entry point. In it, a negative index is not taken from the end."""
    generator: Any = cpu_target.target_context.codegen()
    create_library, fix_index = generator.create_library, slicing.fix_index
    generator.create_library = lambda name: (
        create_library(name) if name == entry else _Part(generator, name)
    )
    slicing.fix_index = lambda builder, index, size: index
    try:
        yield
    finally:
        generator.create_library, slicing.fix_index = create_library, fix_index


def _load(dispatcher: Any, file: Path) -> bool:
    """A damaged file counts as a missing one."""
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
        with _as_one_unit(dispatcher.__qualname__):
            dispatcher.compile(tuple(map(numba.typeof, arguments)))
        (result,) = dispatcher.overloads.values()
        file.with_suffix(".part").write_bytes(serialize.dumps(result._reduce()))
        file.with_suffix(".part").replace(file)


def entry_point(function: Callable[..., Any]) -> Callable[..., Any]:
    """For functions that Python calls, always with arguments of the same types.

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
