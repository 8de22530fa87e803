"""Board times by trial id, as the exported script writes them. The store has the trials."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from farm.base.errors import FarmError, InputError
from farm.board.measurement import Measurement, Skipped
from farm.board.times.cases import Inexpressible, pipe_times, time_us
from farm.board.times.sheet import Row
from farm.device_sim import Profile
from farm.devices.trial import Trial
from farm.kernels import ai_cpu_kernels_of, tiled_of
from farm.ops import OPS
from farm.runs.naming import Row as StoredRow
from farm.runs.naming import is_users
from farm.runs.stored_trials import StoredJob, built_in_case
from farm.store.store import Store
from farm.user_code.board_call import longest_program
from farm.user_code.inspector import Inspector

REQUIRED = ("trial_id", "time_us")
LEAST_ID_LENGTH = 8  # an id may be cut short, as the farm's tables show it

_STORED = f"""
SELECT r.*, job_path, job_text FROM results r LEFT JOIN stored.runs USING (run_id)
WHERE left(trial_id, {LEAST_ID_LENGTH}) IN (SELECT unnest(?))
"""


class IdFinder:
    """Finds the one whole id that a cell holds, or begins."""

    def __init__(self, trial_ids: Iterable[str]) -> None:
        self._by_start = defaultdict(list)
        for trial_id in trial_ids:
            self._by_start[trial_id[:LEAST_ID_LENGTH]].append(trial_id)

    def __call__(self, row: Row) -> str | None:
        given = row.text("trial_id").lower()
        found = [
            trial_id
            for trial_id in self._by_start[given[:LEAST_ID_LENGTH]]
            if trial_id.startswith(given)
        ]
        return found[0] if len(found) == 1 else None


def id_starts(rows: Iterable[Row]) -> list[str]:
    return sorted({row.text("trial_id").lower()[:LEAST_ID_LENGTH] for row in rows})


def read(
    rows: Sequence[Row], store: str | Path | None, device: Profile | None, notes: list[str]
) -> Iterator[Measurement | Skipped]:
    """`device` replaces the one that the trials were simulated on."""
    opened = Store(store)
    stored = {
        record["trial_id"]: record
        for record in opened.query(_STORED, [id_starts(rows)]).to_pylist()
    }
    find = IdFinder(stored)
    found = {trial_id: stored[trial_id] for trial_id in map(find, rows) if trial_id}
    if device and len(devices := {record["device"] for record in found.values()}) > 1:
        raise InputError(
            f"{rows[0].sheet.path}: one device cannot stand for the trials' {len(devices)}; "
            "give each board its own file"
        )
    with Inspector() as inspector:
        replayer = _Replayer(opened, found.values(), device, inspector)
        for row in rows:
            try:
                time = time_us(row, "time_us")
                if not (trial_id := find(row)):
                    raise Inexpressible(
                        f"its trial_id is not in the store {opened.path}; --store names another"
                    )
                yield replayer.measurement(row, stored[trial_id], time)
            except Inexpressible as reason:
                yield Skipped(row.place, str(reason))
    notes += (
        f"warning: {name} or the farm has changed since its trials were stored, and it is "
        f"simulated {how}. If the board ran another kernel, export and time it again."
        for name, how in sorted(replayer.changed_kernels.items())
    )


class _Replayer:
    def __init__(
        self,
        store: Store,
        stored: Iterable[StoredRow],
        device: Profile | None,
        inspector: Inspector,
    ) -> None:
        self._device, self._inspector = device, inspector
        self._by_run = defaultdict(list)
        self._jobs: dict[str, StoredJob] = {}  # by run
        for record in stored:
            self._jobs.setdefault(record["run_id"], StoredJob.of(store, record))
            self._by_run[record["run_id"]].append(record)
        self._profiles: dict[tuple[str, str], Profile] = {}
        self._trials: dict[str, dict[str, Trial] | str] = {}  # by run; or why there are none
        self._made: dict[str, Measurement] = {}
        self.changed_kernels: dict[str, str] = {}  # how each is simulated

    def measurement(self, row: Row, stored: StoredRow, time: float) -> Measurement:
        if stored["trial_id"] not in self._made:
            self._made[stored["trial_id"]] = self._untimed(stored)
        return replace(
            self._made[stored["trial_id"]],
            place=row.place,
            series=row.text("series") or stored["device"],
            source=row.text("source") or row.sheet.path.name,
            time_us=time,
            pipe_us=pipe_times(row),
        )

    def _untimed(self, stored: StoredRow) -> Measurement:
        if stored["timing"] == "measured" or stored["op"] == "script":
            raise Inexpressible("the trial is a script's launch, or ran on a real device")
        profile, program, scale, name = self._profile(stored), None, 1.0, stored["kernel"]
        if is_users(stored):
            trial = self._users_trial(stored)
            kernel, case = trial.user, trial.case
            assert kernel
            job = self._jobs[stored["run_id"]]
            if kernel.digest != stored["source_digest"] or job.changed_files(stored):
                how = "from the source that they ran" if job.holds_source(stored) else "as it is"
                self.changed_kernels[name] = how
            try:
                program, scale = self._inspector.call(
                    name, longest_program, kernel, case, profile, trial.seed
                )
            except FarmError as error:
                raise Inexpressible(f"cannot trace {name} again: {error}") from None
            op = kernel.op
        else:
            op, case = OPS[stored["op"]], built_in_case(stored)
            if op.is_communication:
                raise Inexpressible(f"{op.name} is communication, and only kernels are validated")
            if name in ai_cpu_kernels_of(op):
                raise Inexpressible(f"{op.name} ran on the AI CPU, whose rate is only assumed")
            name = "" if name == tiled_of(op).name else name
        return Measurement(
            place="",
            series="",
            time_us=0,
            profile=profile,
            op=op,
            case=case,
            kernel=name,
            program=program,
            scale=scale,
            trial_id=stored["trial_id"],
        )

    def _profile(self, stored: StoredRow) -> Profile:
        key = (stored["run_id"], stored["device"])
        if key not in self._profiles:
            try:
                self._profiles[key] = self._device or self._jobs[key[0]].profile(key[1])
            except InputError as error:
                message = f"cannot load the trials' device, {key[1]}: {error}"
                raise InputError(f"{message}. Name its chip profile with --device") from None
        return self._profiles[key]

    def _users_trial(self, stored: StoredRow) -> Trial:
        if (run_id := stored["run_id"]) not in self._trials:
            try:
                rows = list(filter(is_users, self._by_run[run_id]))
                self._trials[run_id] = self._jobs[run_id].users_trials(rows)
            except InputError as error:
                self._trials[run_id] = f"cannot read the job of run {run_id} again: {error}"
        if isinstance(trials := self._trials[run_id], str):
            raise Inexpressible(trials)
        return trials[stored["trial_id"]]
