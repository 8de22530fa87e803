"""A user's file with the local modules that it imports, held by content. Nothing is run here."""

import ast
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import decode_source, resolve_name
from pathlib import Path

from farm.base.errors import InputError
from farm.base.source import digest
from farm.device_sim.engine_cache import cache_folder
from farm.frontends.languages import VENDOR_NAMES

MAX_SOURCE_BYTES = 8 * 2**20
_NEVER_LOCAL = {*sys.stdlib_module_names, "farm", "numpy", "torch", "triton", *VENDOR_NAMES}


@dataclass(frozen=True)
class Module:
    name: str  # empty for a file that is loaded by its path
    file: str  # relative to the job, as messages show it
    content: bytes

    @property
    def text(self) -> str:
        return decode_source(self.content)

    @property
    def is_folder(self) -> bool:
        """Whether it is a package with no __init__.py."""
        return bool(self.name) and not self.content and not self.file.endswith(".py")


@dataclass(frozen=True)
class Source:
    folder: str  # the job's; a worker need not have it
    modules: tuple[Module, ...]  # the named file first

    @property
    def digest(self) -> str:
        return digest(repr(self.modules))

    @property
    def is_for_cuda(self) -> bool:
        """Whether it is a kernel or a Model for a GPU, so that `cuda` must mean the NPU."""
        signs = ("triton", "ModelNew", "get_init_inputs")
        asks_for_a_gpu = self.mentions("cuda") or self.mentions("multiprocessor_count")
        return asks_for_a_gpu and any(map(self.mentions, signs))

    def mentions(self, word: str) -> bool:
        return any(word.encode() in module.content for module in self.modules)


@dataclass(frozen=True)
class Loaded:
    """What importing a file showed that its import statements alone do not."""

    files: tuple[tuple[str, str], ...] = ()  # each local file that ran: its module's name, its path
    folders: tuple[str, ...] = ()  # the local ones that it added to sys.path


@dataclass(frozen=True)
class Reference:
    """`file.py:name`."""

    source: Source
    name: str

    def __str__(self) -> str:
        return f"{self.source.modules[0].file}:{self.name}"


def read_source(path: Path, folder: Path, loaded: Loaded | None = None) -> Source:
    loaded = loaded or Loaded()
    path, folder = Path(os.path.abspath(path)), Path(os.path.abspath(folder))
    root, parts = path.parent, [path.stem.replace(".", "_")]
    while (root / "__init__.py").is_file() and root != root.parent:
        root, parts = root.parent, [root.name, *parts]
    if parts[0] in _NEVER_LOCAL:
        parts = [f"{parts[-1]}_"]
    roots = list(dict.fromkeys([path.parent, root, folder, *map(Path, loaded.folders)]))
    pending = [(".".join(parts), path), *((name, Path(file)) for name, file in loaded.files)]
    modules: dict[str | Path, Module] = {}
    size_bytes = 0
    for name, file in pending:  # the list grows as imports are found
        if (name or file) in modules:
            continue
        shown = os.path.relpath(file, folder)
        content = b"" if file.is_dir() and file != path else _read(file, shown)
        if (size_bytes := size_bytes + len(content)) > MAX_SOURCE_BYTES:
            raise InputError(f"{path.name} and its imports exceed {MAX_SOURCE_BYTES >> 20} MiB")
        module = modules[name or file] = Module(name, shown, content)
        package = name if file.name == "__init__.py" else name.rpartition(".")[0]
        for imported in (name.rpartition(".")[0], *_imports(module, package)):
            if imported and imported not in modules and (found := [*_find(imported, roots)]):
                # Only running the import shows which of several files with this name it takes.
                pending += [
                    (imported, found[0]),
                    *(("", path) for path in found[1:] if path.is_file()),
                ]
    return Source(str(folder), tuple(modules.values()))


def on_this_disk(source: Source) -> str:
    """The job's folder or, on a worker that lacks its files, a copy in which code can list them."""
    files = {os.path.abspath(Path(source.folder, module.file)): module for module in source.modules}
    if all(map(os.path.exists, files)):
        return source.folder
    root = cache_folder() / "shipped" / source.digest
    for path, module in files.items():
        copy = root / path.lstrip("/")
        (copy if module.is_folder else copy.parent).mkdir(parents=True, exist_ok=True)
        if not copy.exists():
            copy.write_bytes(module.content)
    folder = root / source.folder.lstrip("/")
    folder.mkdir(parents=True, exist_ok=True)
    return str(folder)


def _read(file: Path, shown: str) -> bytes:
    try:
        with file.open("rb") as opened:
            return opened.read(MAX_SOURCE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {shown}: {error.strerror}") from None


def _imports(module: Module, package: str) -> Iterator[str]:
    try:
        text = module.text
    except (SyntaxError, UnicodeDecodeError):
        raise InputError(f"{module.file} is not UTF-8 text; save it as UTF-8") from None
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):  # importing it will say where
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= package.count(".") + bool(package):
            name = resolve_name("." * node.level + (node.module or ""), package)
            yield from (name, *(f"{name}.{alias.name}" for alias in node.names))


def _find(name: str, roots: list[Path]) -> Iterator[Path]:
    if name.partition(".")[0] in _NEVER_LOCAL:
        return
    for root in roots:
        base = root.joinpath(*name.split("."))
        files = [*filter(Path.is_file, (base / "__init__.py", base.with_name(f"{base.name}.py")))]
        if files or any(base.glob("*.py")):  # a package needs no __init__.py
            yield files[0] if files else base
