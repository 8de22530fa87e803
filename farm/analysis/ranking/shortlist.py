"""A run's best distinct configurations, for each problem or across shapes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from farm.base.errors import InputError, unknown_word
from farm.base.text import counted
from farm.board.exports import format_named
from farm.board.exports.buildable import buildable
from farm.board.exports.format import Format, Shortlist
from farm.device_sim import Profile, load_profile
from farm.kernels.kernel import DEFAULT_DEVICE
from farm.ops import OPS
from farm.runs.naming import Row, bare_problem, problem_title
from farm.runs.stored_rows import rows_of, select, unfinished, with_exported, with_family
from farm.runs.stored_trials import StoredJob
from farm.store.standings import ranked, winners
from farm.store.store import Store

if TYPE_CHECKING:
    from farm.runs.progress import Progress

DEFAULT_TOP = 10

_SHOWN = (
    *("device", "op", "shape", "dtype", "rank", "kernel", "tile", "loop_order", "params", "status"),
    *("runtime_us", "timing", "slowdown", "worst_slowdown", "trial_id", "problem_id", "warnings"),
    *("sweep", "sweeps"),
)

# Without `across`, a family is one problem. Configurations with the same Programs count once.
# A single problem's winner comes first even if an unchecked trial is faster, as in a summary.
# On a board's times, the fastest does.
_SHORTLIST = f"""
WITH usable AS (
    SELECT * EXCLUDE (rank), rank AS own_rank, trial_id IN (SELECT trial_id FROM {winners("rows")})
           AS wins FROM {ranked("rows")}
), sizes AS (
    SELECT family, count(DISTINCT problem_id) AS problems FROM rows GROUP BY family
), everywhere AS (
    SELECT family, kernel, tile, loop_order, params, max(slowdown) AS worst_slowdown,
           round(avg(slowdown), 12) AS mean, bit_xor(hash(problem_id, program)) AS programs,
           count(*) FILTER (status <> 'passed') AS unchecked, min(trial_id) AS first_id,
           bool_and(wins AND problems = 1 AND timing <> 'board') AS leads, sum(own_rank) AS ranks
    FROM usable JOIN sizes USING (family)
    GROUP BY family, kernel, tile, loop_order, params, problems HAVING count(*) = problems
    QUALIFY row_number() OVER (
        PARTITION BY family, programs ORDER BY NOT leads, worst_slowdown, unchecked, first_id) = 1
), ranked AS (
    SELECT *, row_number() OVER (
        PARTITION BY family ORDER BY NOT leads, worst_slowdown, mean, ranks, unchecked, first_id
    ) AS rank
    FROM everywhere QUALIFY rank <= $top
), variety AS (
    SELECT op, kernel, list(key ORDER BY key) AS varied FROM (
        SELECT op, kernel, key FROM (
            SELECT DISTINCT op, kernel, params FROM rows WHERE contains(kernel, '.py:')
        ), json_each(params) GROUP BY ALL HAVING count(DISTINCT value) > 1
    ) GROUP BY ALL
)
SELECT usable.*, rank, worst_slowdown, varied
FROM usable JOIN ranked USING (family, kernel, tile, loop_order, params)
LEFT JOIN variety USING (op, kernel)
ORDER BY op, device, min(shape) OVER (PARTITION BY family), dtype, family, rank, shape
"""


@dataclass(frozen=True, kw_only=True)
class Export:
    """The methods that write for a toolchain choose again, by the times under that toolchain.

    If the run lacks such trials, the first of these methods to need them runs and stores them.
    """

    run_id: str
    trials: pa.Table  # each chosen trial, with its rank
    notes: tuple[str, ...]  # they say what was left out, and what is unchecked
    _rows: pa.Table = field(repr=False)
    _choice: "_Choice" = field(repr=False)
    _write: Callable[[], str] | None = field(default=None, repr=False)  # for a toolchain

    def for_format(self, name: str) -> "Export":
        """The trials that a format such as `pypto` or `script` writes out, with notes."""
        exports = self._choice.exports
        if name not in exports:
            exports[name] = self._choice.export(name)
        return exports[name]

    def job(self) -> str:
        """A job file that runs these trials again, and checks their values."""
        from farm.analysis.ranking.job_text import job_text  # it loads the job reader

        return job_text(self._rows.to_pylist(), self._choice.store, self.run_id)

    def text(self, name: str) -> str:
        """What `farm export --format NAME` prints, for the format of any toolchain."""
        write = self.for_format(name)._write
        assert write
        return write()

    def pypto(self) -> str:
        """Python to paste into a PyPTO kernel."""
        return self.text("pypto")

    def catlass(self) -> str:
        """C++ to paste into a CATLASS matmul."""
        return self.text("catlass")

    def script(self) -> str:
        """A Python file that checks and times the trials on a board."""
        return self.text("script")

    def mstuner(self) -> str:
        """msTuner's search-space file, with the commands that build and run it."""
        return self.text("mstuner")


