"""`farm.compile`: the verdicts of the vendor's compilers on each problem's best trials."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import inf
from pathlib import Path

import pyarrow as pa

from farm.analysis.ranking.compiling import MOST_REFUSALS, Compiling
from farm.analysis.ranking.ranked_run import RankedRun
from farm.analysis.ranking.running import Running
from farm.analysis.ranking.shortlist import DEFAULT_TOP, best_of, check_top
from farm.base.display import displayed
from farm.base.errors import FarmError, InputError
from farm.base.text import counted
from farm.board.compilers import TOOLCHAINS
from farm.board.compilers.asking import LIMIT_S
from farm.board.exports import format_named
from farm.runs.naming import Row
from farm.runs.progress import Progress
from farm.runs.stored_rows import select

_TEXT = pa.string()
_COLUMNS = pa.schema(
    {
        **{"trial_id": _TEXT, "compiled": pa.bool_(), "compiler": _TEXT, "reason": _TEXT},
        **{"device": _TEXT, "op": _TEXT, "shape": pa.list_(pa.int64()), "dtype": _TEXT},
        "rank": pa.int64(),
        **dict.fromkeys(["kernel", "tile", "loop_order", "params"], _TEXT),
        **{"runtime_us": pa.float64(), "timing": _TEXT},
    }
)
# A shortlist has one trial for each Program. Its twins would take a refused one's place, and those
# of another kernel share its rank although their text differs.
_TWINS = f"""
SELECT rows.*, rank, slowdown, worst_slowdown, varied
FROM rows JOIN chosen USING (problem_id, program)
WHERE rows.eligible AND rows.trial_id <> chosen.trial_id
  AND (rows.kernel <> chosen.kernel OR list_contains($refused::TEXT[], chosen.trial_id))
QUALIFY row_number() OVER (PARTITION BY chosen.trial_id, rows.kernel ORDER BY rows.trial_id)
        <= if(rows.kernel = chosen.kernel, {MOST_REFUSALS}, 1)
"""


@displayed
@dataclass(frozen=True, kw_only=True)
class Compilation:
    run_id: str
    trials: pa.Table  # each trial that has a verdict
    notes: tuple[str, ...]
    ok: bool  # every problem has a trial that builds
    _rows: Sequence[Row] = field(repr=False)  # the trials, with all that a stored row has


def compile(
    run: str = "latest",
    *,
    top: int = DEFAULT_TOP,
    limit_s: float = LIMIT_S,
    store: str | Path | None = None,
    device: str | None = None,
    workers: int | None = None,
    local: bool = False,
    progress: Callable[[Progress], None] | None = None,
) -> Compilation:
    """Give the `top` trials of each problem to the vendor's compilers, and store their verdicts.

    They are the trials that a board's script would hold if none were refused. Each compile may take
    `limit_s`. `workers`, `local` and `progress` are as in `export`.
    """
    check_top(top)
    if not 0 < limit_s < inf:
        raise InputError(f"the time limit is a number of seconds above 0; got {limit_s}")
    opened = RankedRun.open(run, store, device, Running(workers, local, progress))
    with Compiling(opened, limit_s) as compiling:
        if not any(map(compiling.compiler, TOOLCHAINS)):
            commands = " or ".join(f"`farm compilers install {name}`" for name in TOOLCHAINS)
            raise InputError(f"nothing was compiled, as no compiler is installed; run {commands}")
        form = format_named("script")
        rows, notes, local_notes = opened.rows_for("a compiler", form, compiling, repeats=True)
        rows = rows.append_column("family", rows["problem_id"])
        chosen = best_of(rows, top)
        asked = chosen.to_pylist()
        refused = [each.row["trial_id"] for each in compiling.refused_among(asked)]
        twins = select(_TWINS, {"refused": refused}, rows=rows, chosen=chosen).to_pylist()
        compiling.refused_among(twins)
    places = {row["family"]: place for place, row in enumerate(asked)}
    asked = sorted(asked + twins, key=lambda row: (places[row["family"]], row["rank"]))
    verdicts = [compiling.verdicts[row["trial_id"]] for row in asked]
    of_trials = compiling.notes([row["trial_id"] for row in asked])
    judged = [
        {**each.row, "compiled": each.compiled, "compiler": each.compiler, "reason": each.reason}
        for each in verdicts
        if each.compiled is not None
    ]
    if not judged:
        raise FarmError("; ".join(of_trials))
    if refusals := sum(not row["compiled"] for row in judged):
        of_trials.append(
            f"{counted(refusals, 'trial')} refused, and left out from now on. An export compiles "
            "the next best in their place"
        )
    built = {row["family"] for row in judged if row["compiled"]}
    return Compilation(
        run_id=opened.run_id,
        trials=pa.Table.from_pylist(judged, _COLUMNS),
        notes=(*opened.notes, *notes, *local_notes, *of_trials, *compiling.local_notes),
        ok=built == {row["family"] for row in asked},
        _rows=judged,
    )
