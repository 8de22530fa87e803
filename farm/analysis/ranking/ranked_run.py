"""The run that an export or a dispatch table chooses from: its rows, jobs and chip profiles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from farm.analysis.ranking.compiling import Compiling, refusal_notes
from farm.analysis.ranking.running import Running
from farm.base.errors import InputError, unknown_word
from farm.base.text import counted
from farm.board.exports.buildable import buildable
from farm.board.exports.format import Format, Shortlist
from farm.device_sim import Profile, load_profile
from farm.device_sim.families import chip_named
from farm.jobs.job import Job, any_hardware, job_of
from farm.kernels.kernel import DEFAULT_DEVICE
from farm.ops import COMMUNICATION_OPS
from farm.runs.naming import Row
from farm.runs.stored_rows import rows_of, unfinished, with_exported
from farm.runs.stored_trials import StoredJob
from farm.store.store import Store


@dataclass
class RankedRun:
    store: Store
    run_id: str
    rows: pa.Table
    notes: list[str]
    running: Running
    device: str | None = None  # the only one whose rows it has, if one was asked for
    jobs: dict[str, StoredJob] = field(default_factory=dict)  # by run, as the next field is
    _loaded_jobs: dict[str, Job] = field(default_factory=dict)
    _chips: dict[str, Profile] = field(default_factory=dict)

    @classmethod
    def open(
        cls,
        run: str,
        store: str | Path | None,
        device: str | None,
        running: Running,
        times: str | Path | None = None,
    ) -> "RankedRun":
        """The arguments are those of `farm.export`."""
        opened = Store(store)
        if times is not None:
            from farm.board.times import board_times  # it loads the readers of board files

            sheet = board_times.read_times(Path(times))
            run = board_times.run_of(sheet, opened) if run == "latest" else run
        run_id = opened.resolve_run(run)
        stored = rows_of(opened, run_id)
        notes = unfinished(run_id, stored)
        is_tunable = ~pc.field("op").isin(COMMUNICATION_OPS)
        rows = submitted = stored.filter(is_tunable)
        if len(stored) and not len(rows):
            raise InputError(f"run {run_id} has only communication, which has nothing to tune")
        if len(rows) < len(stored):
            notes.append("communication has nothing to tune, so no configuration of it is listed")
        if times is not None:
            rows = with_exported(opened, run_id, rows)
        if device is not None:
            devices = sorted(rows["device"].unique().to_pylist())
            if not (meant := device if device in devices else chip_named(device, devices)):
                raise InputError(unknown_word("device of this run", device, devices))
            device = meant
            rows, submitted = (t.filter(pc.field("device") == device) for t in (rows, submitted))
        disproved = rows.filter(pc.field("failed_ns").is_valid())
        retimed = pc.field("same_check_failed") & (pc.field("status") == "unchecked")
        if same := len(disproved.filter(retimed)):
            notes.append(f"{counted(same, 'unchecked trial')} failed in another run: left out")
        if others := len(disproved) - same:
            why = "failed with other inputs, seeds or tolerances"
            notes.append(f"{counted(others, 'trial')} {why}: left out")
        if not len(rows.filter(pc.field("eligible") | pc.field("refused_by").is_valid())):
            why = "; ".join(notes) or f"`farm summary {run_id}` says why"
            raise InputError(f"run {run_id} has no usable trial; {why}")
        if times is not None:
            rows, board_notes = board_times.with_board_times(rows, submitted, sheet, run_id)
            notes += board_notes
        return cls(opened, run_id, rows, notes, running, device)

    @property
    def is_a_scripts(self) -> bool:
        return bool(self.rows["op"].unique().to_pylist() == ["script"])

    def job(self, run_id: str) -> StoredJob:
        if run_id not in self.jobs:
            self.jobs[run_id] = StoredJob.of_run(self.store, run_id)
        return self.jobs[run_id]

    def loaded_job(self, run_id: str) -> Job:
        """With all its kernels, which takes seconds if they are users'. It measures nothing."""
        if run_id not in self._loaded_jobs:
            stored = self.job(run_id)
            self._loaded_jobs[run_id] = job_of(stored.derived(stored.text), any_hardware)
        return self._loaded_jobs[run_id]

    def chip(self, device: str) -> Profile:
        """Settings can be exported after a chip profile's file has gone, so that is only noted."""
        if device not in self._chips:
            try:
                self._chips[device] = self.job(self.run_id).profile(device)
            except InputError as error:
                self._chips[device] = load_profile(DEFAULT_DEVICE)
                self.notes.append(f"{DEFAULT_DEVICE} stands in for {device}: {error}")
        return self._chips[device]

    def rows_for(
        self,
        form_name: str | None,
        form: Format | None,
        compiling: Compiling,
        repeats: bool = False,
    ) -> tuple[pa.Table, list[str], list[str]]:
        """The rows that a format chooses from, notes for its file, and notes only for the user.

        With `repeats`, the trials that the compilers at hand have refused are among them.
        """
        rows, notes, local_notes = self.rows, list[str](), list[str]()
        if form is None:
            return rows, notes, local_notes
        if self.is_a_scripts:
            raise InputError(
                f"`farm run` made run {self.run_id}, so it has nothing for {form_name}; "
                "name the run of a job, such as latest~1"
            )
        if rows["timing"][0].as_py() != "board":
            from farm.analysis.ranking.toolchain_trials import ToolchainTrials

            job = self.job(self.run_id)
            trials = ToolchainTrials(self.store, self.run_id, job, form, self.running)
            rows, notes, local_notes = trials.rows(rows), trials.notes, trials.local_notes
            self.jobs |= trials.jobs
        if self.compiles_for(form):
            rows = compiling.reconsidered(rows, repeats)
        rows, left_out = buildable(rows, form, self.chip)
        notes += left_out
        if not pc.any(rows["eligible"]).as_py():
            why = "; ".join([*local_notes, *notes, *refusal_notes(rows)])
            raise InputError(f"run {self.run_id} has nothing for {form_name}: {why}")
        return rows, notes, local_notes

    def compiles_for(self, form: Format | None) -> bool:
        """Trials that a board has timed have been built there."""
        is_from_board = self.rows["timing"][0].as_py() == "board"
        return bool(form and form.has_compiler and not is_from_board and self.running.compiles)

    def compiled_notes(
        self, form: Format | None, compiling: Compiling, trial_ids: Sequence[str]
    ) -> list[str]:
        if self.compiles_for(form):
            return compiling.notes(trial_ids)
        return ["nothing was compiled"] * bool(
            form and form.has_compiler and not self.running.compiles
        )

    def writer(
        self, form: Format, rows: Sequence[Row], notes: list[str], local_notes: list[str]
    ) -> Callable[[], str]:
        """What makes the format's text of the chosen rows. The format may add to the notes."""
        shortlist = Shortlist(rows, self.run_id, notes, local_notes, self.job, self.chip)
        form.prepare(shortlist)
        return partial(form.text, shortlist)
