"""Imports the copies of a user's files that the script holds."""

import importlib
import importlib.util
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

Edit = tuple[str, int, int, str]  # a file, the start and end of some text in it, and the new text


@dataclass(frozen=True)
class Source:
    module: str  # the name of the first file
    files: Mapping[str, Sequence[str]]  # each one's lines
    roots: Sequence[str]  # the folders that they are imported from


def stand_in_for_farm() -> ModuleType:
    """A user's files may import the farm to define an op, and a board's host need not have it."""

    def define_op(reference: Any, *, inputs: Any = None, check: Any = None, **_: Any) -> Any:
        return SimpleNamespace(reference=reference, inputs=inputs, check=check)

    def ignored(*_: Any, **__: Any) -> Any:
        return nullcontext()

    module = ModuleType("farm")
    vars(module).update(define_op=define_op, enable=ignored, region=ignored)
    return module


@contextmanager
def imported(source: Source, edits: Sequence[Edit] = ()) -> Iterator[ModuleType]:
    with importable(source, edits) as folder:
        yield import_file(source.module, folder / next(iter(source.files)))


def with_files(source: Source, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a user's function, which may import some of their files only now."""
    with importable(source):
        return function(*arguments)


@contextmanager
def importable(source: Source, edits: Sequence[Edit] = ()) -> Iterator[Path]:
    """PyPTO reads a kernel's text from its file, so the files are written to a folder."""
    sys.modules.setdefault("farm", stand_in_for_farm())
    usual_path = list(sys.path)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, lines in source.files.items():
            text = "\n".join(lines)
            for _, start, end, new in sorted((e for e in edits if e[0] == file), reverse=True):
                text = text[:start] + new + text[end:]
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / file).write_text(text, encoding="utf-8")
        sys.path[:0] = [str(folder / root) for root in source.roots]
        try:
            yield folder
        finally:
            sys.path[:] = usual_path
            for key, module in list(sys.modules.items()):
                namespace = getattr(module, "__dict__", {})
                if name in f"{namespace.get('__file__')} {namespace.get('__path__')}":
                    del sys.modules[key]


def import_file(name: str, path: Path) -> ModuleType:
    if "." in name:
        return importlib.import_module(name)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
