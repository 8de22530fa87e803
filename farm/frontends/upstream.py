"""Two packages are named `triton`: the user's code gets the farm's, and a GPU needs upstream's.

Once the farm is enabled, `sys.modules` holds the farm's. Upstream's modules are kept aside, and
change places with those while code that needs them is importing or launching.
"""

import builtins
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any

_PACKAGE = "triton"
# torch reaches deep into upstream's compiler, and works without it where it is not installed.
_IMPORTERS = (f"{_PACKAGE}.", "torch.", "farm.devices.cuda.")

is_in_place = True  # whether `triton` means upstream's at this moment
_aside: dict[str, ModuleType] = {}
_lock = threading.RLock()
_usual_import = builtins.__import__


def step_aside() -> None:
    """From now on, `import triton` is the farm's to answer, even if upstream's is loaded."""
    global _usual_import
    _change_places()
    _usual_import, builtins.__import__ = builtins.__import__, _import
    if jit := _aside.get(f"{_PACKAGE}.runtime.jit"):  # the user may already hold kernels for a GPU
        jit.JITFunction.run = upstream_triton()(jit.JITFunction.run)


@contextmanager
def upstream_triton() -> Iterator[None]:
    with _lock:
        if is_in_place:
            yield
            return
        _change_places()
        try:
            yield
        finally:
            _change_places()


def _change_places() -> None:
    global _aside, is_in_place
    names = [name for name in list(sys.modules) if name.partition(".")[0] == _PACKAGE]
    leaving = {name: sys.modules.pop(name) for name in names}
    sys.modules.update(_aside)
    _aside, is_in_place = leaving, not is_in_place


def _import(
    name: str,
    globals: Mapping[str, Any] | None = None,
    locals: Any = None,
    fromlist: Any = (),
    level: int = 0,
) -> ModuleType:
    """An `import` statement. A finder could not do this, as it is not asked for a loaded name."""
    if globals and (level or name.startswith(_PACKAGE)):
        importer = f"{globals.get('__name__')}."
        package = (importer if level else name).partition(".")[0]
        if package == _PACKAGE and importer.startswith(_IMPORTERS):
            with upstream_triton():
                return _usual_import(name, globals, locals, fromlist, level)
    return _usual_import(name, globals, locals, fromlist, level)
