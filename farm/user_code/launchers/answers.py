"""The questions about a launcher, for a process that has imported its file."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

import numpy as np
import torch

from farm.base.errors import FarmError
from farm.device_sim import Profile
from farm.frontends import launching, session
from farm.frontends.kernel import JitKernel
from farm.frontends.languages import TRITON
from farm.frontends.torch_npu.device import NpuTensor, host_of
from farm.frontends.tracing.endless_loops import watched
from farm.frontends.triton import options
from farm.ops.case import Operand
from farm.ops.problem_data import as_array, zeros
from farm.user_code.launchers.calling import LauncherCall
from farm.user_code.launchers.choosing import Choices
from farm.user_code.launchers.facts import LauncherFacts, configs_as_params
from farm.user_code.launchers.faults import error_of, stale_grid, warnings_of
from farm.user_code.launchers.steps import Called
from farm.user_code.launchers.tensors import Operands, as_stored, input_tensors, output_tensors
from farm.user_code.launchers.watching import Watcher
from farm.user_code.loading import on_chip, target
from farm.user_code.sources import Reference


def warm_up() -> None:
    """Do what each fork would do first."""
    torch.empty_like(_on_npu(torch.zeros(1)))  # this loads 500 more of torch's modules
    session.chosen_profile()


def launcher_facts(
    reference: Reference, samples: Sequence[tuple[LauncherCall, Operands]]
) -> LauncherFacts | None:
    """What its text and some calls that launch nothing show. None if it returns a jit kernel."""
    kernels: list[Any] = []
    for call, operands in samples:
        returned: list[Any] = []
        # Zeros may make no sense to it. If it exits on real inputs too, each trial will say so.
        with suppress(BaseException), launching.dry_run(kernels):
            found = target(reference)
            noting = found if call.model_call or _is_module(found) else _noting(found, returned)
            call.ready(
                noting, _inputs(_zeros(operands[0]), operands), _unwritten(call, operands[1])
            )()
        if any(isinstance(each, JitKernel) for each in returned):
            return None
    kernels = list(dict.fromkeys(kernels))
    constants = dict.fromkeys(_constexprs_in_text(reference))
    triton = [each for each in kernels if isinstance(each, JitKernel) and each.language is TRITON]
    names = {each.function.__name__: getattr(each, "constexpr_names", ()) for each in triton}
    constants |= dict.fromkeys((kernel, name) for kernel in names for name in names[kernel])
    if not (constants or triton or reference.source.mentions(TRITON.package)):
        return LauncherFacts()
    tuners = [kernel for kernel in kernels if getattr(kernel, "configs", None)]
    return LauncherFacts(
        kernels=tuple(dict.fromkeys([*names, *(kernel for kernel, _ in constants)])),
        constants=tuple(constants),
        options=options.NAMES,
        configs=configs_as_params(tuners, names),
    )


def _is_module(found: Any) -> bool:
    return isinstance(found, type | torch.nn.Module)


def _noting(function: Any, returned: list[Any]) -> Any:
    return lambda *args, **keywords: returned.append(function(*args, **keywords))


def _constexprs_in_text(reference: Reference) -> Iterator[tuple[str, str]]:
    """Each kernel's name with each of its constexprs, since a call may not reach every kernel."""
    for module in reference.source.modules:
        with suppress(SyntaxError, ValueError):  # it was never imported
            nodes = ast.walk(ast.parse(module.text)) if b"constexpr" in module.content else ()
            for function in (node for node in nodes if isinstance(node, ast.FunctionDef)):
                for parameter in (*function.args.args, *function.args.kwonlyargs):
                    if parameter.annotation and "constexpr" in ast.unparse(parameter.annotation):
                        yield function.name, parameter.arg


