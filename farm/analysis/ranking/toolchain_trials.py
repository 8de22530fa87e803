"""A run's trials as a toolchain runs them. Those that the run lacks are run here.

They are stored as a run of their own for each device, whose `export_of` names the exported run.
"""

import json
from collections.abc import Hashable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from farm.analysis.ranking.job_text import without_place
from farm.analysis.ranking.running import Running, kept_if_possible
from farm.analysis.ranking.toolchain_job import ToolchainJob, fixed_choices, imposed_choices
from farm.base.errors import InputError
from farm.base.text import counted
from farm.base.yaml_file import YamlFile
from farm.board.exports.buildable import without
from farm.board.exports.format import Format
from farm.ops import OPS
from farm.ops.params import COMMON_CHOICES
from farm.runs.naming import Row, bare_problem, is_users
from farm.runs.stored_rows import rows_of, select
from farm.runs.stored_trials import StoredJob
from farm.runs.submit import run_job
from farm.store.queries import read_run
from farm.store.store import Store

_MOST_LOCAL_TRIALS = 2000  # one process runs about this many in the time that Ray takes to start

# The trials of one variant differ only in their tiles.
_VARIANT = "hash(problem_id, kernel, params, loop_order)"
_VARIANTS = f"""
SELECT DISTINCT ON (variant) *, {_VARIANT} AS variant, count(*) OVER (PARTITION BY variant) trials
FROM rows ORDER BY op, kernel, problem_id, params, loop_order
"""
_OF_VARIANTS = f"FROM rows WHERE {_VARIANT} IN (SELECT variant FROM variants)"
_EARLIER_RUN = """
SELECT run_id FROM stored.runs WHERE export_of = ? AND job_text = ? AND finished
ORDER BY started_at DESC LIMIT 1
"""


