"""Notes the code that a user's file runs from the local disk, which its fingerprint may lack."""

import os
import re
import sys
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from farm.base.installed import is_users_file
from farm.base.source import digest
from farm.user_code.sources import MAX_SOURCE_BYTES

SOURCE_SUFFIXES = (".py", ".pyw")
_CODE_SUFFIXES = (*SOURCE_SUFFIXES, ".pyc", ".pyz", ".zip")
_COMMAND_EVENTS = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "os.exec")
_RUNS_PYTHON = re.compile(r"python|\.py\b")
_MOST_NEARBY_FILES = 1000


class DiskWatch:
    """`audit` is a hook for `sys.addaudithook`. `folder` is the one that holds the user's file."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        self._code: set[str] = set()
        self._data: set[str] = set()  # other local files that were read, which `exec` may be given
        self._compiled: set[bytes] = set()
        self._started_python = False

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            path, is_read = os.fsdecode(arguments[0]), arguments[2] & os.O_ACCMODE != os.O_WRONLY
            if is_read and path.endswith(_CODE_SUFFIXES):
                self.note_code(path)
            elif is_read and is_users_file(path):
                self._data.add(os.path.realpath(path))
        elif event == "compile" and self._data and isinstance(arguments[0], bytes):
            self._compiled.add(_without_spaces(arguments[0]))
        elif event in _COMMAND_EVENTS:
            command = arguments[1:3] if event == "os.spawn" else arguments[:2]
            self._started_python |= bool(_RUNS_PYTHON.search(str(command)))
        elif event == "os.fork":  # the farm itself forks this process for each trial
            self._started_python |= not sys._getframe(1).f_globals["__name__"].startswith("farm.")

    def note_code(self, path: str) -> None:
        if is_users_file(path):
            self._code.add(os.path.realpath(path))

    def code_files(self) -> set[str]:
        found = set(self._code)
        for file in map(Path, list(self._data) if self._compiled else ()):
            with suppress(OSError):
                is_small = file.is_file() and 0 < file.stat().st_size <= MAX_SOURCE_BYTES
                if is_small and _without_spaces(file.read_bytes()) in self._compiled:
                    found.add(str(file))
        return found

    def other_processes(self) -> dict[str, str]:
        """What another Python process ran is unknown, so an edit to any nearby file counts."""
        if not self._started_python:
            return {}
        files = filter(Path.is_file, islice(self._folder.rglob("*.py"), _MOST_NEARBY_FILES))
        changes = sorted((str(file), file.stat().st_mtime_ns) for file in files)
        return {"another Python process": digest(repr(changes))}


def _without_spaces(text: bytes) -> bytes:
    """Reading a file as text changes its line ends."""
    return b"".join(text.split())
