"""Runs a source's launcher with no tensors, and has the front end plan the launch that it makes."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache, partial
from types import SimpleNamespace
from typing import Any, NoReturn

from farm import blocks
from farm.base.errors import FarmError
from farm.base.text import in_one_line
from farm.blocks.refusal import Overflow
from farm.device_sim import Profile, RuleViolation
from farm.device_sim.scalars import ceil_div
from farm.frontends.triton import language
from farm.frontends.triton.parsing import JitFunction, NumberArgument, PointerArgument, parse
from farm.ops.case import Operand
from farm.source_kernels.calls import Call, Source


@dataclass(frozen=True)
class _Tensor:
    number: int
    operand: Operand

    @property
    def shape(self) -> tuple[int, ...]:
        return self.operand.stored_shape


@dataclass(frozen=True)
class _Chip:
    """A chip profile as a key."""

    digest: str
    profile: Profile = field(compare=False)


@dataclass
class Recorded(Exception):
    """The launch that a launcher makes. Raising it ends the launcher."""

    kernel: _Jit
    programs: int
    forms: tuple[tuple[str, Any], ...]  # all that the parser is told of each argument
    parameters: Mapping[str, float]

    def plan(self, chip: Profile, multibuffer: bool) -> blocks.Plan:
        """Raises RuleViolation if the blocks do not fit, or if Triton has no such blocks."""
        found = _planned(self.kernel, self.forms, _Chip(chip.digest, chip), multibuffer)
        if isinstance(found, RuleViolation):
            raise RuleViolation(found.rule, str(found))
        return found


class _Jit(JitFunction):
    def __init__(
        self, text: str, function: Callable[..., Any], do_not_specialize: Sequence[str] = ()
    ) -> None:
        super().__init__(function)
        self._text, self._unspecialised = text, do_not_specialize

    @cached_property
    def definition(self) -> ast.FunctionDef:
        functions = (
            node for node in ast.parse(self._text).body if isinstance(node, ast.FunctionDef)
        )
        return next(node for node in functions if node.name == self.fn.__name__)

    def _file_lines(self) -> list[str]:
        return self._text.splitlines(keepends=True)  # its file's name is no path

    def __getitem__(self, grid: tuple[int]) -> Callable[..., NoReturn]:
        return partial(self._launch, *grid)

    def _launch(self, programs: int, /, *args: Any, **keywords: Any) -> NoReturn:
        forms: dict[str, Any] = {}
        parameters: dict[str, float] = {}
        for name, value in self.signature.bind(*args, **keywords).arguments.items():
            is_one = type(value) is int and value == 1 and name not in self._unspecialised
            if isinstance(value, _Tensor):
                forms[name], parameters[name] = (
                    PointerArgument(value.number, value.operand.dtype),
                    0,
                )
            elif value is None or is_one or name in self.constexpr_names:
                forms[name] = value
            else:
                forms[name] = NumberArgument("float32" if type(value) is float else "int32")
                parameters[name] = value
        raise Recorded(self, programs, tuple(forms.items()), parameters)


@cache
def _loaded(source: Source) -> dict[str, Any]:
    def jit(function: Any = None, **options: Any) -> Any:
        return _Jit(source.text, function, **options) if function else partial(jit, **options)

    return source.run(SimpleNamespace(jit=jit, cdiv=ceil_div, language=language))


def recorded(call: Call, operands: Sequence[Operand], programs: int) -> Recorded:
    launcher = _loaded(call.source)[call.launcher]
    tensors = [_Tensor(*numbered) for numbered in enumerate(operands)]
    try:
        launcher(*tensors, **call.keywords, programs=programs)
    except Recorded as launch:
        return launch.with_traceback(None)
    raise AssertionError(f"{call.launcher} launched nothing")


@lru_cache(maxsize=512)  # problems that differ only in their rows share their plans
def _planned(
    kernel: _Jit, forms: tuple[tuple[str, Any], ...], chip: _Chip, multibuffer: bool
) -> blocks.Plan | RuleViolation:
    try:
        parsed = parse(kernel, dict(forms), is_950=chip.profile.is_950, checks_asserts=False)
        return blocks.plan(parsed.region, chip.profile, multibuffer)
    except Overflow as overflow:
        return RuleViolation(overflow.rule, in_one_line(str(overflow)))
    except FarmError as error:  # such as a block of more elements than Triton allows
        return RuleViolation("target", str(error))
