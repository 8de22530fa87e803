"""Finds the files that a sweep names, outright or by a pattern, and reads them by content."""

import glob
import os
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from farm.base.errors import InputError, unknown_word
from farm.base.yaml_file import YamlFile
from farm.jobs.held_code import HeldJobFile, held_reference, stands_for
from farm.user_code.sources import MAX_SOURCE_BYTES, Loaded, Module, Reference, Source, read_source

MAX_MATCHES = 10_000  # of one pattern


def is_reference(value: Any) -> bool:
    return isinstance(value, str) and (".py" in value.lower() or ":" in value)


class UserFiles:
    def __init__(self, file: YamlFile) -> None:
        self._file, self._folder = file, file.path.parent
        self._references: dict[str, Reference] = {}

    def is_pattern(self, text: str) -> bool:
        """A file that really has such a name, as `k[1].py` may, is not taken for a pattern."""
        given = _spelled(text.rpartition(":")[0])
        is_there = held_reference(self._file, text) or os.path.lexists(self._folder / given)
        return glob.has_magic(given) and not is_there

    def matches(self, text: str) -> list[str]:
        """Each `file.py:name` that the text stands for. Raises InputError if there is none."""
        if not self.is_pattern(text):
            if not held_reference(self._file, text):
                self._existing(text)
            return [text]
        pattern, _, name = text.rpartition(":")
        pattern, name = _spelled(pattern), name.strip()
        if not name.isidentifier():
            raise InputError(f"{text!r} is not of the form folder/*.py:name")
        if held := self._held_matches(text):
            return held
        found = glob.iglob(pattern, root_dir=self._folder, recursive=True)
        code = (f for f in found if f.endswith(".py") and os.path.basename(f) != "__init__.py")
        files = list(islice((f for f in code if not (self._folder / f).is_dir()), MAX_MATCHES + 1))
        if len(files) > MAX_MATCHES:
            raise InputError(f"{pattern!r} matches more than the limit of {MAX_MATCHES:,} files")
        if not files:
            raise InputError(f"no Python file matches {pattern!r} (paths are relative to the job)")
        return sorted({f"{self._relative(file)}:{name}" for file in files})

    def _relative(self, path: str) -> str:
        return os.path.relpath(self._folder / path, self._folder)

    def _held_matches(self, text: str) -> list[str]:
        """A stored run's pattern stands for the files that it matched then."""
        if not isinstance(self._file, HeldJobFile):
            return []
        return sorted(held for held in self._file.references if stands_for(self._file, text, held))

    def reference(self, text: str, loaded_by: Callable[[Reference], Loaded]) -> Reference:
        """Only importing the file, as `loaded_by` does, shows what it loads in ways of its own."""
        if held := held_reference(self._file, text):
            return held
        if text not in self._references:
            path, name = self._existing(text)
            reference = Reference(read_source(path, self._folder), name)
            if (loaded := loaded_by(reference)) != Loaded():
                reference = Reference(read_source(path, self._folder, loaded), name)
            self._references[text] = reference
        return self._references[text]

    def unloaded(self, text: str) -> Reference:
        """As much of a file that does not load as can be read."""
        with suppress(InputError):
            return self.reference(text, lambda _: Loaded())
        path, name = self._existing(text)
        content = b""
        with suppress(OSError), path.open("rb") as opened:
            content = opened.read(MAX_SOURCE_BYTES)
        module = Module(path.stem, self._relative(str(path.absolute())), content)
        return Reference(Source(os.path.abspath(self._folder), (module,)), name)

    def _existing(self, text: str) -> tuple[Path, str]:
        given, _, name = (part.strip() for part in text.rpartition(":"))
        if not given.endswith(".py") or not name.isidentifier():
            raise InputError(f"{text!r} is not of the form file.py:name")
        path = self._folder / given
        if not os.path.lexists(path) and not os.path.lexists(
            path := self._folder / _spelled(given)
        ):
            beside = sorted(os.path.relpath(p, self._folder) for p in path.parent.glob("*.py"))
            problem = unknown_word("file", given, beside) if beside else f"no file {given!r}"
            raise InputError(f"{problem} (paths are relative to the job)")
        return path, name


def _spelled(path: str) -> str:
    return os.path.expanduser(path.strip().replace("\\", "/"))
