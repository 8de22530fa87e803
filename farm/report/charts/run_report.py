"""`farm.write_report`: a run as one page."""

import os
from collections.abc import Sequence
from math import inf
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from farm.base.output import write
from farm.base.text import counted
from farm.device_sim import Profile, load_profile
from farm.kernels.trust import board_times_text
from farm.report import step
from farm.report.charts import overview
from farm.report.charts.dispatch import add_dispatch
from farm.report.charts.heat_maps import add_order_maps, add_pipe_maps, add_tile_maps
from farm.report.charts.leaderboard import add_leaderboards, add_leaders
from farm.report.charts.page import Page, output_path
from farm.report.charts.roofline_figure import add_roofline
from farm.report.charts.run_charts import run_charts
from farm.report.charts.searches import add_searches, define_searched
from farm.report.charts.trials import DEFINE_DRAWN, problem_name, winning_configuration
from farm.report.text.layout import cell
from farm.report.text.setbacks import has_devices, remarks
from farm.report.text.summary import headlines
from farm.runs.naming import Row, configuration
from farm.store.queries import Summary, read_summary
from farm.store.step import Step
from farm.store.store import Ask, Store

MAX_FAILURES = 200
MAX_WINNERS = 1000


def write_report(
    run: str = "latest",
    *,
    output: str | Path,
    device: str | Path | None = None,
    store: str | Path | None = None,
) -> Path:
    """Write a run as an offline HTML page, and return its path.

    `device` is a chip profile of the run whose file has moved.
    """
    path, opened = output_path(output, ".html"), Store(store)
    profile = load_profile(os.path.expanduser(device)) if device else None
    run_id = opened.resolve_run(run)
    ranges = opened.dispatches(run_id)
    write(path, opened.standings(run_id, lambda ask: _page(ask, profile, ranges)).html())
    return path


def _page(ask: Ask, profile: Profile | None, dispatch_ranges: Sequence[Row]) -> Page:
    found = read_summary(ask, ties_shown=(1, 0))
    ask(DEFINE_DRAWN)
    define_searched(ask, found)
    # The leaderboard has the candidates' own failures.
    failures = found.failures.filter(pc.invert(found.failures["is_candidate"].fill_null(False)))
    page = _opening(ask, found, failures)
    for model_step in found.steps:
        _add_step(page, model_step)
    page.text(*step.job_remarks(found))
    add_leaderboards(page, found)
    _add_failures(page, failures)
    # Problems with no winner come first, and then the longest.
    order = pc.sort_indices(found.problems["runtime_us"].fill_null(inf), [("", "descending")])
    winners = found.problems.take(order[:MAX_WINNERS]).to_pylist()
    _add_winners(page, winners, len(found.problems))
    add_dispatch(page, ask, found, dispatch_ranges)
    if charts := run_charts(ask, profile):
        page.section("Roofline")
        page.text("Each kernel's best trial on each problem.")
    for chart in charts:
        add_roofline(page, chart)
    add_searches(page, ask)
    add_tile_maps(page, ask)
    add_order_maps(page, ask)
    add_pipe_maps(page, ask, winners)
    _add_refusals(page, found)
    return page


def _opening(ask: Ask, found: Summary, failures: pa.Table) -> Page:
    title, counts = headlines(found)
    page = Page(title)
    page.text(f"{overview.what_was_run(found)} Trials: {counts.removesuffix('.') or 'none'}.")
    if len(failures):
        page.alert(f"{counted(len(failures), 'trial')} failed, crashed or timed out: see Failures.")
    if found.problems["trial_id"].null_count == len(found.problems):
        page.alert("No trial is usable.")
    if found.steps:
        overview.add_steps(page, ask, found.steps)
    if len(found.leaderboard):
        add_leaders(page, found)
    if not found.steps and (len(found.problems) > 1 or not len(found.leaderboard)):
        overview.add_costliest(page, ask, found)
    return page


