"""Importing a user's Source from memory, in a process that may run users' code."""

import linecache
import os
import sys
import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from farm.base.errors import FarmError, InputError, unknown_word
from farm.frontends.names import enable
from farm.user_code.sources import Reference, Source


class _Importer(MetaPathFinder, Loader):
    def __init__(self, source: Source) -> None:
        self._folder = source.folder
        self._modules = {module.name: module for module in source.modules}
        self.loaded: dict[str, ModuleType] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        file = os.path.join(self._folder, self._modules[name].file)
        spec = ModuleSpec(name, self, origin=file)
        spec.has_location = True
        if file.endswith("__init__.py") or not file.endswith(".py"):
            spec.submodule_search_locations = [file.removesuffix("__init__.py")]
        return spec

    def exec_module(self, module: ModuleType) -> None:
        its = self._modules[module.__name__]
        exec(compile(its.text, its.file, "exec", dont_inherit=True), vars(module))

    @contextmanager
    def active(self) -> Iterator[None]:
        """Two users' files may each have a `helpers`, so the names hold only meanwhile."""
        for its in self._modules.values():
            # With no time of change, linecache never looks for the file.
            linecache.cache[its.file] = (len(its.text), None, its.text.splitlines(True), its.file)
        others = self._take()
        sys.modules.update(self.loaded)
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self.loaded = self._take()
            sys.modules.update(others)

    def _take(self) -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in self._modules if name in sys.modules}


_importer = cache(_Importer)


@contextmanager
def loaded(reference: Reference) -> Iterator[Any]:
    """What the reference names. Within the block, its functions can import their modules."""
    enable()
    entry = reference.source.modules[0]
    sys.argv = [entry.file]
    with _importer(reference.source).active():
        names = vars(import_module(entry.name))
        if reference.name not in names:
            known = [n for n, value in names.items() if callable(value) and not n.startswith("_")]
            raise InputError(f"in {entry.file}, {unknown_word('name', reference.name, known)}")
        yield names[reference.name]


def described(error: BaseException, files: Collection[str]) -> str:
    """The error, after the last line of these files that it passed through."""
    what = str(error) if isinstance(error, FarmError) else f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError) and error.filename in files:
        return f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}"
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in files]
    if not frames or any(f"{file}:" in what for file in files):
        return what
    return f"{frames[-1].filename}:{frames[-1].lineno}: {what}"
