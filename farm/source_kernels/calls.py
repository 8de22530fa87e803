"""A case as a call of a launcher in a source. The simulator, a GPU and a board all make it."""

import builtins
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from farm.ops.case import Case, Shape

Keywords = dict[str, Any]


@dataclass(frozen=True)
class Source:
    package: str  # the one that it imports
    name: str

    @property
    def module(self) -> str:
        return f"farm.source_kernels.{self.package}.sources.{self.name}"

    @property
    def file(self) -> str:
        """As messages name it. It is the same on every machine."""
        return f"{self.module.replace('.', '/')}.py"

    @cached_property
    def text(self) -> str:
        return (Path(__file__).parents[2] / self.file).read_text(encoding="utf-8")

    def run(self, stand_in: Any) -> dict[str, Any]:
        """Its globals. `stand_in` answers its import here, so the process gets no new package."""

        def imported(name: str, *rest: Any) -> Any:
            return stand_in if name.startswith(self.package) else builtins.__import__(name, *rest)

        names = {"__name__": self.file, "__builtins__": vars(builtins) | {"__import__": imported}}
        exec(compile(self.text, self.file, "exec"), names)
        return names


@dataclass(frozen=True)
class Call:
    """It is made as `launcher(*inputs, *outputs, **keywords)`, with the op's tensors as stored."""

    source: Source
    launcher: str
    arguments: Mapping[str, Any]  # what the problem decides
    constants: Mapping[str, Any]  # what the configuration decides
    options: Mapping[str, Any] = field(default_factory=dict)  # of the launch, on one chip

    @property
    def keywords(self) -> Keywords:
        return {**self.arguments, **self.constants, **self.options}


def stored(case: Case, per_axis: Shape) -> Shape:
    """In the order in which the case's tensors are stored. Doing it twice undoes it."""
    return per_axis[::-1] if case.params.get("layout") == "ji" else per_axis


def stored_axis(case: Case) -> int:
    """The axis that is reduced, among the stored ones."""
    return stored(case, tuple(range(len(case.shape))))[case.params["axis"]]
