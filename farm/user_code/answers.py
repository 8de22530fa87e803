"""The questions that `isolation.ask` can put to a process that has imported a user's file."""

import ast
import inspect
import random
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch

from farm.base.errors import InputError
from farm.device_sim import Profile
from farm.device_sim.sharing import Memory
from farm.frontends import session
from farm.frontends.kernel import Compiled, JitKernel
from farm.frontends.languages import LANGUAGES, TRITON, Language
from farm.frontends.names import enable
from farm.kernels.targets.pypto import spelled
from farm.ops.case import Case, Operand
from farm.ops.problem_data import as_tensor, zeros
from farm.user_code.binding import applied_params, bind, compile_trial, parameters
from farm.user_code.definition import OpDefinition
from farm.user_code.kernel import KernelFacts, UserKernel
from farm.user_code.loading import on_chip, target
from farm.user_code.op_answers import (  # noqa: F401 (each op_ name is a question)
    naming_dtype,
    op_arguments,
    op_check,
    op_facts,
    op_forms,
    op_probes,
    prepare_for_op,
)
from farm.user_code.sources import Reference, Source
from farm.user_code.written_for_cuda import provide_cudas_names

_SETTERS = {"set_vec_tile_shapes": "vector", "set_cube_tile_shapes": "cube"}


def prepare(source: Source) -> None:
    """Runs once, before the user's file is imported."""
    enable()
    session.reported_chips.clear()  # only what this file asks is a reason to import it twice
    provide_cudas_names(source)
    session.runs_benchmarks = False
    torch.compile = _uncompiled  # type: ignore[assignment]
    if source.mentions("custom_op") or source.mentions("triton_op"):
        import_module("torch._dynamo")  # such an op's first call would load it in every fork
    prepare_for_op(source)
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)


def _uncompiled(function: Any = None, **options: Any) -> Any:
    """Torch's compiler cannot build for this device, and its kernels would not be the user's."""
    return _uncompiled if function is None else function


def outer_facts(reference: Reference) -> KernelFacts:
    """What can be seen of a kernel without calling anything."""
    found, source = target(reference), reference.source
    if getattr(found, "language", None) is TRITON:
        raise InputError(
            f"{reference} is a Triton kernel, which needs a grid: name a function that launches it"
        )
    if isinstance(found, OpDefinition) or not callable(found):
        raise InputError(
            f"{reference} is not a launcher, a jit kernel or a function that returns one"
        )
    nodes = ast.walk(ast.parse(source.modules[0].text))
    calls = (node for node in nodes if isinstance(node, ast.Call))
    names = {call.lineno: ast.unparse(call.func).rpartition(".")[2] for call in calls}
    setters = {line: _SETTERS[name] for line, name in sorted(names.items()) if name in _SETTERS}
    if isinstance(found, JitKernel):
        return KernelFacts(language=found.language, is_jit=True, setters=setters)
    mentioned = [
        LANGUAGES[0],
        *(language for language in LANGUAGES if source.mentions(language.package)),
    ]
    is_module = isinstance(found, type | torch.nn.Module)
    function = _forward_of(found) if is_module else found
    listed = inspect.signature(function).parameters.values()
    by_position = (p for p in listed if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD))
    facts = KernelFacts(
        language=mentioned[-1],
        setters=setters,
        is_module=is_module,
        positional=tuple("*" * (p.kind is p.VAR_POSITIONAL) + p.name for p in by_position),
    )
    own = parameters(function)
    of_init = parameters(found) if isinstance(found, type) else {}
    init_names = tuple(name for name in of_init if name not in own)
    return _with(replace(facts, init_names=init_names), of_init | own)


def _forward_of(module: Any) -> Any:
    """What is called, without its `self`."""
    function = module.forward if hasattr(module, "forward") else module.__call__
    return partial(function, None) if isinstance(module, type) else function


def inner_facts(
    reference: Reference,
    user: UserKernel,
    case: Case,
    operands: tuple[int, int],
    facts: KernelFacts,
) -> KernelFacts:
    """Adds the facts of the jit kernel itself, which a factory returns only for some case."""
    bound = bind(target(reference), user, case, *operands)
    kernel = bound.kernel
    facts = _with(facts, parameters(kernel.function, bound.tensors))
    facts = replace(facts, complete=True, language=kernel.language)
    return facts if kernel.language.has_setters else replace(facts, setters={}, traced=True)


def program(
    reference: Reference,
    user: UserKernel,
    case: Case,
    profile: Profile,
    inputs: Sequence[Operand],
    outputs: Sequence[Operand],
    shared: tuple[Memory, ...],
    keeps_setters: bool,
    values: Sequence[np.ndarray] | None,
) -> tuple[Compiled, Language, dict[int, int]]:
    """Trace the kernel on the inputs' `values`, or on zeros."""
    bound = bind(on_chip(reference, profile), user, case, len(inputs), len(outputs))
    bound = replace(bound, takes_tile=bound.takes_tile or keeps_setters)
    given = list(map(zeros, inputs) if values is None else map(as_tensor, values, inputs))
    results = list(map(zeros, outputs))
    compiled, in_place = compile_trial(bound, user, case, profile, given, results, shared)
    return compiled, bound.kernel.language, in_place


def kernel_arguments(
    reference: Reference, user: UserKernel, case: Case, profile: Profile, operands: tuple[int, int]
) -> tuple[dict[str, Any], bool]:
    """What the kernel is called with, and whether the trial's tile is among that."""
    bound = bind(on_chip(reference, profile), user, case, *operands)
    factory, dtype = bound.factory_keywords, spelled(case.dtype)
    arguments = {
        "factory": None if factory is None else naming_dtype(factory, dtype),
        "keywords": naming_dtype(bound.keywords, dtype),
        "blocks": bound.kernel.blocks_to_name(applied_params(user, case)),
    }
    return arguments, bound.takes_tile


def _with(facts: KernelFacts, found: dict[str, inspect.Parameter]) -> KernelFacts:
    return replace(
        facts,
        defaults={name: _plain(parameter.default) for name, parameter in found.items()}
        | dict(facts.defaults),
        required=facts.required
        | {n for n, parameter in found.items() if parameter.default is parameter.empty},
    )


def _plain(value: Any) -> Any:
    """None in place of a value of the user's own class, which the driver could not unpickle."""
    if type(value) in (list, tuple):
        return tuple(map(_plain, value))
    return value if type(value) in (bool, int, float, str) else None
