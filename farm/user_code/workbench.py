"""Runs trials of users' kernels. What their code raises costs that trial alone."""

from dataclasses import replace
from importlib import import_module

import numpy as np

from farm.device_sim import KernelFault, Profile, Program, RuleViolation
from farm.device_sim.values import run_program
from farm.frontends.kernel import Compiled
from farm.frontends.launching import check, outcome_of
from farm.frontends.names import enable
from farm.ops.base import Case
from farm.ops.outcome import Outcome
from farm.ops.workbench import timed
from farm.user_code.binding import bind, compile_trial
from farm.user_code.loading import described, loaded
from farm.user_code.problems import Problem, make_problem
from farm.user_code.user_op import UserKernel, user_op


class UserWorkbench:
    """It keeps the last problem's inputs and reference."""

    def __init__(self) -> None:
        self._last: tuple[object, Problem] | None = None

    def warm_up(self) -> None:
        enable()
        import_module("farm.device_sim.hazards")

    def run(
        self,
        user: UserKernel,
        case: Case,
        profile: Profile,
        *,
        verify: bool,
        seed: int = 0,
        rtol: float | None = None,
        atol: float | None = None,
    ) -> Outcome:
        outcome = Outcome(status="unchecked")
        try:
            problem = self.problem(user, case, seed)
            with loaded(user.reference) as target:
                bound = bind(target, user, case, len(problem.inputs + problem.outputs))
                compiled = compile_trial(bound, user, case, problem, profile)
                unchecked = check(bound.kernel, compiled.program)
            warm = case.params["cache"] == "warm"
            outcome = timed(_untimed(compiled, problem, unchecked), compiled.program, profile, warm)
            if verify:
                outcome = problem.judged(outcome, _results(compiled.program, problem), rtol, atol)
            return outcome
        except (Exception, SystemExit) as error:
            reason = described(error, user.files)
            if isinstance(error, KernelFault):
                return replace(outcome, status="failed", reason=reason)
            if isinstance(error, RuleViolation):
                return replace(outcome_of(error), reason=reason)
            return Outcome(status="error", reason=reason)

    def compiled(self, user: UserKernel, case: Case, profile: Profile, seed: int) -> Compiled:
        problem = self.problem(user, case, seed)
        with loaded(user.reference) as target:
            bound = bind(target, user, case, len(problem.inputs + problem.outputs))
            return compile_trial(bound, user, case, problem, profile)

    def problem(self, user: UserKernel, case: Case, seed: int) -> Problem:
        params = user_op(user).params
        given = {name: value for name, value in case.params.items() if params[name].of_problem}
        key = (user.op, case.shape, case.dtype, given, seed)
        if self._last is None or self._last[0] != key:
            self._last = None  # free the old arrays first
            self._last = key, make_problem(user.op, case, seed)
        return self._last[1]


def _untimed(compiled: Compiled, problem: Problem, unchecked: tuple[str, ...]) -> Outcome:
    ignored = ", ".join(compiled.ignored_options)
    notes = [f"the model ignores these tuning options: {ignored}"] if ignored else []
    return Outcome(
        status="unchecked",
        warnings=(*compiled.program.warnings, *unchecked, *notes),
        flops=problem.flops or compiled.flops or None,
        min_bytes=problem.size_bytes,
        program_hash=compiled.program.digest,
    )


def _results(program: Program, problem: Problem) -> list[np.ndarray]:
    data = problem.data
    # A kernel may write to its inputs, and the next trial needs them as they were.
    arrays = [*(array.copy() for array in data.inputs), *data.outputs]
    shaped = [array.reshape(its.shape) for array, its in zip(arrays, program.tensors, strict=False)]
    run_program(program, shaped[: len(data.inputs)], shaped[len(data.inputs) :])
    return list(data.outputs)