def export(
    run: str = "latest",
    *,
    store: str | Path | None = None,
    top: int | None = None,
    across: str | None = None,
    device: str | None = None,
    times: str | Path | None = None,
    workers: int | None = None,
    local: bool = False,
    progress: "Callable[[Progress], None] | None" = None,
) -> Export:
    """The `top` (10) fastest distinct configurations of each of a run's problems.

    With `across`, such as "m", "m,n" or "shape": the `top` (1) with the best worst case over the
    problems that differ only in those sizes. With `times`, a CSV from a board, they are ranked by
    its times, and `latest` means the run that those are of.

    `workers`, `local` and `progress` are as in `submit`, for the trials that a toolchain needs.
    """
    if top is None:
        top = DEFAULT_TOP if across is None else 1
    if not 1 <= top < 2**63:
        raise InputError(f"top is a number of configurations, 1 or more; got {top}")
    opened = Store(store)
    if times is not None:
        from farm.board.times import board_times  # it loads the readers of board files

        sheet = board_times.read_times(Path(times))
        run = board_times.run_of(sheet, opened) if run == "latest" else run
    run_id = opened.resolve_run(run)
    rows = rows_of(opened, run_id)
    notes = unfinished(run_id, rows)
    if times is not None:
        rows = with_exported(opened, run_id, rows)
    if device is not None:
        devices = sorted(rows["device"].unique().to_pylist())
        if device not in devices and (device := device.strip().lower()) not in devices:
            raise InputError(unknown_word("device of this run", device, devices))
        rows = rows.filter(pc.field("device") == device)
    disproved = rows.filter(pc.field("failed_ns").is_valid())
    retimed = pc.field("same_check_failed") & (pc.field("status") == "unchecked")
    if same := len(disproved.filter(retimed)):
        notes.append(f"{counted(same, 'unchecked trial')} failed in another run: left out")
    if others := len(disproved) - same:
        why = "failed with other inputs, seeds or tolerances"
        notes.append(f"{counted(others, 'trial')} {why}: left out")
    if not pc.any(rows["eligible"]).as_py():
        why = "; ".join(notes) or f"`farm summary {run_id}` says why"
        raise InputError(f"run {run_id} has no usable trial; {why}")
    if times is not None:
        rows, board_notes = board_times.with_board_times(rows, sheet, run_id)
        notes += board_notes
    return _Choice(opened, run_id, rows, top, across, notes, workers, local, progress).export(None)


