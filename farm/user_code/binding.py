"""Hands a trial's tile, shape, dtype and params to a user's kernel, and compiles it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import torch

from farm.base.errors import FarmError, InputError
from farm.device_sim import Profile
from farm.frontends.endless_loops import watched
from farm.frontends.kernel import Call, Compiled, JitKernel
from farm.ops.case import Case
from farm.user_code.kernel import UserKernel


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
        kernel = watched(partial(target, **taken))
    if not isinstance(kernel, JitKernel):
        raise InputError(f"{user.reference} returned {type(kernel).__name__}, not a jit kernel")
    keywords = _arguments(parameters(kernel.function, tensors), user, case)
    return Bound(kernel, keywords, "tile" in taken or "tile" in keywords)


def compile_trial(
    bound: Bound,
    user: UserKernel,
    case: Case,
    profile: Profile,
    inputs: Sequence[torch.Tensor],
    outputs: Sequence[torch.Tensor],
) -> Compiled:
    tiles: dict[int | str, Any] = {
        slot.line: case.params[slot.name]
        for slot in user.own_slots
        if slot.line and case.params[slot.name]
    }
    kind = user.tile_form.kind
    if replaces := bool(case.tile) and not bound.takes_tile:
        tiles[kind] = case.tile
    own = {*user.own_params, *user.slots}
    call = Call(
        profile=profile,
        tensors=[*inputs, *outputs],
        keywords=bound.keywords,
        outputs=len(outputs),
        tiles=tiles,
        params={name: value for name, value in case.params.items() if name not in own},
        swept_tiles=tuple(filter(None, (case.tile, *(case.params[name] for name in user.slots)))),
    )
    compiled = watched(bound.kernel.compile, call)
    setters = {setter.line: kind for setter in compiled.setters if setter.kind == kind}
    if replaces and len(setters) != 1:
        raise FarmError(user.no_lone_setter(setters))
    return compiled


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
    language = import_module(user.facts.language.import_name)
    return getattr(language, f"DT_{name.replace('bfloat', 'bf').replace('float', 'fp').upper()}")
