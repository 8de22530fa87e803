"""Files that a user asks for by name."""

import os
from pathlib import Path

from farm.base.errors import FarmError, InputError


def checked_output(path: Path) -> Path:
    """Raises InputError if no file can stand there, which is best known before any slow work."""
    if not os.path.isdir(path.parent):
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if os.path.isdir(path):
        raise InputError(f"cannot write {path}: it is a folder")
    return path


def write(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise FarmError(f"cannot write {path}: {error.strerror}") from None
