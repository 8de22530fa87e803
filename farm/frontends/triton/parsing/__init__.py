"""Parses a Triton kernel's Python source into blocks."""

import re
from collections.abc import Callable, Mapping
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any

from farm.base.errors import FarmError
from farm.blocks.ir import Region
from farm.frontends.triton.language import dtypes
from farm.frontends.triton.language.compilation import (
    CURRENT,
    CompilationError,
    KernelWriter,
    error,
    lacking,
    writer,
)
from farm.frontends.triton.language.tensors import tensor
from farm.frontends.triton.parsing.progress import Progress
from farm.frontends.triton.parsing.source import JitFunction
from farm.frontends.triton.parsing.statements import call, run

__all__ = [
    "CompilationError",
    "JitFunction",
    "NumberArgument",
    "Parsed",
    "PointerArgument",
    "parse",
]

_UNKNOWN_KEYWORD = re.compile(r"(\w+)\(\) got an unexpected keyword argument ('\w+')")


@dataclass(frozen=True)
class PointerArgument:
    """Its offset in the memory, in elements, is the int64 parameter of the argument's name."""

    memory: int
    dtype: str  # as torch names it


@dataclass(frozen=True)
class NumberArgument:
    """Its value is the parameter of the argument's name."""

    dtype: str


@dataclass(frozen=True)
class Parsed:
    region: Region
    is_current: Callable[[], bool]  # false once a global that the kernel read has changed


def parse(
    function: JitFunction, arguments: Mapping[str, Any], *, is_950: bool, checks_asserts: bool
) -> Parsed:
    """Any argument that is no pointer, number or tuple of those is a constant.

    The parameters for the items of a tuple `p` are named `p[0]`, `p[1]` and so on.
    """
    progress = Progress()
    out = KernelWriter(partial(call, progress), is_950=is_950, checks_asserts=checks_asserts)
    out.line = (function.file, function.definition.lineno)

    def write() -> None:
        CURRENT.set(out)
        try:
            run(progress, function, {name: _declared(name, x) for name, x in arguments.items()})
        except FarmError:
            raise
        except RecursionError:
            raise lacking("a kernel whose branches and calls nest this deeply") from None
        except Exception as mistake:  # constants are computed by Python, which may raise anything
            if found := _UNKNOWN_KEYWORD.match(str(mistake)):
                raise lacking(f"the keyword {found[2]} of {found[1]}") from None
            raise error(f"{type(mistake).__name__}: {mistake}") from mistake

    region = out.region
    copy_context().run(write)
    return Parsed(region, progress.is_current)


def _declared(name: str, argument: Any) -> Any:
    if isinstance(argument, PointerArgument):
        pointer = dtypes.pointer_type(dtypes.dtype_named(argument.dtype))
        return tensor(writer().parameter(name, "int64"), pointer, argument.memory)
    if isinstance(argument, NumberArgument):
        dtype = dtypes.usable(dtypes.dtype_named(argument.dtype))
        return tensor(writer().parameter(name, dtype.block_name), dtype)
    if isinstance(argument, tuple):
        items = (_declared(f"{name}[{place}]", item) for place, item in enumerate(argument))
        return getattr(argument, "_make", tuple)(items)
    return argument
