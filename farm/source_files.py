"""The farm's own source, by content: a result belongs to the source that its fingerprint names.

A node is sent this module by value, as its farm may be any release, so it imports no other.
"""

import hashlib
import importlib
from collections.abc import Mapping
from pathlib import Path

# What fingerprints cover, and so what may not change while a run lasts.
FINGERPRINTED = ("device_sim/", "frontends/", "hardware/", "ops/")
_NAMED_FILES = 3


def file_digests(folders: tuple[str, ...] = ("",)) -> dict[str, str]:
    """A hash of each Python file, by its path in the package."""
    files = {
        file.relative_to(root).as_posix(): file
        for root in reversed(importlib.import_module("farm").__path__)
        for file in Path(root).rglob("[!.]*.py")  # editors leave hidden files
    }
    return {
        name: hashlib.sha256(file.read_bytes()).hexdigest()[:16]
        for name, file in files.items()
        if name.startswith(folders) and not name.startswith("example_")
    }


def difference(ours: Mapping[str, str], theirs: Mapping[str, str]) -> str:
    """The files that differ, for a message; empty if none does."""
    names = sorted({f"farm/{name}" for name, _ in ours.items() ^ theirs.items()})
    others = len(names) - _NAMED_FILES
    return ", ".join(names[:_NAMED_FILES]) + f" and {others} more" * (others > 0)
