"""A user's launcher as a kernel of the `cuda` device.

    the worker -> an inspector, which judges -> a fork of that for each set of calls

A process that has touched CUDA must not fork. The worker has, so it starts the inspector afresh,
and there only the forks, which never fork again, use the GPU.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from farm.base.errors import InputError
from farm.base.processes import loading_libraries
from farm.devices.measured_kernel import REPEATS
from farm.devices.real import with_times
from farm.devices.simulated import built_in_device, judged
from farm.devices.timing import BUDGET_S
from farm.devices.workbench import judging, shared_workbench
from farm.frontends.languages import LANGUAGES
from farm.frontends.triton import options
from farm.kernels.simulation import Results, Simulation
from farm.ops import OPS
from farm.ops.case import Case
from farm.ops.outcome import Outcome
from farm.ops.params import HAZARDS
from farm.ops.problem import Problem, ProblemData
from farm.ops.tile_forms import Tile
from farm.user_code.inspector import Inspector
from farm.user_code.isolation import ask
from farm.user_code.kernel import UserKernel
from farm.user_code.launchers.kernel import LauncherKernel
from farm.user_code.launchers.simulation import Caller, called_on, listed_launches
from farm.user_code.launchers.steps import Called
from farm.user_code.launchers.torch_work import NO_LAUNCH, refusal
from farm.user_code.unloadable import Unloadable

if TYPE_CHECKING:
    from farm.devices.cuda import Cuda

_CALLS_MODULE = "farm.devices.cuda.users_calls"
_GPU_OPTIONS = (
    *("num_warps", "num_stages", "num_ctas", "maxnreg", "enable_fp_fusion", "extern_libs"),
    *("launch_cooperative_grid", "launch_pdl", "sanitize_overflow", "debug"),
)
ASCEND_OPTIONS = tuple(name for name in options.NAMES if name not in _GPU_OPTIONS)
_FIXED_PARAMS = {"dispatch": "static", "target": "any"}  # the others are an NPU's
_START_S = 3.0  # a guess at what opening the GPU and compiling take


class MeasuredLauncher(LauncherKernel):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.fixed_params = _FIXED_PARAMS
        if REPEATS.name not in self.own_params:
            self.choices = {**self.choices, REPEATS.name: REPEATS}
            self.params = {**self.op.problem_params, **self.choices}

    @cached_property
    def taken_params(self) -> Collection[str]:
        idle = (HAZARDS.name, *self.others_params)
        return [*(name for name in super().taken_params if name not in idle), REPEATS.name]

    def ignores_param(self, name: str) -> bool:
        return name == HAZARDS.name or name.rpartition(".")[2] in ASCEND_OPTIONS

    @property
    def modules(self) -> list[str]:
        return [__name__, _CALLS_MODULE, *self.op.modules]

    def auto_tiles(self, case: Case, chip: Any) -> list[Tile]:
        """A launcher that takes `tile` gets those that it would get on the simulator."""
        return super().auto_tiles(case, built_in_device(self.default_device).chip)

    def cost_s(self, case: Case, verify: bool) -> float:
        return _START_S + BUDGET_S

    def warm_up(self, case: Case) -> None:
        _inspector().call(self.name, _load_libraries)

    def refusal(self, case: Case, chip: Any, seed: int = 0) -> None:
        """Only running it on a GPU shows one."""


def is_for_an_npu_alone(kernel: UserKernel) -> bool:
    source, launcher = kernel.reference.source, kernel.facts.launcher
    in_pypto = any(source.mentions(language.package) for language in LANGUAGES)
    return in_pypto and not (launcher and launcher.kernels)


def measured_form(kernel: UserKernel) -> UserKernel:
    """The kernel as a sweep gives it to a GPU, where no launch option of an NPU's is an axis."""
    facts = kernel.facts
    if isinstance(kernel, Unloadable):
        return Unloadable(
            kernel.op, kernel.reference, kernel.error, kernel.others_params, _FIXED_PARAMS
        )
    if not facts.launcher or is_for_an_npu_alone(kernel):
        error = InputError(f"cuda measures only launchers of Triton kernels, and {kernel} is none")
        if not kernel.is_candidate:
            raise error
        others = (*kernel.others_params, *kernel.own_params)
        return Unloadable(kernel.op, kernel.reference, error, others, _FIXED_PARAMS)
    constants = {name for _, name in facts.launcher.constants}
    for_ascend = set(ASCEND_OPTIONS) - constants - facts.required
    idle = [name for name in kernel.own_params if name.rpartition(".")[2] in for_ascend]

    def kept(values: Any) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name not in idle}

    configs = tuple(tuple(map(kept, configs)) for configs in facts.launcher.configs)
    facts = replace(
        facts, defaults=kept(facts.defaults), launcher=replace(facts.launcher, configs=configs)
    )
    of_sweep = (kept(kernel.own_params), kernel.own_slots, kernel.is_candidate)
    others = tuple(name for name in (*kernel.others_params, *idle) if name != REPEATS.name)
    return MeasuredLauncher(kernel.op, kernel.reference, facts, *of_sweep, others)


