"""A job whose kernels and ops come from a store, and not from today's files."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from farm.base.yaml_file import YamlFile
from farm.user_code.sources import Reference


@dataclass(frozen=True)
class HeldJobFile(YamlFile):
    """Code that is not among its `references` is read from the disk, as in any job."""

    references: Mapping[str, Reference] = field(repr=False)  # by the names that rows give them


def held_reference(file: YamlFile, text: str) -> Reference | None:
    if not isinstance(file, HeldJobFile):
        return None
    if text.lstrip().startswith("~") and "*" not in text:
        text = next((name for name in file.references if stands_for(file, text, name)), text)
    return file.references.get(text) or file.references.get(_as_in_rows(file, text))


def stands_for(file: YamlFile, text: str, name: str) -> bool:
    """Whether the job's `file.py:name` or pattern can mean what a row calls by this name."""
    spelled = _as_in_rows(file, text)
    if spelled.startswith("~"):  # the home was that of whoever submitted the job
        spelled, name = f"**/{spelled.partition('/')[2]}", os.path.abspath(file.path.parent / name)
    is_as_deep = "**" in spelled or name.count("/") == spelled.count("/")
    return name == spelled or (is_as_deep and fnmatchcase(name, spelled.replace("**/", "*")))


def _as_in_rows(file: YamlFile, text: str) -> str:
    given, _, name = (part.strip() for part in text.replace("\\", "/").rpartition(":"))
    return f"{os.path.relpath(file.path.parent / given, file.path.parent)}:{name}"
