"""The questions about a launcher, for a process that has imported its file."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

import numpy as np
import torch

from farm.base.errors import FarmError
from farm.device_sim import KernelFault, Profile, RuleViolation
from farm.device_sim.sharing import Memory
from farm.frontends import launching, session
from farm.frontends.kernel import JitKernel
from farm.frontends.languages import TRITON
from farm.frontends.torch_npu.device import NpuTensor, host_of
from farm.frontends.tracing.endless_loops import watched
from farm.frontends.triton import options
from farm.ops.case import Operand
from farm.ops.problem_data import as_array, as_tensor, zeros
from farm.user_code.isolation import as_farm_error
from farm.user_code.launchers.calling import LauncherCall, WrongResults
from farm.user_code.launchers.choosing import Choices, PrunedConfig
from farm.user_code.launchers.facts import LauncherFacts, configs_as_params
from farm.user_code.launchers.steps import Called
from farm.user_code.launchers.watching import Watcher, poison
from farm.user_code.loading import on_chip, target
from farm.user_code.sources import Reference

Operands = tuple[Sequence[Operand], Sequence[Operand], Sequence[Memory]]  # as a Problem has them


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
        with suppress(Exception), launching.dry_run(kernels):  # zeros may make no sense to it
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
            watcher = Watcher(files, call.chosen)
            try:
                once = call.ready(found, _inputs(arrays, operands), _unwritten(call, operands[1]))
                with watcher.watching():
                    results = watched(once)
                calls.append(_called(watcher, results, operands[1], call, choices))
            except (Exception, SystemExit) as error:
                calls.append(_error_of(error, files, _stale_grid(choices)))
                break
    return [] if session.NeedsValues.was_raised else calls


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
    inputs, _, shared = operands
    tensors = list(map(as_tensor, arrays, inputs))
    for memory in shared:  # such inputs are views of one memory, as the op made them
        whole = torch.from_numpy(memory.contents(arrays).reshape(-1).view(np.uint8).copy())
        for placed in memory.placements:
            view = torch.empty(0, dtype=tensors[placed.argument].dtype)
            start = placed.offset_bytes // placed.element_bytes
            view.set_(whole.untyped_storage(), start, placed.shape, placed.strides)
            tensors[placed.argument] = view
    return [
        _on_npu(tensor.T if operand.column_major else tensor)
        for tensor, operand in zip(tensors, inputs, strict=True)
    ]


def _unwritten(call: LauncherCall, outputs: Sequence[Operand]) -> list[torch.Tensor]:
    """The system gives these memory only once they are touched, which few launchers do."""
    tensors = []
    for operand in outputs:
        shape = operand.shape[::-1] if operand.column_major else operand.shape
        tensor = torch.empty(shape, dtype=getattr(torch, operand.dtype), device="cpu")
        if call.output_names:
            poison(tensor)
        tensors.append(_on_npu(tensor.T if operand.column_major else tensor))
    return tensors


def _called(
    watcher: Watcher,
    results: Sequence[torch.Tensor],
    outputs: Sequence[Operand],
    call: LauncherCall,
    choices: Choices,
) -> Called:
    hosts = list(map(host_of, results))
    stored = (h.T if each.column_major else h for h, each in zip(hosts, outputs, strict=True))
    longest = watcher.longest and watcher.longest.compiled
    warnings = [f"no launch took {name}" for name in call.chosen if name not in choices.used]
    return Called(
        steps=watcher.steps,
        # These are copies, since a launcher may give the same tensor again at its next call.
        outputs=[
            as_array(each.clone(memory_format=torch.contiguous_format))
            for each in stored
            if session.computes_values
        ],
        useful_flops=watcher.useful_flops(hosts),
        longest=(longest.program, longest.anatomy) if longest else None,
        caught=watcher.caught,
        warnings=(*warnings, *filter(None, [_stale_grid(choices)])),
        hint=_stale_grid(choices),
    )


def _stale_grid(choices: Choices) -> str:
    for name, kernel in choices.stale_grids.items():
        return (
            f"the grid of {kernel} seems to be computed from the old {name}: write it as "
            f"`lambda meta: ...`, or make {name} a parameter of the launcher"
        )
    return ""


def _error_of(error: BaseException, files: dict[str, None], hint: str) -> FarmError:
    if isinstance(error, WrongResults):
        return KernelFault(str(error))
    if isinstance(error, PrunedConfig):
        return RuleViolation("pruned", str(error))
    ours = as_farm_error(error, files)
    return KernelFault(f"{ours}; {hint}") if hint and type(ours) is KernelFault else ours
