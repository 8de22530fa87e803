"""Runs a source's launcher with no tensors, and has the front end plan the launches it makes."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache, partial
from types import SimpleNamespace
from typing import Any

from farm import blocks
from farm.base.errors import FarmError
from farm.base.text import in_one_line
from farm.blocks.refusal import Overflow
from farm.device_sim import Profile, RuleViolation
from farm.device_sim.scalars import ceil_div
from farm.frontends.triton import language
from farm.frontends.triton.parsing import JitFunction, NumberArgument, PointerArgument, parse
from farm.ops.case import Operand, Shape
from farm.source_kernels.calls import Call, Source


@dataclass(frozen=True)
class _Tensor:
    recording: Recording
    number: int

    @property
    def operand(self) -> Operand:
        return self.recording.tensors[self.number]

    @property
    def shape(self) -> Shape:
        return self.operand.stored_shape

    def new_empty(self, shape: Shape) -> _Tensor:
        tensors = self.recording.tensors
        tensors.append(Operand(f"scratch tensor {len(tensors)}", shape, self.operand.dtype))
        return _Tensor(self.recording, len(tensors) - 1)


@dataclass(frozen=True)
class _Chip:
    """A chip profile as a key."""

    digest: str
    profile: Profile = field(compare=False)


@dataclass(frozen=True)
class Recording:
    """What a launcher does."""

    tensors: list[Operand]  # the op's, and then those that pass from one launch to the next
    launches: list[Recorded] = field(default_factory=list)

    def plans(self, chip: Profile, multibuffer: bool) -> list[blocks.Plan]:
        return [launch.plan(chip, multibuffer) for launch in self.launches]


@dataclass(frozen=True)
class Recorded:
    """One launch."""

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

    def __getitem__(self, grid: tuple[int]) -> Callable[..., None]:
        return partial(self._launch, *grid)

    def _launch(self, programs: int, /, *args: Any, **keywords: Any) -> None:
        forms: dict[str, Any] = {}
        parameters: dict[str, float] = {}
        for name, value in self.signature.bind(*args, **keywords).arguments.items():
            is_one = type(value) is int and value == 1 and name not in self._unspecialised
            if isinstance(value, _Tensor):
                forms[name] = PointerArgument(value.number, value.operand.dtype)
                parameters[name], launches = 0, value.recording.launches
            elif value is None or is_one or name in self.constexpr_names:
                forms[name] = value
            else:
                forms[name] = NumberArgument("float32" if type(value) is float else "int32")
                parameters[name] = value
        launches.append(Recorded(self, programs, tuple(forms.items()), parameters))


@cache
def _loaded(source: Source) -> dict[str, Any]:
    def jit(function: Any = None, **options: Any) -> Any:
        return _Jit(source.text, function, **options) if function else partial(jit, **options)

    return source.run(SimpleNamespace(jit=jit, cdiv=ceil_div, language=language))


def recorded(call: Call, operands: Sequence[Operand], programs: int) -> Recording:
    recording = Recording(list(operands))
    tensors = [_Tensor(recording, number) for number in range(len(operands))]
    _loaded(call.source)[call.launcher](*tensors, **call.keywords, programs=programs)
    return recording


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
