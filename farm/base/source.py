"""The farm's own source, by content: a result belongs to the source that its fingerprint names.

A node is sent this module by value, as its farm may be any release, so it imports no other.
"""

import ast
import hashlib
import importlib
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

# The folders whose code runs trials, and so may not change while a run lasts.
FINGERPRINTED = (
    *("base/", "blocks/", "device_sim/", "devices/", "frontends/"),
    *("kernels/", "ops/", "source_kernels/", "user_code/"),
)
# A registry imports everything of its kind, of which a trial uses only the one that it names.
_REGISTRIES = tuple(
    f"{folder}__init__.py" for folder in ("", "devices/", "kernels/", "ops/", "source_kernels/")
)
_NAMED_FILES = 3


def digest(content: str | bytes) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()[
        :16
    ]


def _read_files(folders: tuple[str, ...] = ("",)) -> dict[str, bytes]:
    files = {
        file.relative_to(root).as_posix(): file
        for root in reversed(importlib.import_module("farm").__path__)
        for file in Path(root).rglob("[!.]*.py")  # editors leave hidden files
    }
    return {
        name: file.read_bytes()
        for name, file in files.items()
        if name.startswith(folders) and not name.startswith("example_")
    }


# A process keeps the modules that it has loaded, so it also keeps its first reading of them.
_loaded_files = cache(_read_files)


def file_digests(folders: tuple[str, ...] = ("",)) -> dict[str, str]:
    """A hash of each Python file as it is on disk now, by its path in the package."""
    return {name: digest(content) for name, content in _read_files(folders).items()}


@cache
def loaded_file_digests() -> dict[str, str]:
    """The same for the files as this process first read them, which its fingerprints cover."""
    return {name: digest(content) for name, content in _loaded_files().items()}


def files_used_by(*modules: str) -> set[str]:
    """The files of these modules, and of all of the farm's that they import, however indirectly."""
    pending, found = [file for name in modules for file in _files_named(name)], set()
    for file in pending:  # the list grows as imports are found
        if file not in found:
            found.add(file)
            pending += _imported_by(file) if file not in _REGISTRIES else ()
    return found - set(_REGISTRIES)


@cache
def source_digest(*modules: str) -> str:
    """Changes with the source of these modules and of those that they use, and with no other."""
    digests = loaded_file_digests()
    return digest(repr([(file, digests[file]) for file in sorted(files_used_by(*modules))]))


def _files_named(module: str) -> list[str]:
    """The module's file, or nothing if the name is not that of one of the farm's modules."""
    path = f"{module}.".removeprefix("farm.").replace(".", "/")
    candidates = (f"{path[:-1]}.py", f"{path}__init__.py")
    return [file for file in candidates if module.startswith("farm") and file in _loaded_files()]


@cache
def _imported_by(file: str) -> list[str]:
    files = []
    for node in _statements(ast.parse(_loaded_files()[file], file)):
        if isinstance(node, ast.ImportFrom) and node.module:
            for alias in node.names:
                # The name is either a module of that package, or something that the module defines.
                files += _files_named(f"{node.module}.{alias.name}") or _files_named(node.module)
        elif isinstance(node, ast.Import):
            files += [found for alias in node.names for found in _files_named(alias.name)]
    return files


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Like `ast.walk`, but it skips expressions, which are most of a file and hold no import."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield child
            yield from _statements(child)


def difference(ours: Mapping[str, str], theirs: Mapping[str, str]) -> str:
    """The files that differ, for a message; empty if none does."""
    names = sorted({f"farm/{name}" for name, _ in ours.items() ^ theirs.items()})
    others = len(names) - _NAMED_FILES
    return ", ".join(names[:_NAMED_FILES]) + f" and {others} more" * (others > 0)