def measure(kernel: UserKernel, device: Cuda, *trial: Any) -> Outcome:
    """`trial` is its case, seed, rtol and atol."""
    if isinstance(kernel, Unloadable):
        raise kernel.error
    return _inspector().call(kernel.name, _measured, kernel, device, *trial)


@cache
def _inspector() -> Inspector:
    return Inspector(math.inf)  # the trial's supervisor keeps its deadline


@cache
def _load_libraries() -> None:
    with loading_libraries():
        import_module(_CALLS_MODULE)
        import_module("farm.device_sim.values.compare")


def _measured(
    kernel: MeasuredLauncher,
    device: Cuda,
    case: Case,
    seed: int,
    rtol: float | None,
    atol: float | None,
) -> Outcome:
    _load_libraries()
    problem, check = shared_workbench().problem(kernel, case, seed), judging(rtol, atol)
    prepare = partial(import_module(_CALLS_MODULE).prepare, device)
    operands = (problem.inputs, problem.outputs, problem.shared)
    given = (kernel.call_of(case, problem), device, operands)

    def asked(question: str, *arguments: Any) -> Any:
        named = f"{_CALLS_MODULE}:{question}"
        return ask(kernel.reference, named, *given, *arguments, prepare=prepare)

    asked_for = case.params[REPEATS.name] if kernel.params[REPEATS.name] is REPEATS else "auto"
    timing = (case.params["cache"] == "cold", None if asked_for == "auto" else asked_for)
    first, later, times_s = asked("timed_calls", problem.data.inputs, *timing)
    calls = _Calls(
        _known(later, times_s, problem), first.outputs, partial(asked, "calls"), hint=first.hint
    )
    outcome = judged(calls, problem, check, with_hard_inputs=False)
    if outcome.status == "failed":
        return outcome
    # A launcher may be right only on its first call, as one that never clears a workspace is.
    return judged(replace(calls, outputs=later.outputs), problem, check, with_hard_inputs=True)


@dataclass(frozen=True)
class _Calls(Simulation):
    """What a launcher gave on the GPU, in the form that the checks of users' kernels take."""

    outputs: Sequence[np.ndarray]
    call: Caller

    def timed(self) -> Outcome:
        return self.known

    def results(self, data: ProblemData) -> Sequence[np.ndarray]:
        return self.outputs

    def on_harder(self, harder: Iterable[ProblemData]) -> Iterator[tuple[ProblemData, Results]]:
        return called_on(self.call, harder)


def _known(called: Called, times_s: Sequence[float], problem: Problem) -> Outcome:
    if problem.op.name in OPS and not problem.flops and called.useful_flops:
        called = replace(called, useful_flops=0)  # moving elements is all that this op does
    if violation := refusal(called, problem):
        if violation.rule == NO_LAUNCH:
            raise violation
        return Outcome(status="invalid", rule=violation.rule, reason=str(violation))
    untimed = Outcome(status="unchecked")
    known = Outcome(
        status="unchecked",
        warnings=called.warnings,
        flops=problem.flops or None,
        min_bytes=problem.min_bytes,
        launches=listed_launches([(step, untimed) for step in called.steps]),
    )
    return with_times(known, times_s)
