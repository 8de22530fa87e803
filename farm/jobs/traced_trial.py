"""A stored trial of a user's kernel, traced again by a child process from today's files."""

from pathlib import Path

from farm.base.errors import InputError
from farm.base.yaml_file import parse_yaml
from farm.device_sim import Profile, Program, RuleViolation
from farm.jobs.job import job_of
from farm.ops.base import Case
from farm.user_code.inspector import Inspector
from farm.user_code.user_op import UserKernel, UserOp


class TracedOp(UserOp):
    """It knows one Program, or why the device refuses it."""

    def __init__(self, user: UserKernel, traced: tuple[Program, int, int] | RuleViolation) -> None:
        super().__init__(user)
        self._traced = traced

    def build(self, case: Case, profile: Profile, kernel: str | None = None) -> Program:
        return self._accepted()[0]

    def flops(self, case: Case) -> int:  # type: ignore[override]
        return self._accepted()[1]

    def minimum_bytes(self, case: Case) -> int:
        return self._accepted()[2]

    def _accepted(self) -> tuple[Program, int, int]:
        if isinstance(self._traced, RuleViolation):
            raise self._traced
        return self._traced


def traced_trial(path: Path, text: str, trial_id: str, profile: Profile) -> tuple[TracedOp, Case]:
    """`path` and `text` are those of the job when it ran."""
    job = job_of(parse_yaml(path, text))
    trial = next((trial for trial in job.trials() if trial.trial_id == trial_id), None)
    if trial is None or trial.user is None:
        raise InputError("its kernel's parameters have changed since; submit the job again")
    with Inspector(trial.timeout_s) as inspector:
        traced = inspector.ask(trial.kernel, "program", trial.user, trial.case, profile, trial.seed)
    return TracedOp(trial.user, traced), trial.case
