"""Hands a trial's tile, shape, dtype and params to a user's kernel, and compiles it."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

from farm.base.errors import FarmError, InputError
from farm.device_sim import Profile, RuleViolation
from farm.frontends.kernel import Call, Compiled, JitKernel
from farm.ops.base import Case
from farm.ops.tile_forms import CUBE_TILE
from farm.user_code.problems import Problem
from farm.user_code.user_op import UserKernel, user_op


@dataclass(frozen=True)
class Bound:
    kernel: JitKernel
    keywords: Mapping[str, Any]
    takes_tile: bool


def parameters(function: Callable[..., Any], skip: int = 0) -> dict[str, inspect.Parameter]:
    """Those that can be given by name, after the first `skip`."""
    listed = list(inspect.signature(function).parameters.values())[skip:]
    return {p.name: p for p in listed if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


def bind(target: Any, user: UserKernel, case: Case, tensors: int) -> Bound:
    """`target` is a jit kernel of so many tensors, or a function that returns one."""
    taken: dict[str, Any] = {}
    kernel = target
    if not isinstance(target, JitKernel):
        taken = _arguments(parameters(target), user, case)
        kernel = target(**taken)
    if not isinstance(kernel, JitKernel):
        raise InputError(f"{user.reference} returned {type(kernel).__name__}, not a jit kernel")
    keywords = _arguments(parameters(kernel.function, tensors), user, case)
    return Bound(kernel, keywords, "tile" in taken or "tile" in keywords)


def compile_trial(
    bound: Bound, user: UserKernel, case: Case, problem: Problem, profile: Profile
) -> Compiled:
    op = user_op(user)
    tiles: dict[int | str, Any] = {
        slot.line: case.params[slot.name]
        for slot in user.slots
        if slot.line and case.params[slot.name]
    }
    kind = "cube" if op.tile_form is CUBE_TILE else "vector"
    if replaces := bool(case.tile) and not bound.takes_tile:
        tiles[kind] = case.tile
    own = {name for name, _ in user.params} | {slot.name for slot in user.slots}
    swept = (case.tile, *(case.params[slot.name] for slot in user.slots))
    call = Call(
        profile=profile,
        tensors=problem.tensors(),
        keywords=bound.keywords,
        outputs=len(problem.outputs),
        tiles=tiles,
        params={name: value for name, value in case.params.items() if name not in own},
        swept_tiles=tuple(filter(None, swept)),
    )
    # Most kernels read no data, so zeros save making it. One that does may fail on them.
    try:
        compiled = bound.kernel.compile(call)
    except RuleViolation:
        raise
    except Exception:
        compiled = None
    if compiled is None or compiled.read_data:
        compiled = bound.kernel.compile(replace(call, tensors=problem.tensors(with_data=True)))
    lines = {setter.line for setter in compiled.setters if setter.kind == kind}
    if replaces and len(lines) != 1:
        raise FarmError(no_lone_setter(user, kind, sorted(lines)))
    return compiled


def no_lone_setter(user: UserKernel, kind: str, lines: list[int]) -> str:
    if not lines:
        return f"{user.reference} has no parameter `tile`, and sets no {kind} tile to replace"
    return (
        f"{user.reference} has no parameter `tile`, and sets {len(lines)} {kind} tiles; "
        f"sweep them with `slots`: {', '.join(f'line{line}' for line in lines)}"
    )


def _arguments(
    wanted: Mapping[str, inspect.Parameter], user: UserKernel, case: Case
) -> dict[str, Any]:
    offered = {name: _lists(value) for name, value in case.params.items() if value is not None}
    offered |= {"shape": case.shape, "loop_order": case.loop_order}
    if case.tile:
        offered["tile"] = _lists(case.tile)
    if "dtype" in wanted:
        offered["dtype"] = _dtype(user, case.dtype)
    return {name: value for name, value in offered.items() if name in wanted}


def _lists(value: Any) -> Any:
    return [_lists(item) for item in value] if isinstance(value, tuple) else value


def _dtype(user: UserKernel, name: str) -> Any:
    """As the kernel's language spells it: `pypto.DT_FP16` or `pl.DT_FP16`."""
    language = import_module("pypto_pro.language" if mentions_pro(user) else "pypto")
    return getattr(language, f"DT_{name.replace('bfloat', 'bf').replace('float', 'fp').upper()}")


def mentions_pro(user: UserKernel) -> bool:
    return any("pypto_pro" in module.text for module in user.reference.source.modules)
