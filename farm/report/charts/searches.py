"""A guided search as the spread of its trials, and its leaders. Its tiles would fill no map."""

from collections.abc import Sequence
from contextlib import suppress
from math import log10
from pathlib import Path
from typing import Any

from farm.base.errors import InputError
from farm.base.text import counted
from farm.base.yaml_file import parse_yaml
from farm.jobs.job import inheriting
from farm.jobs.model import JobModel
from farm.jobs.values import items
from farm.report.charts.page import Figure, Page, label
from farm.report.charts.trials import place_name, problem_name, rows_by_id, trial_lines
from farm.runs.naming import Row, configuration, short_id
from farm.store.queries import Summary
from farm.store.standings import ORDER, fastest
from farm.store.store import Ask

MAX_SEARCHES = 12
MAX_DOTS = 120  # of one search; of more trials, every nth is drawn
LEADERS = 3
_LEADER_COLOUR, _TIE_COLOUR, _OTHER_COLOUR = "#d55e00", "#0072b2", "#9aa5b1"
_TICKS = (1, 1.05, 1.1, 1.2, 1.5, 2, 3, 5, 10, 20, 50, 100, 300, 1000)

_DEFINE_SEARCHED = """
CREATE TABLE searched AS SELECT DISTINCT problem_id FROM step_plans
WHERE sweep_index IN (SELECT unnest($sweeps::BIGINT[]))
"""
# Trials with one Program are one dot. In a step, the problems that cost it most come first.
_SEARCHES = f"""
SELECT list(trial_id ORDER BY {ORDER}) AS ids, count(*) OVER () AS searches
FROM {fastest("(FROM drawn SEMI JOIN searched USING (problem_id))", per="problem_id, program")}
JOIN (SELECT problem_id, sum(count) AS launches FROM step_plans GROUP BY ALL) USING (problem_id)
GROUP BY problem_id HAVING count(*) > 1
ORDER BY min(runtime_us) * any_value(coalesce(launches, 1)) DESC, problem_id LIMIT {MAX_SEARCHES}
"""


def define_searched(ask: Ask, found: Summary) -> None:
    """The table `searched` has the problems of the run's guided sweeps."""
    sweeps = []
    if "guided" in (found.job_text or "").lower():  # a long job takes seconds to read
        with suppress(InputError):  # another release may have written it
            file = parse_yaml(Path(found.job_path or "job"), found.job_text or "")
            job = file.validate(JobModel)
            listed = enumerate(items(file, ("sweeps",), job.sweeps))
            sweeps = [at for at, (_, sweep) in listed if inheriting(sweep, job).search == "guided"]
    ask(_DEFINE_SEARCHED, {"sweeps": sweeps})


def add_searches(page: Page, ask: Ask) -> None:
    if not (searches := ask(_SEARCHES).to_pylist()):
        return
    page.section("Searches")
    page.text(
        "Each dot is a usable trial of a guided search, at its time over the fastest one's. The "
        "orange ones are listed. Blue ones tie with the fastest, within the model's error or the "
        "noise, so on a board any of them may win."
    )
    if searches[0]["searches"] > len(searches):
        page.text(f"These are the {len(searches)} costliest of {searches[0]['searches']:,}.")
    drawn = [_thinned(each["ids"]) for each in searches]
    trials = rows_by_id(ask, [trial for ids in drawn for trial in ids])
    for each, ids in zip(searches, drawn, strict=True):
        rows = [trials[trial] for trial in ids]
        best_us = rows[0]["runtime_us"]
        count = counted(len(each["ids"]), "distinct trial")
        with page.card():
            page.figure(f"{problem_name(rows[0])}, {place_name(rows[0])}: {count}", _spread(rows))
            leaders = (
                [
                    *(short_id(row["trial_id"]), f"{row['runtime_us']:,.2f}"),
                    *(f"{row['runtime_us'] / best_us:.2f}×", configuration(row)),
                ]
                for row in rows[:LEADERS]
            )
            page.table(["trial", "time us", "", "configuration"], leaders, right={1, 2})


def _thinned(ids: Sequence[str]) -> list[str]:
    step = -(-len(ids) // MAX_DOTS)
    return list(dict.fromkeys([*ids[:LEADERS], *ids[LEADERS::step], ids[-1]]))


def _spread(rows: Sequence[Row]) -> Figure:
    """The rows come from the fastest. Their heights only keep the dots apart."""
    best = rows[0]
    ratios = [row["runtime_us"] / best["runtime_us"] for row in rows]
    tie = 1 + max(best["time_error"] or 0, best["noise"] or 0)
    colours = [_TIE_COLOUR if ratio <= tie else _OTHER_COLOUR for ratio in ratios]
    colours[:LEADERS] = [_LEADER_COLOUR] * min(LEADERS, len(rows))
    width = log10(max(ratios[-1], 1.25))
    ticks = [1.0]
    for tick in _TICKS:
        if log10(tick / ticks[-1]) > width / 10:
            ticks.append(tick)
    dots: dict[str, Any] = {
        "x": ratios,
        "y": [(0.5 + at * 0.382) % 1 for at in range(len(rows))],
        "hovertext": [label(*trial_lines(row)) for row in rows],
    }
    marker = {"size": 8, "color": colours[::-1], "line": {"color": "white", "width": 1}}
    # The leaders are drawn last, and so lie on top.
    trace = {name: values[::-1] for name, values in dots.items()}
    layout = {
        "height": 110,
        "margin": {"l": 10, "r": 10, "t": 4, "b": 24},
        "xaxis": {
            "type": "log",
            "range": [-0.03 * width, 1.03 * width],
            "tickvals": ticks,
            "ticktext": [f"{tick:g}×" for tick in ticks],
            "gridcolor": "#e9edf1",
            "fixedrange": True,
        },
        "yaxis": {"visible": False, "range": [-0.1, 1.1], "fixedrange": True},
    }
    style = {"mode": "markers", "marker": marker, "hoverinfo": "text"}
    return {"data": [trace | style], "layout": layout, "config": {"displayModeBar": False}}
