"""`farm.write_report`: a run as one page."""

import os
from collections.abc import Sequence
from pathlib import Path

from farm.base.output import write
from farm.device_sim import Profile, load_profile
from farm.kernels.trust import board_times_text
from farm.report import step
from farm.report.charts.heat_maps import add_order_maps, add_pipe_maps, add_tile_maps
from farm.report.charts.page import Page, output_path
from farm.report.charts.roofline_figure import add_roofline
from farm.report.charts.run_charts import run_charts
from farm.report.charts.trials import problem_name
from farm.report.text.layout import cell
from farm.report.text.setbacks import remarks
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
    write(path, opened.standings(opened.resolve_run(run), lambda ask: _page(ask, profile)).html())
    return path


def _page(ask: Ask, profile: Profile | None) -> Page:
    found = read_summary(ask, ties_shown=(1, 0))
    title, counts = headlines(found)
    page = Page(title)
    page.text(counts)
    for model_step in found.steps:
        _add_step(page, model_step)
    page.text(*step.job_remarks(found))
    winners = found.problems.slice(0, MAX_WINNERS).to_pylist()
    _add_failures(page, found)
    _add_winners(page, winners, len(found.problems))
    page.section("Roofline")
    charts = run_charts(ask, profile)
    page.text("Each kernel's best trial on each problem." if charts else "No trial is usable.")
    for chart in charts:
        add_roofline(page, chart)
    add_tile_maps(page, ask)
    add_order_maps(page, ask)
    add_pipe_maps(page, ask, winners)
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
        [*table, *([*cells, ""] for cells in step.closing_rows(model_step, rows))],
        right={at for at, column in enumerate(columns, 1) if column.is_number},
    )
    page.text(*step.remarks(model_step), *filter(None, [step.saving_text(model_step)]))


def _add_failures(page: Page, found: Summary) -> None:
    page.section("Failures")
    if failures := found.failures.slice(0, MAX_FAILURES).to_pylist():
        page.table(
            ["trial", "status", "problem", "device", "configuration", "reason"],
            (
                [
                    *(row["trial_id"], row["status"], problem_name(row), row["device"]),
                    *(configuration(row), row["reason"] or ""),
                ]
                for row in failures
            ),
        )
        _say_if_cut(page, len(failures), len(found.failures), "farm query")
    else:
        page.text("No trial failed, crashed or timed out.")
    if refusals := found.refusals.to_pylist():
        rows = ([cell(row["rule"]), f"{row['trials']:,}", cell(row["example"])] for row in refusals)
        page.table(["refused by the rule", "trials", "such as"], rows, right={1})


def _add_winners(page: Page, winners: Sequence[Row], total: int) -> None:
    page.section("Winners")
    header = ["problem", "device", "best configuration", "time us", "on a board us", "spread"]
    page.table([*header, "bound", "status", "trial"], map(_winner, winners), right={3, 4, 5})
    if any(row["board_low"] for row in winners):
        page.text("Eight in ten board times of a winner's kind lay within its range on a board.")
    _say_if_cut(page, len(winners), total, "farm summary --format csv")


def _winner(row: Row) -> list[str]:
    if row["trial_id"] is None:
        why = "refused" if row["invalid"] == row["trials"] else "failed"
        none = "\n".join(["none", *remarks(row)])
        return [problem_name(row), row["device"], none, "-", "-", "-", "-", why, "-"]
    best = "any" if row["is_one_program"] else configuration(row)
    return [
        *(problem_name(row), row["device"], "\n".join([best, *remarks(row)])),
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
