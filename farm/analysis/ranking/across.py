"""`export --across`: the trials that show which configurations have the best worst case."""

from __future__ import annotations

from functools import partial
from math import inf
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from farm.analysis.ranking.ranked_run import RankedRun
from farm.base.errors import InputError
from farm.runs.stored_rows import select

if TYPE_CHECKING:
    from farm.analysis.ranking.filling import Rounds
    from farm.analysis.ranking.timetable import Timetable

_SHARE = 0.9  # of the budget, for challengers; the rest is for the leaders' checks

# The families in which a configuration is usable wherever it was tried, and lacks some problem.
_LACKING = """
SELECT DISTINCT family FROM rows
JOIN (SELECT family, count(DISTINCT problem_id) AS problems FROM rows GROUP BY ALL) USING (family)
WHERE timing <> 'board' AND op <> 'script'
GROUP BY family, kernel, tile, loop_order, params, problems
HAVING bool_and(eligible) AND count(*) < problems
"""


def with_lacking_trials(run: RankedRun, rows: pa.Table, top: int, notes: list[str]) -> pa.Table:
    """`rows`, with further trials of the configurations that may be among each family's `top`."""
    if not (families := select(_LACKING, rows=rows)["family"].to_pylist()):
        return rows
    from farm.analysis.ranking.filling import filled  # it loads all that runs a job

    is_lacking = pc.field("family").isin(families)
    try:
        _, completed = filled(run, rows.filter(is_lacking), partial(_rounds, top), notes)
    except InputError as error:
        notes.append(f"only configurations that were tried on every shape are ranked, as {error}")
        return rows
    return pa.concat_tables([rows.filter(~is_lacking), completed])


def _rounds(top: int, family: str, table: Timetable) -> Rounds[None]:
    everywhere = range(len(table.shapes))
    while True:
        leaders = _leaders(table, top)
        if len(leaders) < top:
            wants = table.completions(everywhere, top - len(leaders))
        else:
            wants = table.challenges(everywhere, table.slowdowns[leaders[-1]].max(), _SHARE)
        if not wants and table.checks_values:
            wants = table.unchecked(leaders, table.shapes)
        if not wants:
            return
        yield wants


def _leaders(table: Timetable, top: int) -> list[int]:
    """The best of those that are usable on every shape. Those with the same Programs count once."""
    worst, by_programs = table.slowdowns.max(1), dict[tuple[str | None, ...], int]()
    for number in np.argsort(worst, kind="stable").tolist():
        if len(by_programs) == top or not worst[number] < inf:
            break
        cells = (table.cells[number][shape] for shape in table.shapes)
        by_programs.setdefault(tuple(cell.program or cell.fingerprint for cell in cells), number)
    return list(by_programs.values())