@dataclass
class _Choice:
    """What a shortlist is chosen from, and how."""

    store: Store
    run_id: str
    rows: pa.Table
    top: int
    across: str | None
    notes: list[str]
    workers: int | None
    local: bool
    progress: "Callable[[Progress], None] | None"
    exports: dict[str, Export] = field(default_factory=dict)  # by format
    _chips: dict[str, Profile] = field(default_factory=dict)
    _jobs: dict[str, StoredJob] = field(default_factory=dict)  # by run

    def job(self, run_id: str) -> StoredJob:
        if run_id not in self._jobs:
            self._jobs[run_id] = StoredJob.of_run(self.store, run_id)
        return self._jobs[run_id]

    def chip(self, device: str) -> Profile:
        """Settings can be exported after a chip profile's file has gone, so that is only noted."""
        if device not in self._chips:
            try:
                self._chips[device] = self.job(self.run_id).profile(device)
            except InputError as error:
                self._chips[device] = load_profile(DEFAULT_DEVICE)
                self.notes.append(f"{DEFAULT_DEVICE} stands in for {device}: {error}")
        return self._chips[device]

    def _rows_for(self, form_name: str, form: Format) -> tuple[pa.Table, list[str], list[str]]:
        """The rows that a format chooses from, notes for its file, and notes only for the user."""
        rows, notes, local_notes = self.rows, list[str](), list[str]()
        if rows["op"].unique().to_pylist() == ["script"]:
            raise InputError(
                f"`farm run` made run {self.run_id}, so it has nothing for {form_name}; "
                "name the run of a job, such as latest~1"
            )
        if rows["timing"][0].as_py() != "board":
            from farm.analysis.ranking.toolchain_trials import Running, ToolchainTrials

            running = Running(self.workers, self.local, self.progress)
            trials = ToolchainTrials(self.store, self.run_id, self.job(self.run_id), form, running)
            rows, notes, local_notes = trials.rows(rows), trials.notes, trials.local_notes
            self._jobs |= trials.jobs
        rows, left_out = buildable(rows, form, self.chip)
        notes += left_out
        if not pc.any(rows["eligible"]).as_py():
            why = "; ".join([*local_notes, *notes])
            raise InputError(f"run {self.run_id} has nothing for {form_name}: {why}")
        return rows, notes, local_notes

    def export(self, form_name: str | None) -> Export:
        rows, of_form, local_notes, form, write = self.rows, list[str](), list[str](), None, None
        if form_name is not None:
            form = format_named(form_name)
            rows, of_form, local_notes = self._rows_for(form_name, form)
        across = self.across
        rows = _with_families(rows, across)
        chosen = select(_SHORTLIST, {"top": self.top}, rows=rows)
        lacking = (
            "usable trial" if across is None else "configuration that is usable on every shape"
        )
        if not len(chosen):
            why = "; ".join([*of_form, "list the same tiles for all of them"])
            raise InputError(f"run {self.run_id} has no {lacking}; {why}")
        lacking += f" for {form_name}" * bool(of_form or local_notes)
        if form:
            notes_and_sources = (of_form, local_notes, self.job, self.chip)
            shortlist = Shortlist(chosen.to_pylist(), self.run_id, *notes_and_sources)
            form.prepare(shortlist)
            write = partial(form.text, shortlist)
        left_out = select(
            "SELECT DISTINCT ON (family) * FROM rows ANTI JOIN chosen USING (family) "
            "ORDER BY family, shape",
            rows=rows,
            chosen=chosen,
        )
        notes = [*self.notes, *of_form, *local_notes]
        unserved = left_out.to_pylist()
        if form:  # a problem may be exported under the toolchain's target instead of its own
            served = set(map(bare_problem, chosen.to_pylist()))
            unserved = [row for row in unserved if bare_problem(row) not in served]
        notes += [f"{problem_title(row)}: no {lacking}" for row in unserved]
        alone = "FROM chosen QUALIFY count(DISTINCT problem_id) OVER (PARTITION BY family) = 1"
        if across is not None and (ops := select(alone, chosen=chosen)["op"].unique().to_pylist()):
            notes.append(
                f"some problems of {', '.join(sorted(ops))} have no other {across} to span"
            )
        unchecked = len(chosen.filter(pc.field("status") == "unchecked"))
        if unchecked and not (form and form.checks_values):
            notes.append(f"the values of {counted(unchecked, 'exported trial')} are unchecked")
        return Export(
            run_id=self.run_id,
            trials=chosen.select(_SHOWN),
            notes=tuple(notes),
            _rows=chosen,
            _choice=self,
            _write=write,
        )


def _with_families(rows: pa.Table, across: str | None) -> pa.Table:
    if across is None:
        return rows.append_column("family", rows["problem_id"])
    free = [name.strip().removeprefix("shape_") for name in across.lower().split(",")]
    known = {"shape": None}

    def place(row: Row) -> object:
        shape = row["shape"]
        axes = OPS[row["op"]].shape_axes(len(shape)) if row["op"] in OPS else [""] * len(shape)
        names = [axis.removeprefix("shape_") for axis in axes]
        known.update(dict.fromkeys(filter(None, names)))
        sizes = zip(names, shape, strict=True)
        return row["device"], [None if {name, "shape"} & {*free} else n for name, n in sizes]

    rows = with_family(rows, place)
    for name in free:
        if name not in known:
            raise InputError(unknown_word("axis of this run's shapes", name, known))
    return rows
