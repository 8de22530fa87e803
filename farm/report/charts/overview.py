"""What a report opens with: what was run, what won, and where the time goes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import inf

import pyarrow.compute as pc

from farm.base.text import counted, first_few
from farm.report import step
from farm.report.charts.page import Bar, Page
from farm.report.charts.trials import PIPES, problem_name, rows_by_id, winning_configuration
from farm.runs.naming import Row
from farm.store.queries import Summary
from farm.store.step import Step
from farm.store.store import Ask

MAX_BARS = 12
_MOST_NAMES = 6
_MOST_PROBLEMS_WITH_PIPES = 2

_MEMORY, _ARITHMETIC, _OVERHEAD = "moving data", "arithmetic", "launching and issuing work"
_LINKS = "the links between cards"
_LIMITS = (_MEMORY, _ARITHMETIC, _OVERHEAD, _LINKS)
_LIMIT_OF = {
    **dict.fromkeys(("hbm", "l2", "mte1", "mte2", "mte3", "fixpipe"), _MEMORY),
    **dict.fromkeys(("mac", "vec", "cpu"), _ARITHMETIC),
    **dict.fromkeys(("launch", "dispatch", "scalar"), _OVERHEAD),
    **dict.fromkeys(("latency", "links", "network"), _LINKS),
}


def what_was_run(found: Summary) -> str:
    problems = found.problems
    ops = [op for op, _ in Counter(problems["op"].to_pylist()).most_common()]
    places = problems.group_by(["device", "timing"], use_threads=False).aggregate([]).to_pylist()
    devices = [f"{row['device']} ({row['timing']} time)" for row in places]
    if not ops:
        return "It has no results."
    text = f"{counted(len(problems), 'problem')} of {first_few(ops, _MOST_NAMES)}"
    text += f", on {first_few(devices, _MOST_NAMES)}."
    if unsolved := problems["trial_id"].null_count:
        text += f" With no winner: {counted(unsolved, 'problem')}."
    return text


def add_steps(page: Page, ask: Ask, steps: Sequence[Step]) -> None:
    """The totals, and then the rows that cost the most on any device."""
    if len(steps) > 1:
        totals = [
            Bar(each.device, each.total_us or 0, _total(each), kind=each.device)
            for each in sorted(steps, key=lambda each: each.total_us or inf)
        ]
        page.bars(step.TOTAL_NAME, totals, kinds=[each.device for each in steps])
    else:
        page.lead(step.total_text(steps[0]))
    by_name: dict[str, dict[str, Row]] = {}
    for each in steps:
        rows = each.rows.to_pylist()
        for name, row in zip(_distinct(step.labels(rows)), rows, strict=True):
            if row["total_us"]:
                by_name.setdefault(name, {})[each.device] = row
    names = sorted(by_name, key=lambda name: -max(r["total_us"] for r in by_name[name].values()))
    shown, rest = names[: max(4, MAX_BARS // len(steps))], names[max(4, MAX_BARS // len(steps)) :]
    if len(steps) > 1:
        bars = [
            _share_bar(name * (not at), row, kind=device)
            for name in shown
            for at, (device, row) in enumerate(by_name[name].items())
        ]
    else:
        rows = [by_name[name][steps[0].device] for name in shown]
        trials = rows_by_id(ask, [row["trial_id"] for row in rows])
        bars = [
            _share_bar(name, row, _limit(row), _launches(row, trials.get(row["trial_id"])))
            for name, row in zip(shown, rows, strict=True)
        ]
    for at, each in enumerate(steps if rest else ()):
        others = [by_name[name][each.device] for name in rest if each.device in by_name[name]]
        summed = {key: sum(row[key] for row in others) for key in ("total_us", "share")}
        kind = each.device if len(steps) > 1 else ""
        bars.append(_share_bar(counted(len(rest), "other row") * (not at), summed, kind))
    if len(steps) > 1:
        page.bars("Where the time goes", bars, [each.device for each in steps], legend="Device:")
    else:
        page.bars("Where the time goes", bars, _LIMITS, legend="Bound by:")


def add_costliest(page: Page, ask: Ask, found: Summary) -> None:
    """The winners of a run that is no step, the longest first."""
    won = found.problems.filter(pc.field("runtime_us") > 0)
    rows = won.sort_by([("runtime_us", "descending")]).slice(0, MAX_BARS).to_pylist()
    has_devices = len(found.problems["device"].unique()) > 1
    bars = [
        Bar(
            problem_name(row) + f" on {row['device']}" * has_devices,
            row["runtime_us"],
            f"{row['runtime_us']:,.2f} us {row['timing']}",
            _limit(row),
            winning_configuration(row),
        )
        for row in rows
    ]
    if len(bars) == 1:
        page.lead(f"{bars[0].name}: {bars[0].figure}, with {bars[0].note}")
    else:
        which = f", for the {len(rows)} longest of {len(won):,} problems" * (len(won) > len(rows))
        page.bars(f"What won, and the time that it takes{which}", bars, _LIMITS, "Bound by:")
    if len(won) <= _MOST_PROBLEMS_WITH_PIPES:
        for row in rows_by_id(ask, [row["trial_id"] for row in rows]).values():
            _add_pipes(page, row)


def _add_pipes(page: Page, row: Row) -> None:
    busy = {pipe.removesuffix("_ratio"): row[pipe] for pipe in PIPES if row[pipe]}
    bars = [
        Bar(pipe, busy[pipe], f"{busy[pipe]:.0%}", _limit({"bound": pipe}))
        for pipe in sorted(busy, key=lambda pipe: -busy[pipe])
    ]
    caption = f"Where the time of {problem_name(row)} goes: how busy each pipe is"
    page.bars(caption + f" (bound by {row['bound']})", bars, _LIMITS, "Its work:", longest=1)


def _limit(row: Row) -> str:
    return _LIMIT_OF.get((row["bound"] or "").rpartition("_")[2], "")


def _total(each: Step) -> str:
    time = "no time" if each.total_us is None else f"{each.total_us:,.2f} us {each.timing}"
    return time + ", incomplete" * (not each.complete)


def _share_bar(name: str, row: Row, kind: str, note: str = "") -> Bar:
    return Bar(name, row["total_us"], f"{row['total_us']:,.1f} us, {row['share']:.0%}", kind, note)


def _launches(row: Row, trial: Row | None) -> str:
    """Communication has no trial that a chart draws, and no configuration."""
    times = f"{row['count']:,} × {row['runtime_us']:,.2f} us"
    return f"{times}, {winning_configuration(trial)}" if trial else times


def _distinct(names: Sequence[str]) -> Iterator[str]:
    """Two sweeps may have one name and one problem."""
    seen = Counter[str]()
    for name in names:
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} ({seen[name]})"
