"""A user's file with the local modules that it imports, held by content. Nothing is run here."""

import ast
import hashlib
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.util import decode_source, resolve_name
from pathlib import Path

from farm.base.errors import InputError

MAX_SOURCE_BYTES = 8 * 2**20
_NEVER_LOCAL = {*sys.stdlib_module_names, "farm", "numpy", "torch"}
_NEVER_LOCAL |= {"pypto", "pypto_pro", "torch_npu"}


@dataclass(frozen=True)
class Module:
    name: str
    file: str  # relative to the job, as messages show it
    text: str


@dataclass(frozen=True)
class Source:
    folder: str  # the job's; a worker need not have it
    modules: tuple[Module, ...]  # the named file first

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr(self.modules).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Reference:
    """`file.py:name`."""

    source: Source
    name: str

    def __str__(self) -> str:
        return f"{self.source.modules[0].file}:{self.name}"


def read_source(path: Path, folder: Path, also: Mapping[str, str] | None = None) -> Source:
    """`also` gives the files of modules that no import statement leads to, by name."""
    path, folder = Path(os.path.abspath(path)), Path(os.path.abspath(folder))
    root, parts = path.parent, [path.stem.replace(".", "_")]
    while (root / "__init__.py").is_file() and root != root.parent:
        root, parts = root.parent, [root.name, *parts]
    if parts[0] in _NEVER_LOCAL:
        parts = [f"{parts[-1]}_"]
    roots = list(dict.fromkeys([path.parent, root, folder]))
    pending = [(".".join(parts), path), *((n, Path(f)) for n, f in sorted((also or {}).items()))]
    modules: dict[str, Module] = {}
    size_bytes = 0
    for name, file in pending:  # it grows
        if name in modules:
            continue
        shown = os.path.relpath(file, folder)
        text = "" if file.is_dir() and file != path else _read(file, shown)
        if (size_bytes := size_bytes + len(text)) > MAX_SOURCE_BYTES:
            raise InputError(f"{path.name} and its imports exceed {MAX_SOURCE_BYTES >> 20} MiB")
        modules[name] = Module(name, shown, text)
        package = name if file.name == "__init__.py" else name.rpartition(".")[0]
        for imported in (name.rpartition(".")[0], *_imports(text, package)):
            if imported and imported not in modules and (found := _find(imported, roots)):
                pending.append((imported, found))
    return Source(str(folder), tuple(modules.values()))


def _read(file: Path, shown: str) -> str:
    try:
        with file.open("rb") as opened:
            return decode_source(opened.read(MAX_SOURCE_BYTES + 1))
    except OSError as error:
        raise InputError(f"cannot read {shown}: {error.strerror}") from None
    except (SyntaxError, UnicodeDecodeError):
        raise InputError(f"{shown} is not UTF-8 text; save it as UTF-8") from None


def _imports(text: str, package: str) -> Iterator[str]:
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):  # importing it will say where
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= package.count(".") + bool(package):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _find(name: str, roots: list[Path]) -> Path | None:
    if name.partition(".")[0] in _NEVER_LOCAL:
        return None
    for root in roots:
        base = root.joinpath(*name.split("."))
        for file in (base / "__init__.py", base.with_name(f"{base.name}.py")):
            if file.is_file():
                return file
        if any(base.glob("*.py")):  # a package with no __init__.py
            return base
    return None
