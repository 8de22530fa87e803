"""A simulated NPU as a device: it times what a kernel builds, and computes its values."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from farm.base.errors import FarmError
from farm.base.processes import loading_libraries
from farm.base.source import source_digest
from farm.device_sim import KernelFault, Profile, engines, load_profile
from farm.devices.device import Check, Device
from farm.kernels import kernels_of, tiled_of
from farm.kernels.kernel import DEFAULT_DEVICE, Kernel
from farm.kernels.simulation import SIMULATOR_MODULES, Simulation
from farm.kernels.trust import Trust, trust_in_trial
from farm.ops import OPS
from farm.ops.base import Op
from farm.ops.case import Case
from farm.ops.outcome import Outcome, outcome_of
from farm.ops.problem import Problem, ProblemData


class SimulatedDevice(Device[Profile]):
    is_measured = False
    runs_users_kernels = True
    resource = "CPU"

    def __init__(self, profile: Profile) -> None:
        self.name, self.chip, self.digest = profile.name, profile, profile.digest
        self.memory_bytes, self.time_error = profile.memory_bytes, profile.time_error
        self.links_digest = profile.links_digest

    @cached_property
    def simulator_digest(self) -> str:  # type: ignore[override]
        return source_digest(*SIMULATOR_MODULES)

    def trust(self, op: str, dispatch: str, case: Case, min_bytes: int | None) -> Trust:
        return trust_in_trial(self.chip, op, dispatch, case, min_bytes)

    def kernels(self, op: Op) -> Mapping[str, Kernel]:
        return kernels_of(op)

    def needs_compiling(self, verify: bool) -> bool:
        return bool(engines.uncompiled(*_engines_for(verify)))

    def compiling(self, verify: bool) -> AbstractContextManager[None]:
        return engines.compiling(*_engines_for(verify))

    def warm_up(self, verify: bool) -> None:
        _load_engines(verify)

    def run(self, kernel: Kernel, case: Case, problem: Problem, check: Check | None) -> Outcome:
        simulation = kernel.build(case, self.chip, problem)
        if kernel.op.is_communication:
            return simulation.timed()
        # The farm's tests hold its own kernels against the hard inputs.
        return judged(simulation, problem, check, with_hard_inputs=not kernel.is_built_in)

    def run_built(self, built: Simulation, problem: Problem, check: Check | None) -> Outcome:
        return judged(built, problem, check, with_hard_inputs=True)


def judged(
    simulation: Simulation, problem: Problem, check: Check | None, with_hard_inputs: bool
) -> Outcome:
    """Time what a kernel has built and, with a `check`, judge its values."""
    outcome = simulation.known
    try:
        simulation = simulation.to_be_checked(problem) if check else simulation
        outcome = simulation.timed()
        if check:
            outcome = check(outcome, problem.data, simulation.results(problem.data))
    except KernelFault as fault:
        return replace(outcome, status="failed", reason=str(fault))
    if check and outcome.status == "passed" and with_hard_inputs:
        outcome = _checked_harder(outcome, simulation, problem.data, check)
    if outcome.status == "failed":
        reason = "; ".join(filter(None, (outcome.reason, simulation.hint)))
        return replace(outcome, reason=reason, rule=None)
    if simulation.known.status == "invalid" and outcome.status == "passed":
        return replace(simulation.known, reason=f"{simulation.known.reason}. Its values are right")
    return outcome


def _checked_harder(
    outcome: Outcome, simulation: Simulation, usual: ProblemData, check: Check
) -> Outcome:
    for data, results in simulation.on_harder(usual.harder()):
        try:
            outcome = check(outcome, data, results())
        except FarmError as error:
            ended = outcome_of(error)
            reason = f"{ended.reason}, on {data.title}"
            return replace(outcome, status=ended.status, rule=ended.rule, reason=reason)
        if outcome.status != "passed":
            break
    return outcome


@cache
def built_in_device(name: str) -> SimulatedDevice:
    return SimulatedDevice(load_profile(name))


def _engines_for(verify: bool) -> tuple[str, ...]:
    return ("timing", "values") if verify else ("timing",)


@cache
@loading_libraries()
def _load_engines(verify: bool) -> None:
    kernel = tiled_of(OPS["add"])
    case = kernel.case([8], tile=[8])
    problem = kernel.op.problem(case, seed=0)
    device = built_in_device(DEFAULT_DEVICE)

    def check(outcome: Outcome, data: ProblemData, outputs: Sequence[np.ndarray]) -> Outcome:
        return data.judge(outcome, outputs)

    with device.compiling(verify):
        device.run(kernel, case, problem, check if verify else None)
