"""The one place where a trial is run, whatever its kernel and its device."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache

import numpy as np

from farm.base.errors import FarmError
from farm.devices.built_in_time import built_in_us, yardstick_params
from farm.devices.device import Check, Device
from farm.devices.retracing import is_borne_out, run_users_trial
from farm.devices.trial import Trial
from farm.kernels.kernel import Kernel
from farm.ops.case import Case
from farm.ops.outcome import Outcome, outcome_of
from farm.ops.problem import Problem, ProblemData
from farm.ops.tile_forms import tile_text

Assignment = tuple[Trial, Device, bool]  # the flag says whether to check its values


class Workbench:
    """It keeps the last problem, whose inputs and reference cost more than a trial."""

    def __init__(self) -> None:
        self._last: tuple[object, Problem] | None = None
        self._built_in_us: dict[Hashable, float | None] = {}  # by problem, for candidates

    @contextmanager
    def ready_for(self, assignments: Sequence[Assignment]) -> Iterator[None]:
        """Wait for the devices, and load and compile, so that no trial's timeout pays for it."""
        with ExitStack() as reservations:
            for device in {device for _, device, _ in assignments}:
                reservations.enter_context(device.reserved())
            for trial, device, verify in assignments:
                device.warm_up(verify)
                trial.kernel_on(device).warm_up(trial.case)
                self._yardstick_us(trial, device)
            yield

    def run_trial(self, trial: Trial, device: Device, verify: bool) -> Outcome:
        # The built-in kernel's time is today's, and has no say in whether a result is reused.
        stored = trial.stored and replace(trial.stored, built_in_us=None)
        outcome = self.run(
            trial.kernel_on(device),
            trial.case,
            device,
            verify=verify,
            seed=trial.seed,
            rtol=trial.rtol,
            atol=trial.atol,
            stored=stored,
        )
        time_us = self._yardstick_us(trial, device)
        return replace(outcome, built_in_us=time_us) if time_us else outcome

    def _yardstick_us(self, trial: Trial, device: Device) -> float | None:
        if not (trial.user and trial.user.is_candidate) or device.is_measured:
            return None
        op, case = trial.user.op, trial.case
        key = (device.digest, op, case.shape, case.dtype, repr(yardstick_params(op, case)))
        if key not in self._built_in_us:
            self._built_in_us[key] = built_in_us(op, case, device.chip)
        return self._built_in_us[key]

    def run(
        self,
        kernel: Kernel,
        case: Case,
        device: Device,
        *,
        verify: bool = True,
        seed: int = 0,
        rtol: float | None = None,
        atol: float | None = None,
        stored: Outcome | None = None,
    ) -> Outcome:
        check = judging(rtol, atol)
        try:
            if device.is_measured and not kernel.is_built_in:
                return device.measure_users(kernel, case, seed, rtol, atol)
            problem = self.problem(kernel, case, seed)
            if not kernel.is_built_in:
                return run_users_trial(kernel, case, device, problem, check, verify, stored)
            return device.run(kernel, case, problem, check if verify else None)
        except FarmError as error:
            outcome = outcome_of(error)
        if outcome.rule and (nearest := kernel.nearest_legal_tile(case, device.chip)):
            reason = f"{outcome.reason}; the nearest legal tile is {tile_text(nearest)}"
            return replace(outcome, reason=reason)
        return outcome

    def problem(self, kernel: Kernel, case: Case, seed: int) -> Problem:
        given = [case.params[name] for name in kernel.op.problem_params]
        key = (kernel.op, case.shape, case.dtype, repr(given), seed)
        if self._last is None or self._last[0] != key:
            self._last = None  # free the old arrays first
            self._last = key, kernel.op.problem(case, seed)
        return self._last[1]


def judging(rtol: float | None, atol: float | None) -> Check:
    def check(outcome: Outcome, data: ProblemData, outputs: Sequence[np.ndarray]) -> Outcome:
        return data.judge(outcome, outputs, rtol, atol)

    return check


shared_workbench = cache(Workbench)


def would_reuse(trial: Trial, device: Device) -> bool:
    """Whether a worker would keep `trial.stored`. It traces, so it belongs in an inspector."""
    assert trial.user and trial.stored
    problem = shared_workbench().problem(trial.user, trial.case, trial.seed)
    return is_borne_out(trial.stored, trial.user, trial.case, device.chip, problem)