def _add_step(page: Page, model_step: Step) -> None:
    page.section(step.title(model_step))
    page.text(step.total_text(model_step))
    rows, columns = step.shown_rows(model_step, MAX_WINNERS), step.columns_of(model_step)
    table = [
        [row["sweep"], *(column.cell(row) for column in columns), " ".join(step.problem_words(row))]
        for row in rows
    ]
    page.table(
        ["sweep", *(column.header for column in columns), "problem"],
        table,
        right={at for at, column in enumerate(columns, 1) if column.is_number},
        closing=[[*cells, ""] for cells in step.closing_rows(model_step, rows)],
    )
    page.text(_row_count_text(model_step), *step.remarks(model_step))


def _row_count_text(model_step: Step) -> str:
    """Why a step's rows, problems and winners with values differ in number, if they do."""
    rows, problems = len(model_step.rows), len(model_step.rows["problem_id"].unique())
    texts = []
    if problems < rows and not model_step.rows["problem_id"].null_count:
        texts.append(f"The {rows:,} rows are {counted(problems, 'problem')}, as sweeps share some.")
    if talking := len(model_step.communication["problem_id"].unique()):
        texts.append(f"Communication ({counted(talking, 'problem')}) has no values to check.")
    return " ".join(texts)


def _add_failures(page: Page, failures: pa.Table) -> None:
    if not (shown := failures.slice(0, MAX_FAILURES).to_pylist()):
        return
    page.section("Failures")
    page.table(
        ["trial", "status", "problem", "device", "configuration", "reason"],
        (
            [
                *(row["trial_id"], row["status"], problem_name(row), row["device"]),
                *(configuration(row), row["reason"] or ""),
            ]
            for row in shown
        ),
    )
    _say_if_cut(page, len(shown), len(failures), "farm query")


def _add_refusals(page: Page, found: Summary) -> None:
    if refusals := found.refusals.to_pylist():
        page.section("Refusals")
        place = "On {}: " * has_devices(found)
        rows = (
            [
                *(cell(row["rule"]), f"{row['trials']:,}"),
                place.format(row["example_device"]) + cell(row["example"]),
            ]
            for row in refusals
        )
        page.table(["refused by the rule", "trials", "such as"], rows, right={1})


def _add_winners(page: Page, winners: Sequence[Row], total: int) -> None:
    if not winners:
        return
    page.section("Winners")
    names_devices = len({row["device"] for row in winners}) > 1
    header = ["problem", "best configuration", "time us", "on a board us", "spread"]
    rows = (
        [problem_name(row) + f" on {row['device']}" * names_devices, *_winner(row)]
        for row in winners
    )
    page.table([*header, "bound", "status", "trial"], rows, right={2, 3, 4})
    if any(row["board_low"] for row in winners):
        page.text("Eight in ten board times of a winner's kind lay within its range on a board.")
    _say_if_cut(page, len(winners), total, "farm summary --format csv")


def _winner(row: Row) -> list[str]:
    if row["trial_id"] is None:
        why = "refused" if row["invalid"] == row["trials"] else "failed"
        none = "\n".join(["none", *remarks(row)])
        return [none, "-", "-", "-", "-", why, "-"]
    best = winning_configuration(row)
    return [
        "\n".join([best, *remarks(row)]),
        *(f"{row['runtime_us']:,.2f} {row['timing']}", _on_board(row), f"{row['spread']:,.1f}×"),
        *(cell(row["bound"]), row["status"], row["trial_id"]),
    ]


def _on_board(row: Row) -> str:
    if row["board_low"] is None:
        return "no board data" if row["timing"] == "simulated" and not row["board_error"] else "-"
    return board_times_text(row, row["runtime_us"])


def _say_if_cut(page: Page, shown: int, total: int, command: str) -> None:
    if shown < total:
        page.text(f"These are the first {shown:,} of {total:,}; {command} lists them all.")
