"""Traces the exported trials of users' kernels, for their calls and the files that they run."""

from collections.abc import Callable, Sequence

from farm.base.errors import FarmError, InputError
from farm.base.text import counted
from farm.device_sim import Profile
from farm.devices.trial import Trial
from farm.runs.naming import Row, is_users
from farm.runs.stored_trials import StoredJob
from farm.user_code.board_call import BoardCall, board_call
from farm.user_code.inspector import Inspector
from farm.user_code.sources import Module, Source


def users_trials(rows: Sequence[Row], job_of: Callable[[str], StoredJob]) -> dict[str, Trial]:
    """By id, the trials of those rows that have users' kernels."""
    rows, trials = list(filter(is_users, rows)), dict[str, Trial]()
    try:
        for run_id in {row["run_id"] for row in rows}:
            trials |= job_of(run_id).users_trials([row for row in rows if row["run_id"] == run_id])
    except InputError as error:
        raise InputError(f"cannot read the run's kernels again: {error}") from None
    return trials


class UsersCode:
    """A script leaves the user's machine, so it holds only the files that tracing really ran."""

    def __init__(
        self,
        rows: Sequence[Row],
        job_of: Callable[[str], StoredJob],
        chip_of: Callable[[str], Profile],
    ) -> None:
        """`job_of` is given a run's id, and `chip_of` a device's name."""
        rows = list(filter(is_users, rows))
        self.trials = users_trials(rows, job_of)
        self.calls: dict[str, BoardCall] = {}  # by trial id, as `trials` is
        self._files_run: dict[Source, dict[Module, None]] = {}
        limit_s = max((trial.timeout_s for trial in self.trials.values()), default=1)
        with Inspector(limit_s) as inspector:
            for row in rows:
                self._trace(inspector, row["trial_id"], chip_of(row["device"]))
        self._changed = [
            row for row in rows if self.calls[row["trial_id"]].program_hash != row["program"]
        ]

    def _trace(self, inspector: Inspector, trial_id: str, chip: Profile) -> None:
        trial = self.trials[trial_id]
        kernel = trial.user
        try:
            call = inspector.call(kernel, board_call, kernel, trial.case, chip, trial.seed)
        except FarmError as error:
            raise InputError(f"cannot trace {kernel} again: {error}") from None
        self.calls[trial_id] = call
        for source, modules in call.files_run.items():
            self._files_run.setdefault(source, {}).update(dict.fromkeys(modules))

    def held(self, source: Source) -> Source:
        """As much of a kernel's or an op's source as any of the trials ran."""
        return Source(source.folder, tuple(self._files_run[source]))

    def notes(self) -> list[str]:
        modules = (module for modules in self._files_run.values() for module in modules)
        files = sorted({module.file for module in modules if not module.is_folder})
        held = f"the script holds {counted(len(files), 'file')} of yours: {', '.join(files)}"
        changed = (
            f"tracing gave another Program for {counted(len(self._changed), 'trial')} than the run "
            "did, so the stored times and verdicts may not hold; submit the job again"
        )
        return [held] * bool(files) + [changed] * bool(self._changed)
