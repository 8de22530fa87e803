"""What a report opens with: what was run, what won, and where the time goes."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from math import inf

import pyarrow.compute as pc

from farm.base.text import counted, first_few
from farm.report import step
from farm.report.charts.page import Bar, Page
from farm.report.charts.trials import PIPES, problem_name, rows_by_id, winning_configuration
from farm.report.text.setbacks import has_devices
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
    if not ops:
        return "It has no results."
    by_timing: dict[str, dict[str, None]] = {}
    for row in problems.select(["device", "timing"]).to_pylist():
        by_timing.setdefault(row["timing"], {})[row["device"]] = None
    places = (f"{timing} on {', '.join(sorted(names))}" for timing, names in by_timing.items())
    text = f"{counted(len(problems), 'problem')} of {first_few(ops, _MOST_NAMES)}"
    text += f", {', and '.join(places)}."
    if unsolved := problems["trial_id"].null_count:
        text += f" With no winner: {counted(unsolved, 'problem')}."
    return text


def add_steps(page: Page, ask: Ask, steps: Sequence[Step]) -> None:
    """The totals, and then the rows that cost the most on any device."""
    devices = [each.device for each in steps]
    if len(steps) == 1:
        page.lead(step.total_text(steps[0]))
    else:
        by_total = sorted(steps, key=lambda each: each.total_us or inf)
        totals = [Bar(s.device, s.total_us or 0, _total(s), s.device) for s in by_total]
        page.bars(step.TOTAL_NAME, totals, devices)
    for lacking in step.lacking_texts(steps):
        page.alert(lacking)
    page.text(*map(step.saving_text, steps))
    costliest = _costliest_rows(steps, most=max(MAX_BARS // 2, MAX_BARS // len(steps)))
    if len(steps) > 1:
        bars = [
            _share_bar(name * (not at), row, device)
            for name, by_device in costliest.items()
            for at, (device, row) in enumerate(by_device.items())
        ]
        page.bars("Where the time goes", bars, devices, "Device:")
        return
    rows = {name: by_device[devices[0]] for name, by_device in costliest.items()}
    trials = rows_by_id(ask, [row["trial_id"] for row in rows.values() if "trial_id" in row])
    bars = [_share_bar(name, r, _limit(r), _launches(r, trials)) for name, r in rows.items()]
    page.bars("Where the time goes", bars, _LIMITS, "Bound by:")


def _costliest_rows(steps: Sequence[Step], most: int) -> dict[str, dict[str, Row]]:
    """By name and then by device. A last entry has the sums of the others."""
    by_name: dict[str, dict[str, Row]] = {}
    for each in steps:
        rows = each.rows.to_pylist()
        for name, row in zip(_distinct(step.labels(rows)), rows, strict=True):
            if row["total_us"]:
                by_name.setdefault(name, {})[each.device] = row
    names = sorted(by_name, key=lambda name: -max(r["total_us"] for r in by_name[name].values()))
    if len(names) <= most + 1:
        return {name: by_name[name] for name in names}
    others: dict[str, Row] = {}
    for device in (each.device for each in steps):
        rest = [by_name[name][device] for name in names[most:] if device in by_name[name]]
        others[device] = {key: sum(row[key] for row in rest) for key in ("total_us", "share")}
    lumped = counted(len(names) - most, "other row")
    return {name: by_name[name] for name in names[:most]} | {lumped: others}


def add_costliest(page: Page, ask: Ask, found: Summary) -> None:
    """The winners of a run that is no step, the longest first."""
    won = found.problems.filter(pc.field("runtime_us") > 0)
    rows = won.sort_by([("runtime_us", "descending")]).slice(0, MAX_BARS).to_pylist()
    names_devices = has_devices(found)
    bars = [
        Bar(
            problem_name(row) + f" on {row['device']}" * names_devices,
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
            name = problem_name(row) + f" on {row['device']}" * names_devices
            _add_launch(page, name, row)
            _add_pipes(page, name, row)


def _add_launch(page: Page, name: str, row: Row) -> None:
    if not (launch_us := row["launch_us"]):
        return
    whole_us = row["runtime_us"]
    parts = (
        ("launching", launch_us, _OVERHEAD),
        ("after the last core has started", whole_us - launch_us, ""),
    )
    bars = [Bar(part, us, f"{us:,.2f} us, {us / whole_us:.0%}", kind) for part, us, kind in parts]
    caption = f"Where the time of {name} goes (bound by {row['bound']})"
    page.bars(caption, bars, _LIMITS, longest=whole_us)


def _add_pipes(page: Page, name: str, row: Row) -> None:
    if row["bound"] == "launch":
        # The pipes' shares leave the launch out, so they would point at the wrong cause.
        page.text(f"{name} is bound by launching, which takes longer than any pipe's work.")
        return
    busy = {pipe.removesuffix("_ratio"): row[pipe] for pipe in PIPES if row[pipe]}
    bars = [
        Bar(pipe, busy[pipe], f"{busy[pipe]:.0%}", _limit({"bound": pipe}))
        for pipe in sorted(busy, key=lambda pipe: -busy[pipe])
    ]
    caption = f"How busy each pipe is in {name}, once its core has started"
    page.bars(caption, bars, _LIMITS, "Its work:", longest=1)


def _limit(row: Row) -> str:
    return _LIMIT_OF.get((row.get("bound") or "").rpartition("_")[2], "")


def _total(each: Step) -> str:
    time = "no time" if each.total_us is None else f"{each.total_us:,.2f} us {each.timing}"
    return time + ", incomplete" * (not each.complete)


def _share_bar(name: str, row: Row, kind: str, note: str = "") -> Bar:
    return Bar(name, row["total_us"], f"{row['total_us']:,.1f} us, {row['share']:.0%}", kind, note)


def _launches(row: Row, trials: Mapping[str, Row]) -> str:
    """Communication is not among the `trials`, as it has no configuration."""
    if "trial_id" not in row:
        return ""
    times, trial = f"{row['count']:,} × {row['runtime_us']:,.2f} us", trials.get(row["trial_id"])
    return f"{times}, {winning_configuration(trial)}" if trial else times


def _distinct(names: Sequence[str]) -> Iterator[str]:
    """Two sweeps may have one name and one problem."""
    seen = Counter[str]()
    for name in names:
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} ({seen[name]})"
