"""A job whose kernels and ops come from a store, and not from today's files."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from farm.base.yaml_file import YamlFile
from farm.user_code.sources import Reference


@dataclass(frozen=True)
class HeldJobFile(YamlFile):
    """Code that is not among its `references` is read from the disk, as in any job."""

    references: Mapping[str, Reference] = field(repr=False)  # by the names that rows give them


def held_reference(file: YamlFile, text: str) -> Reference | None:
    return file.references.get(text) if isinstance(file, HeldJobFile) else None
