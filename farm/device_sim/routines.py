"""Routines: many small steps that the chip runs as one instruction.

Code that works in registers takes a cycle or so a step, where an instruction takes dozens to issue.
So its steps are listed apart, and the value engine runs them when it meets their stand-in. The
timing engine and the hazard checker see only stand-ins, which state the cycles and the accesses.
"""

from collections.abc import Iterator
from typing import NamedTuple

from farm.device_sim.scalars import Index
from farm.device_sim.views import View


class Step(NamedTuple):
    function: str
    to: View
    sources: tuple[View | float | Index, ...]
    axis: int | None  # of a reduction


class Routine:
    """Its operands may lie in any memory. Cores run routines one by one, so they share scratch."""

    def __init__(self) -> None:
        self._steps: list[Step] = []

    def vector(self, function: str, to: View, *sources: View | float | Index) -> None:
        """As `Builder.vector`. It also takes `isa.STEP_NAMES`, and `atomic_add` and the like."""
        self._steps.append(Step(function, to, sources, None))

    def reduce(self, function: str, to: View, source: View, axis: int) -> None:
        """As `Builder.reduce`."""
        self._steps.append(Step(function, to, (source,), axis))

    def __iter__(self) -> Iterator[Step]:
        return iter(self._steps)
