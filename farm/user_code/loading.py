"""Gives a process that exists for one user's file its shipped files, and notes any others it runs.

The process is thrown away afterwards, so nothing that is installed here is ever undone.
"""

import ast
import builtins
import io
import linecache
import os
import sys
import traceback
from collections.abc import Collection
from functools import partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from farm.base.errors import FarmError, InputError, unknown_word
from farm.base.installed import is_users_file
from farm.device_sim import Profile
from farm.frontends import session
from farm.user_code.device_tests import accepting_npu
from farm.user_code.sources import Loaded, Module, Reference, Source, on_this_disk

_SOURCE_SUFFIXES = (".py", ".pyw")


class ShippedFiles(MetaPathFinder, Loader):
    """However a file of the Source is imported or opened, its content comes from the Source."""

    def __init__(self, source: Source) -> None:
        self._folder, self._modules = on_this_disk(source), source.modules
        self._is_for_cuda = source.is_for_cuda
        self._by_name = {module.name: module for module in source.modules if module.name}
        self._by_path = {
            os.path.realpath(os.path.join(folder, module.file)): module
            for folder in (source.folder, self._folder)
            for module in source.modules
        }
        self._entry = os.path.join(self._folder, source.modules[0].file)
        self._from_disk: set[str] = set()  # the local Python files that were opened there
        self._usual_open, self._usual_get_code = io.open, SourceFileLoader.get_code
        self._usual_path = list(sys.path)
        self._usual_modules = set(sys.modules)
        self._used_files: set[str] = set()  # those of the Source that were imported or opened

    def install(self) -> None:
        for module in self._modules:
            # With no time of change, linecache never looks for the file.
            text = module.text
            linecache.cache[module.file] = (len(text), None, text.splitlines(True), module.file)
            sys.modules.pop(module.name, None)
        sys.argv = [self._modules[0].file]
        sys.path.append(os.path.dirname(self._entry))
        sys.meta_path.insert(0, self)
        builtins.open = io.open = self._open  # type: ignore[assignment]
        io.open_code = partial(self._open, mode="rb")  # type: ignore[assignment]
        SourceFileLoader.get_code = lambda *given: self._get_code(*given)  # type: ignore[assignment,method-assign]
        sys.addaudithook(self._note_opened)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not (module := self._module_named(name, path)):
            return None
        file = os.path.join(self._folder, module.file)
        spec = ModuleSpec(name, self, origin=file, loader_state=module)
        spec.has_location = True
        if file.endswith("__init__.py") or not file.endswith(".py"):
            spec.submodule_search_locations = [file.removesuffix("__init__.py")]
        return spec

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        shipped = module.__spec__.loader_state
        self._used_files.add(shipped.file)
        code: str | ast.Module = shipped.text
        if self._is_for_cuda:
            code = accepting_npu(ast.parse(shipped.text, shipped.file))
        exec(compile(code, shipped.file, "exec", dont_inherit=True), vars(module))

    def _module_named(self, name: str, package_path: Any) -> Module | None:
        """Where local files share a name, the order of the search path decides, as in Python."""
        if name not in self._by_name or f"{self._modules[0].name}.".startswith(f"{name}."):
            return self._by_name.get(name)
        for folder in package_path or (
            entry for entry in sys.path if entry not in self._usual_path
        ):
            stem = os.path.join(folder, name.rpartition(".")[2])
            for file in map(os.path.realpath, (f"{stem}/__init__.py", f"{stem}.py")):
                if file in self._by_path or os.path.isfile(file):
                    return self._by_path.get(file)
        return self._by_name[name]

    def _note_opened(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            path, is_read = os.fsdecode(arguments[0]), arguments[2] & os.O_ACCMODE != os.O_WRONLY
            if is_read and path.endswith(_SOURCE_SUFFIXES) and is_users_file(path):
                self._from_disk.add(os.path.realpath(path))

    def loaded(self) -> Loaded:
        """The local code that this process has read and that its Source lacks."""
        names = {}
        for name in [name for name in list(sys.modules) if name not in self._usual_modules]:
            namespace = getattr(sys.modules[name], "__dict__", {})
            file = namespace.get("__file__") or next(iter(namespace.get("__path__", ())), "")
            is_new = name not in self._by_name and os.path.isabs(file)
            ran = is_new and os.path.realpath(file) in self._from_disk
            # A package with no __init__.py is a folder, of which nothing is read.
            if ran or (is_new and os.path.isdir(file) and is_users_file(file)):
                names[os.path.realpath(file)] = name
        paths = sorted(self._from_disk | set(filter(os.path.isdir, names)))
        added = (os.path.abspath(entry) for entry in sys.path if entry not in self._usual_path)
        return Loaded(
            tuple((names.get(path, ""), path) for path in paths if os.path.exists(path)),
            tuple(filter(is_users_file, added)),
        )

    def files_run(self) -> list[Module]:
        """The local code that this process has run so far, with the named file first."""
        shipped = [module for module in self._modules if module.file in self._used_files]
        return shipped + [
            Module(name, os.path.relpath(path, self._folder), self._on_disk(path))
            for name, path in self.loaded().files
            if path not in self._by_path
        ]

    def _on_disk(self, path: str) -> bytes:
        try:
            with self._usual_open(path, "rb") as file:
                return file.read()
        except OSError:
            return b""

    def _open(self, file: Any, mode: str = "r", *rest: Any, **options: Any) -> Any:
        is_read = isinstance(file, str | os.PathLike) and set(mode) <= set("rbt")
        if is_read and (module := self._by_path.get(os.path.realpath(file))):
            self._used_files.add(module.file)
            file = os.memfd_create("shipped")
            os.pwrite(file, module.content, 0)
        return self._usual_open(file, mode, *rest, **options)

    def _get_code(self, loader: SourceFileLoader, name: str) -> CodeType | None:
        """Compile a user's file anew. Cached bytecode is of the file on disk, and may be stale."""
        if not is_users_file(loader.path):
            return self._usual_get_code(loader, name)
        shipped = self._by_path.get(os.path.realpath(loader.path))
        with self._open(loader.path, "rb") as file:
            shown = shipped.file if shipped else loader.path
            return compile(file.read(), shown, "exec", dont_inherit=True)


def target(reference: Reference) -> Any:
    """What the reference names, in a process where its files are installed."""
    entry = reference.source.modules[0]
    names = vars(import_module(entry.name))
    if reference.name not in names:
        known = [n for n, value in names.items() if callable(value) and not n.startswith("_")]
        raise InputError(f"in {entry.file}, {unknown_word('name', reference.name, known)}")
    return names[reference.name]


def on_chip(reference: Reference, profile: Profile) -> Any:
    """The same, with its kernels running on this chip."""
    session.choose_profile(profile)
    if session.reported_chips - {profile.digest}:  # the file asked for the chip as it was imported
        for module in reference.source.modules:
            if imported := sys.modules.pop(module.name, None):
                vars(imported).clear()  # this frees a `torch.library.Library`, and so its name
    return target(reference)


def described(error: BaseException, files: Collection[str]) -> str:
    """The error, after the last line of these files that it passed through."""
    what = str(error) if isinstance(error, FarmError) else f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError) and error.filename in files:
        return f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}"
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in files]
    if not frames or any(f"{file}:" in what for file in files):
        return what
    return f"{frames[-1].filename}:{frames[-1].lineno}: {what}"
