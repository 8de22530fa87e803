"""A run's best distinct configurations, for each problem or across shapes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from farm.analysis.ranking.across import with_lacking_trials
from farm.analysis.ranking.compiling import Compiling, only_built, refusal_notes, without_refused
from farm.analysis.ranking.families import with_families
from farm.analysis.ranking.ranked_run import RankedRun
from farm.analysis.ranking.running import Running
from farm.base.display import displayed
from farm.base.errors import InputError
from farm.base.text import counted
from farm.board.exports import format_named
from farm.runs.naming import bare_problem, problem_title
from farm.runs.stored_rows import VARIED, select
from farm.store.standings import ranked, winners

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
)
SELECT usable.*, rank, worst_slowdown, varied
FROM usable JOIN ranked USING (family, kernel, tile, loop_order, params)
LEFT JOIN {VARIED} USING (op, kernel)
ORDER BY op, device, min(shape) OVER (PARTITION BY family), dtype, family, rank, shape
"""


@displayed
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
        return self._choice.export(name)

    def job(self) -> str:
        """A job file that runs these trials again, and checks their values."""
        from farm.analysis.ranking.job_text import job_text  # it loads the job reader

        return job_text(self._rows.to_pylist(), self._choice.run.store, self.run_id)

    def text(self, name: str) -> str:
        """What `farm export --format NAME` prints, for the format of any toolchain."""
        write = self.for_format(name)._write
        assert write
        return write()

    def pypto(self) -> str:
        """Python to paste into a PyPTO kernel."""
        return self.text("pypto")

    def triton(self) -> str:
        """Lists of `triton.Config`s to paste into `@triton.autotune`."""
        return self.text("triton")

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
    compile: bool = True,
    progress: "Callable[[Progress], None] | None" = None,
) -> Export:
    """The `top` (10) fastest distinct configurations of each of a run's problems.

    With `across`, such as "m", "m,n" or "shape": the `top` (1) with the best worst case over the
    problems that differ only in those sizes. With `times`, a CSV from a board, they are ranked by
    its times, and `latest` means the run that those are of.

    `workers`, `local` and `progress` are as in `submit`, for the trials that the run lacks. With
    `compile`, a format holds only trials that its compiler builds, if that is installed.
    """
    run_found = RankedRun.open(
        run, store, device, Running(workers, local, progress, compile), times
    )
    return shortlist(run_found, top, across, None)


def shortlist(run: RankedRun, top: int | None, across: str | None, form_name: str | None) -> Export:
    """As `export`, or as its `for_format` without first choosing by the run's own times."""
    if top is None:
        top = DEFAULT_TOP if across is None else 1
    check_top(top)
    return _Choice(run, top, across).export(form_name)


def check_top(top: int) -> None:
    if not 1 <= top < 2**62:
        raise InputError(f"top is a number of configurations, 1 or more; got {top}")


def best_of(rows: pa.Table, top: int) -> pa.Table:
    """The rows of each family's `top` configurations, in order, each with its `rank`."""
    return select(_SHORTLIST, {"top": top}, rows=rows)


@dataclass
class _Choice:
    """What a shortlist is chosen from, and how."""

    run: RankedRun
    top: int
    across: str | None
    _exports: dict[str | None, Export] = field(default_factory=dict)  # by format

    def export(self, form_name: str | None) -> Export:
        if form_name not in self._exports:
            with Compiling(self.run) as compiling:
                self._exports[form_name] = self._chosen(form_name, compiling)
        return self._exports[form_name]

    def _completed(self, rows: pa.Table, notes: list[str]) -> pa.Table:
        return with_lacking_trials(self.run, rows, self.top, notes) if self.across else rows

    def _buildable(self, rows: pa.Table, compiling: Compiling, notes: list[str]) -> pa.Table:
        """Compile the best, and then those that move up, until each family's best have built."""
        while True:
            # Where trials were refused, as many again are tried at once, which saves rounds.
            ahead = best_of(rows, self.top + max(compiling.refusals.values(), default=0))
            wanted = [
                row
                for row in ahead.to_pylist()
                if row["rank"] <= self.top + compiling.refusals[row["family"]]
            ]
            if not (refused := compiling.refused_among(wanted)):
                return rows
            rows = self._completed(without_refused(rows, refused, ["trial_id"]), notes)
            firsts = {each.row["family"]: each.row for each in refused}
            hopeless = list(filter(compiling.has_given_up, firsts))
            rows = only_built(rows, hopeless, compiling)
            notes += [
                f"{problem_title(firsts[family])}: after "
                f"{counted(compiling.refusals[family], 'refusal')}, no more trials were compiled"
                for family in hopeless
            ]

    def _chosen(self, form_name: str | None, compiling: Compiling) -> Export:
        run, across, write = self.run, self.across, None
        form = format_named(form_name) if form_name else None
        rows, of_form, local_notes = run.rows_for(form_name, form, compiling)
        lacking = (
            "usable trial" if across is None else "configuration that is usable on every shape"
        )
        unserved_as = lacking + f" for {form_name}" * bool(of_form or local_notes)
        if across is None:
            rows = rows.append_column("family", rows["problem_id"])
        else:
            rows = with_families(run, rows, across.split(","))
        rows = self._completed(rows, local_notes)
        if run.compiles_for(form):
            rows = self._buildable(rows, compiling, local_notes)
        chosen, refusals = best_of(rows, self.top), refusal_notes(rows)
        if not len(chosen):
            why = [*of_form, *local_notes, *(refusals or ["list the same tiles for all of them"])]
            raise InputError(f"run {run.run_id} has no {lacking}; {'; '.join(why)}")
        of_form += refusals + run.compiled_notes(form, compiling, chosen["trial_id"].to_pylist())
        local_notes += compiling.local_notes
        if form:
            write = run.writer(form, chosen.to_pylist(), of_form, local_notes)
        left_out = select(
            "SELECT DISTINCT ON (family) * FROM rows ANTI JOIN chosen USING (family) "
            "ORDER BY family, shape",
            rows=rows,
            chosen=chosen,
        )
        notes = [*run.notes, *of_form, *local_notes]
        unserved = left_out.to_pylist()
        if form:  # a problem may be exported under the toolchain's target instead of its own
            served = set(map(bare_problem, chosen.to_pylist()))
            unserved = [row for row in unserved if bare_problem(row) not in served]
        notes += [f"{problem_title(row)}: no {unserved_as}" for row in unserved]
        alone = "FROM chosen QUALIFY count(DISTINCT problem_id) OVER (PARTITION BY family) = 1"
        if across is not None and (ops := select(alone, chosen=chosen)["op"].unique().to_pylist()):
            notes.append(
                f"some problems of {', '.join(sorted(ops))} have no other {across} to span"
            )
        unchecked = len(chosen.filter(pc.field("status") == "unchecked"))
        if unchecked and not (form and form.checks_values):
            notes.append(f"the values of {counted(unchecked, 'exported trial')} are unchecked")
        return Export(
            run_id=run.run_id,
            trials=chosen.select(_SHOWN),
            notes=tuple(notes),
            _rows=chosen,
            _choice=self,
            _write=write,
        )
