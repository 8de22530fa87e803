"""The report's dispatch tables: those that `farm dispatch` has made, or else sketches of them."""

from collections.abc import Sequence
from itertools import groupby, islice
from operator import itemgetter

from farm.analysis.ranking.dispatch.sketch import Family, families_among, sketch
from farm.analysis.ranking.dispatch.table import USUAL_WITHIN, family_title
from farm.report.charts.page import Page
from farm.report.charts.trials import rows_by_id
from farm.report.text.shortlist import RANGE_HEADER, range_figures, ranges_remark
from farm.runs.naming import Row, configuration, short_id
from farm.store.queries import Summary
from farm.store.standings import ORDER
from farm.store.store import Ask

MAX_SKETCHES = 8
MAX_SKETCHED_SIZES = 200
_MOST_PROBLEMS = 2000

# Only a trial within the limit can be chosen, and only those are fetched whole.
_NEAR_THE_BEST = f"""
WITH near AS (
    FROM drawn WHERE problem_id IN (
        SELECT problem_id FROM drawn WHERE trial_id IN (SELECT unnest($winners::VARCHAR[])))
    QUALIFY runtime_us <= $limit * min(runtime_us) OVER (PARTITION BY problem_id))
SELECT trial_id, runtime_us, shape[$axis + 1] AS size,
       concat_ws(' ', kernel, tile, loop_order, params) AS configuration
FROM near JOIN (SELECT recorded_ns, shape, params FROM stored.results) USING (recorded_ns)
ORDER BY size, {ORDER}
"""


def add_dispatch(page: Page, ask: Ask, found: Summary, stored: Sequence[Row]) -> None:
    if stored:
        page.section("Dispatch")
        for _, ranges in groupby(stored, itemgetter("command")):
            _add_stored(page, list(ranges))
    elif not found.steps and len(found.problems) <= _MOST_PROBLEMS:
        solved = [row for row in found.problems.to_pylist() if row["trial_id"]]
        has_choice = [row for row in solved if row["trials"] > 1 and row["runtime_us"]]
        small = (f for f in families_among(has_choice) if len(f.problems) <= MAX_SKETCHED_SIZES)
        _add_sketches(page, ask, list(islice(small, MAX_SKETCHES)), found.run.run_id)


def _add_stored(page: Page, ranges: Sequence[Row]) -> None:
    first = ranges[0]
    page.text(f"As `{first['command']}` last gave it.")
    for title, family in groupby(ranges, itemgetter("title")):
        rows = (
            [*range_figures(row), "\n".join([row["configuration"], *row["warnings"]])]
            for row in family
        )
        page.table([*RANGE_HEADER, "configuration"], rows, range(4), caption=title)
    page.text(ranges_remark(first["within"]), *(f"Note: {note}." for note in first["notes"]))


def _add_sketches(page: Page, ask: Ask, families: Sequence[Family], run_id: str) -> None:
    if not families:
        return
    page.section("Dispatch")
    page.text(
        f"The fewest ranges with one configuration each, within {USUAL_WITHIN:g}% of each size's "
        "best, by this run's own times alone. So they end at searched sizes. "
        f"`farm dispatch {run_id} --over {families[0].over}` runs the trials that close the gaps "
        "and check the values, and a report then shows its table."
    )
    for over, axis, problems in families:
        asked = {"winners": [row["trial_id"] for row in problems], "axis": axis}
        near = ask(_NEAR_THE_BEST, asked | {"limit": 1 + USUAL_WITHIN / 100}).to_pylist()
        ranges = sketch(near, USUAL_WITHIN)
        trials = rows_by_id(ask, [each.trial_id for each in ranges])
        rows = (
            [
                *(str(low), str(high), f"{slowdown:.2f}x"),
                *(configuration(trials[trial]), short_id(trial)),
            ]
            for low, high, slowdown, trial in ranges
        )
        shape = [None if at == axis else size for at, size in enumerate(problems[0]["shape"])]
        title = family_title({**problems[0], "shape": shape, "over": over})
        caption = f"{title} ({problems[0]['timing']} time)"
        page.table([*RANGE_HEADER[:3], "configuration", "trial"], rows, range(3), caption=caption)
