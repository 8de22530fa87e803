"""Sections, loops, scalars, and where in the launch a core is."""

import builtins
from collections.abc import Iterator, Sequence
from typing import Any

from farm.frontends.pro.trace import Retrace, Trace, current
from farm.frontends.pro.vocabulary import DataType
from farm.frontends.tracing.faults import unsupported
from farm.frontends.tracing.source import user_line

min = builtins.min
max = builtins.max
_SHORT_LOOP = 16  # turns


class _LongRange(Sequence[int]):
    """A range that refuses its loop as soon as it is clear that the trace would pass its limit."""

    def __init__(self, turns: builtins.range) -> None:
        self._turns = turns

    def __len__(self) -> int:
        return len(self._turns)

    def __getitem__(self, index: Any) -> Any:
        return self._turns[index]

    def __iter__(self) -> Iterator[int]:
        core = current()
        return core.trace.paced(self._turns, user_line(), (core.block + 1) / core.trace.blocks)


def range(*bounds: int) -> Sequence[int]:
    turns = builtins.range(*bounds)
    return _LongRange(turns) if len(turns) > _SHORT_LOOP and Trace.active() else turns


class Section:
    """`rewrite` turns its `with` into an `if`, so it is true on the cores that run its body."""

    def __init__(self, kind: str) -> None:
        core = current()
        if kind not in core.trace.kinds:
            raise Retrace(kind)
        self._runs = core.kind == kind

    def __bool__(self) -> bool:
        return self._runs

    def __enter__(self) -> None:
        if not self._runs:
            raise unsupported("a mixed kernel's section that is aliased or has no source file")

    def __exit__(self, *exception: object) -> None:
        return None


def section_vector() -> Section:
    return Section("vector")


def section_cube() -> Section:
    return Section("cube")


def get_block_idx() -> int:
    core = current()
    core.asked_own_index = True
    return core.block * core.subblocks + core.subblock


def get_block_num() -> int:
    return current().trace.blocks


def get_subblock_idx() -> int:
    current().asked_own_index = True
    return current().subblock


def get_subblock_num() -> int:
    return current().subblocks


def const(value: float, dtype: DataType) -> float:
    return float(value) if "float" in dtype.value else int(value)


def constexpr(value: Any) -> Any:
    return value