def launcher_calls(
    reference: Reference,
    call: LauncherCall,
    profile: Profile,
    conditions: tuple[str, bool],
    operands: Operands,
    input_sets: Sequence[Sequence[np.ndarray]] | None,
) -> list[Called | FarmError]:
    """Call it on each set of inputs, until one call raises. The calls share what was compiled.

    With None it is only timed, and the list is empty if that needs the inputs' values.
    `conditions` are the trial's `hazards`, and whether its cache is warm.
    """
    found, calls = on_chip(reference, profile), list[Called | FarmError]()
    session.hazards, session.is_cache_warm = conditions
    session.computes_values = input_sets is not None
    choices = Choices(call.chosen, call.options)
    files = dict.fromkeys(module.file for module in reference.source.modules)
    with _following(choices, call), suppress(session.NeedsValues):
        for arrays in input_sets or [_zeros(operands[0])]:
            if len(input_sets or ()) > 1:  # the sets may share arrays, which the launcher may write
                arrays = [array.copy() for array in arrays]
            inputs = _inputs(arrays, operands)
            watcher = Watcher(files, call.chosen, map(host_of, inputs))
            try:
                once = call.ready(found, inputs, _unwritten(call, operands[1]))
                with watcher.watching():
                    results = watched(once)
                calls.append(_called(watcher, results, operands[1], call, choices))
            except (Exception, SystemExit) as error:
                calls.append(error_of(error, files, stale_grid(choices)))
                break
    return [] if session.NeedsValues.was_raised else calls


def triton_launches(reference: Reference, *arguments: Any) -> list[dict[str, Any]] | None:
    """Its distinct launches of Triton kernels, for the vendor's compiler.

    The arguments are those of `launcher_calls`. None means that it needs the inputs' values.
    """
    from farm.frontends.triton.kernel import JITFunction, TritonCall
    from farm.frontends.triton.portable import portable_launch

    launches: dict[object, tuple[JITFunction, Any, dict[str, Any]]] = {}

    def note(launch: session.Launch) -> None:
        kernel, call = launch.kernel, launch.call
        if isinstance(kernel, JITFunction) and isinstance(call, TritonCall) and launch.compiled:
            given = {n: v for n, v in call.settings.items() if n not in (*kernel.arg_names, "grid")}
            if launch.compiled.is_single_buffered:  # every export launches it so
                given["multibuffer"] = False
            launches[call.specialisation, repr(given)] = kernel, call.given.forms, given

    session.listeners.append(note)
    try:
        calls = launcher_calls(reference, *arguments)
    finally:
        session.listeners.remove(note)
    if calls and isinstance(calls[0], FarmError):
        if arguments[-1] is not None:  # otherwise the zeros may be to blame
            raise calls[0]
        return None
    return [portable_launch(*launch) for launch in launches.values()] if calls else None


def _zeros(operands: Sequence[Operand]) -> list[np.ndarray]:
    """The system gives these no memory until they are written."""
    stored = map(as_array, map(zeros, operands))
    return [np.zeros(array.shape, array.dtype) for array in stored]


@contextmanager
def _following(choices: Choices, call: LauncherCall) -> Iterator[None]:
    if not call.chosen:
        yield
        return
    with choices.applied(import_module(TRITON.module).runtime):
        yield


def _on_npu(host: torch.Tensor) -> torch.Tensor:
    return NpuTensor(host, torch.device("npu"))


def _inputs(arrays: Sequence[np.ndarray], operands: Operands) -> list[torch.Tensor]:
    return list(map(_on_npu, input_tensors(arrays, operands, "cpu", copy=False)))


def _unwritten(call: LauncherCall, outputs: Sequence[Operand]) -> list[torch.Tensor]:
    return list(map(_on_npu, output_tensors(call, outputs, "cpu")))


def _called(
    watcher: Watcher,
    results: Sequence[torch.Tensor],
    outputs: Sequence[Operand],
    call: LauncherCall,
    choices: Choices,
) -> Called:
    hosts = list(map(host_of, results))
    longest = watcher.longest and watcher.longest.compiled
    return Called(
        steps=watcher.steps,
        outputs=as_stored(hosts, outputs) if session.computes_values else [],
        useful_flops=watcher.useful_flops(hosts),
        wiring=watcher.wiring(hosts),
        side_steps=watcher.side_steps(hosts),
        longest=(longest.program, longest.anatomy) if longest else None,
        caught=watcher.caught,
        warnings=warnings_of(call, choices),
        hint=stale_grid(choices),
    )