class ToolchainTrials:
    def __init__(
        self, store: Store, run_id: str, job: StoredJob, form: Format, running: Running
    ) -> None:
        self._store, self._run_id, self._job = store, run_id, job
        self._form, self._running = form, running
        self.notes: list[str] = []
        self.local_notes: list[str] = []  # they name runs and paths, and stay out of exported files
        self.jobs = {run_id: job}  # of each run that a row comes from

    def rows(self, rows: pa.Table) -> pa.Table:
        """The run's rows, with the toolchain's in place of those that were timed in another way."""
        variants = select(_VARIANTS, rows=rows).to_pylist()
        exportable = [row for row in variants if not self._form.lacks_problem(row)]
        rows, unfit = self._unfit(rows, exportable)
        # A problem that already has trials under the toolchain needs no more.
        fit = (row for row in exportable if not is_users(row) and self._form.surely_runs(row))
        covered = set(map(_subject, fit))
        spare = [row for row in unfit if _subject(row) in covered]
        if spare:
            self.notes.append(
                f"{counted(sum(row['trials'] for row in spare), 'trial')} left out, which "
                f"{self._form.title} would not run as they were timed"
            )
        timed, retimed = [], set[Hashable]()
        missing = [row for row in unfit if _subject(row) not in covered]
        for device in sorted({row["device"] for row in missing}):
            on_device = [row for row in missing if row["device"] == device]
            try:
                timed.append(self._unless_disproved(self._timed(on_device), rows))
                retimed.update(map(_subject, on_device))
            except InputError as error:
                rows = self._left_out(rows, on_device, error)
        replaced = {row["variant"] for row in spare}
        replaced |= {row["variant"] for row in variants if _subject(row) in retimed}
        kept = _of_variants(rows, [row for row in variants if row["variant"] not in replaced])
        return pa.concat_tables([kept, *timed])

    def _unfit(self, rows: pa.Table, variants: Sequence[Row]) -> tuple[pa.Table, list[Row]]:
        """The variants that the toolchain would not run as they were timed.

        Only a user's file shows whether `cores` is its own. If it is gone, such rows are left out.
        """
        doubtful = [row for row in variants if not self._form.surely_runs(row)]
        built_in = [row for row in doubtful if not is_users(row)]
        users = list(filter(is_users, doubtful))
        try:
            self._job.load(users)
            return rows, [*built_in, *filter(self._is_imposed_on, users)]
        except InputError as error:
            return self._left_out(rows, users, error), built_in

    def _is_imposed_on(self, row: Row) -> bool:
        kernels = self._job.kernels(row["op"], row["kernel"]).values()
        imposed = {name for kernel in kernels for name in imposed_choices(kernel)}
        params = json.loads(row["params"])
        return any(params[p.name] != p.default for p in COMMON_CHOICES if p.name in imposed)

    def _timed(self, missing: Sequence[Row]) -> pa.Table:
        """The toolchain's rows for the problems and kernels of these variants, of one device."""
        job = self._job_for(missing)
        is_small = sum(row["trials"] for row in missing) <= _MOST_LOCAL_TRIALS
        rows = self._rows_of(job, is_small)
        self.jobs[rows["run_id"][0].as_py()] = self._job.with_text(job.text)
        wanted = set(map(_subject, missing))
        variants = select(_VARIANTS, rows=rows).to_pylist()
        rows = _of_variants(rows, [row for row in variants if _subject(row) in wanted])
        self._note_unusable(rows)
        return rows

    def _job_for(self, missing: Sequence[Row]) -> YamlFile:
        form, run_id = self._form, self._run_id
        sql = "SELECT problem_id, sweep_index, job FROM stored.runs LEFT JOIN step_plans ON true"
        plan = self._store.standings(run_id, lambda ask: ask(sql))
        job = ToolchainJob(self._job, form.target, form.pinned)
        problems: dict[tuple[str, str | None], set[str]] = {}
        for row in missing:
            key = (row["op"], row["kernel"] if is_users(row) else None)
            problems.setdefault(key, set()).add(row["problem_id"])
        for (op, users_kernel), ids in problems.items():
            planned = plan.filter(pc.field("problem_id").isin(list(ids)))
            indexes = set(planned["sweep_index"].to_pylist()) or None  # an old run has no plan
            if users_kernel:
                job.add_users(op, users_kernel, indexes)
            else:
                job.add_built_in(op, indexes)
        return job.file(f"{plan['job'][0].as_py()}_{form.target.name}", missing[0]["device"])

    def _rows_of(self, job: YamlFile, is_small: bool) -> pa.Table:
        title, running = self._form.target.title, self._running
        earlier = self._store.query(_EARLIER_RUN, [self._run_id, job.text])["run_id"].to_pylist()
        # An error or a timeout may have been an accident, so a submission tries those again.
        counts = read_run(self._store, earlier[0]).counts if earlier else {}
        is_whole = earlier and not counts["error"] and not counts["timeout"]

        def rows_in(store: Store) -> pa.Table:
            if is_whole:
                return rows_of(self._store, earlier[0])
            where = (running.workers, running.is_local(is_small))
            run = run_job(job, store, *where, progress=running.progress, export_of=self._run_id)
            return rows_of(store, run.run_id)

        rows, why_not_kept = kept_if_possible(self._store, self._run_id, rows_in)
        self.local_notes.append(
            f"the trials were timed again under {title}, and are not kept: {why_not_kept}"
            if why_not_kept
            else f"the times under {title} are those of run {rows['run_id'][0]}"
        )
        return rows

    def _left_out(self, rows: pa.Table, unfit: Sequence[Row], error: InputError) -> pa.Table:
        """A time that is not the toolchain's would mislead, so it never stands in for one."""
        ids = _of_variants(rows, unfit)["trial_id"].to_pylist()
        reason = without_place(error, self._job.path)
        self.local_notes.append(
            f"{counted(len(ids), 'trial')} left out, which cannot be timed under "
            f"{self._form.target.title} from {self._job.path}: {reason}. If its files have moved, "
            "submit the job again where they are now"
        )
        return without(rows, ids)

    def _note_unusable(self, rows: pa.Table) -> None:
        target = self._form.target
        if len(refused := rows.filter(pc.field("value_status") == "invalid")):
            self.notes.append(
                f"{target.title} cannot build {len(refused):,} of {counted(len(rows), 'trial')}: "
                f"left out. For one, {pc.min(refused['reason']).as_py()}. To try only what it "
                f"can build, use `search: guided` with `target: {target.name}`"
            )
        timed = rows.filter(pc.field("eligible") | pc.field("refused_by").is_valid())
        if faults := len(rows) - len(refused) - len(timed):
            self.notes.append(f"{counted(faults, 'trial')} failed under {target.title}: left out")

    def _unless_disproved(self, new: pa.Table, original: pa.Table) -> pa.Table:
        """A configuration that failed in the run needs a pass under the toolchain to come back."""
        failed = (pc.field("status") == "failed") | pc.field("failed_ns").is_valid()
        if not (wrong := set(map(self._configuration, original.filter(failed).to_pylist()))):
            return new
        unchecked = new.filter(pc.field("status") == "unchecked").to_pylist()
        ids = [row["trial_id"] for row in unchecked if self._configuration(row) in wrong]
        return without(new, ids)

    def _configuration(self, row: Row) -> Hashable:
        """What a trial has in common with the one that stands for it under the toolchain."""
        fixed = [param.name for param in COMMON_CHOICES]
        if not is_users(row) and row["op"] in OPS:
            fixed = [*fixed_choices(self._form.target, OPS[row["op"]]), "target", "dispatch"]
        params = {n: value for n, value in json.loads(row["params"]).items() if n not in fixed}
        return _subject(row), row["tile"], json.dumps(params, sort_keys=True)


def _subject(row: Row) -> Hashable:
    """The row's kernel and problem, under whichever target."""
    return bare_problem(row), row["kernel"]


def _of_variants(rows: pa.Table, variants: Sequence[Row]) -> pa.Table:
    listed = pa.table({"variant": pa.array([row["variant"] for row in variants], pa.uint64())})
    return select(_OF_VARIANTS, rows=rows, variants=listed).cast(rows.schema)
