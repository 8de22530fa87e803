"""Hands a trial's tile, shape, dtype and params to a user's kernel, and compiles it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from itertools import combinations
from typing import Any

import torch

from farm.base.errors import FarmError, InputError
from farm.base.text import counted
from farm.device_sim import KernelFault, Profile
from farm.device_sim.sharing import Memory
from farm.frontends.kernel import Call, Compiled, JitKernel
from farm.frontends.languages import TRITON
from farm.frontends.tracing.endless_loops import watched
from farm.kernels.targets.pypto import spelled
from farm.ops.case import Case
from farm.ops.outcome import WrongCall
from farm.user_code.definition import CASE_NAMES
from farm.user_code.kernel import UserKernel


@dataclass(frozen=True)
class Bound:
    kernel: JitKernel
    keywords: Mapping[str, Any]
    takes_tile: bool
    factory_keywords: Mapping[str, Any] | None  # for the function that returned it, if one did
    tensors: int  # how many the kernel takes: fewer than the op has if it works in place


def parameters(function: Callable[..., Any], skip: int = 0) -> dict[str, inspect.Parameter]:
    """The function's parameters that can be given by name, after the first `skip`."""
    listed = list(inspect.signature(function).parameters.values())[skip:]
    return {p.name: p for p in listed if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


def bind(target: Any, user: UserKernel, case: Case, inputs: int, outputs: int) -> Bound:
    """`target` is a jit kernel for an op of so many operands, or a function that returns one."""
    taken: dict[str, Any] = {}
    kernel = target
    if not isinstance(target, JitKernel):
        taken = _arguments(parameters(target), user, case)
        kernel = watched(partial(target, **taken))
    if getattr(kernel, "language", None) is TRITON:
        raise InputError(f"{user.reference} returned a Triton kernel; it must launch that itself")
    if not isinstance(kernel, JitKernel):
        raise InputError(f"{user.reference} returned {type(kernel).__name__}, not a jit kernel")
    settings, tensors = {*user.handed_params(case), *CASE_NAMES}, inputs
    listed = list(inspect.signature(kernel.function).parameters.values())
    for parameter in listed[inputs : inputs + outputs - kernel.returned_tensors]:
        is_setting = parameter.name in settings or not (
            parameter.default is parameter.empty or parameter.default is None
        )
        if parameter.kind is parameter.KEYWORD_ONLY or (
            is_setting and not kernel.names_tensor(parameter)
        ):
            break
        tensors += 1
    keywords = _arguments(parameters(kernel.function, tensors), user, case)
    takes_tile = "tile" in taken or "tile" in keywords
    tensors += kernel.returned_tensors
    return Bound(kernel, keywords, takes_tile, None if kernel is target else taken, tensors)


def compile_trial(
    bound: Bound,
    user: UserKernel,
    case: Case,
    profile: Profile,
    inputs: Sequence[torch.Tensor],
    outputs: Sequence[torch.Tensor],
    shared: tuple[Memory, ...],
) -> tuple[Compiled, dict[int, int]]:
    """The compiled kernel and, for each output that it leaves in an input, that input."""
    call = partial(
        Call,
        profile=profile,
        keywords=bound.keywords,
        outputs_may_be_inputs=True,
        shared=shared,
        tiles=user.replacing_tiles(case, bound.takes_tile),
        params=applied_params(user, case),
        swept_tiles=tuple(filter(None, (case.tile, *(case.params[name] for name in user.slots)))),
    )
    lacking = len(inputs) + len(outputs) - bound.tensors
    forms = [(tensor.shape, tensor.dtype) for tensor in (*inputs, *outputs)]
    possible = [n for n in range(len(outputs)) if forms[len(inputs) + n] in forms[: len(inputs)]]
    # Caches usually come last among the results, so those are tried first.
    choices = list(combinations(possible, lacking))[::-1]
    for choice in choices:
        taken = [number for number in range(len(outputs)) if number not in choice]
        tensors = [*inputs, *(outputs[number] for number in taken)]
        try:
            compiled = _compiled(bound.kernel, user, call(tensors=tensors, outputs=len(taken)))
        except KernelFault:
            if choice is choices[-1]:
                raise
            continue
        in_place = _taken_in_place(compiled, len(inputs), taken)
        firsts = (memory.arguments[0] for memory in compiled.memories)
        written = [
            first
            for number, first in enumerate(firsts)
            if number in compiled.program.written_tensors
            if first < len(inputs) and first not in in_place.values()
        ]
        for output in choice:
            if found := [n for n in written if forms[n] == forms[len(inputs) + output]]:
                written.remove(in_place.setdefault(output, found[0]))
        if in_place.keys() >= set(choice):
            return compiled, in_place
    raise WrongCall(
        f"{user.reference} takes {counted(bound.tensors, 'tensor')}, but {user.op.name} has "
        f"{counted(len(inputs), 'input')} and {counted(len(outputs), 'output')}. A kernel may "
        "leave an output out only if it updates an input of that shape and dtype in place"
    )


def _taken_in_place(compiled: Compiled, inputs: int, taken: Sequence[int]) -> dict[int, int]:
    """The outputs that the kernel takes and that were given an input's memory, with that input."""
    return {
        taken[argument - inputs]: memory.arguments[0]
        for memory in compiled.memories
        for argument in memory.arguments
        if memory.arguments[0] < inputs <= argument
    }


def _compiled(kernel: JitKernel, user: UserKernel, call: Call) -> Compiled:
    kind = user.tile_form.kind
    compiled = watched(kernel.compile, call)
    setters = {setter.line: kind for setter in compiled.setters if setter.kind == kind}
    if kind in call.tiles and len(setters) != 1:
        raise FarmError(user.no_lone_setter(setters))
    return compiled


def applied_params(user: UserKernel, case: Case) -> dict[str, Any]:
    """The case's params that the front end applies, as opposed to the kernel's own."""
    own = {*user.own_params, *user.slots}
    return {name: value for name, value in case.params.items() if name not in own}


def _arguments(
    wanted: Mapping[str, inspect.Parameter], user: UserKernel, case: Case
) -> dict[str, Any]:
    offered = user.offered(case, wanted)
    return offered | ({"dtype": _dtype(user, case.dtype)} if "dtype" in offered else {})


def _dtype(user: UserKernel, name: str) -> Any:
    """As the kernel's language spells it: `pypto.DT_FP16` or `pl.DT_FP16`."""
    language = import_module(user.facts.language.import_name)
    return getattr(language, spelled(name))
