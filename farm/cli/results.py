"""`farm query`, `farm runs` and `farm summary`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import farm
from farm.base.text import printable
from farm.base.user_file import decoded
from farm.cli.options import AllOption, FormatOption, StoreOption
from farm.report.text.layout import duration, page_width
from farm.report.text.tables import Format, print_lines, print_table

_RUNS_AT_A_GLANCE = """
SELECT run_id, job, strftime(started_at, '%Y-%m-%d %H:%M') AS "started (UTC)", state, trials,
       passed, failed + "error" + timeout AS failing, invalid, planned, stage, done, total, left_s
FROM runs ORDER BY started_at
"""
_RUNS_IN_FULL = "SELECT * EXCLUDE (job_text, versions) FROM runs ORDER BY started_at"


def query(
    sql: Annotated[
        str | None, typer.Argument(help="SQL, or a .sql file. Left out or -: read stdin.")
    ] = None,
    file: Annotated[
        Path | None, typer.Option("--file", "-f", metavar="FILE", help="Read the SQL from a file.")
    ] = None,
    store: StoreOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Run SQL over the stored results.

    Views: history, results, speedups, best, matmuls, correctness, runs, leaderboard, candidates,
    totals, sources.
    """
    table = farm.query(_read_sql(sql, file), store=store)
    print_table(table, form)
    if not len(table):
        _note_if_empty(store)


def runs(store: StoreOption = None, form: FormatOption = Format.TABLE) -> None:
    """List the stored runs. The newest is last, and those that are running show progress."""
    table = farm.query(_RUNS_AT_A_GLANCE if form is Format.TABLE else _RUNS_IN_FULL, store=store)
    if form is Format.TABLE:
        outcomes = [_outcome(run) for run in table.to_pylist()]
        table = table.select(range(6)).append_column("outcome", [outcomes])
    print_table(table, form)
    if not len(table):
        _note_if_empty(store)


def _outcome(run: dict[str, Any]) -> str:
    if run["state"] == "running":
        if not run["total"]:
            return ""
        stage = "checking " * (run["stage"] == "checking")
        left = "" if run["left_s"] is None else f", {duration(run['left_s'])} left"
        return f"{stage}{100 * run['done'] // run['total']}%{left}"
    if run["failing"]:
        return f"{run['failing']:,} failing"
    if run["state"] == "interrupted":
        return f"{100 * run['trials'] // run['planned']}% done" if run["planned"] else ""
    return "none legal" if 0 < run["invalid"] == run["trials"] else "ok"


def summary(
    run: Annotated[str, typer.Argument(help="An id, a prefix, latest or latest~N.")] = "latest",
    store: StoreOption = None,
    form: FormatOption = Format.TABLE,
    leaderboard: Annotated[
        bool, typer.Option("--leaderboard", help="Only the candidates, each with all its columns.")
    ] = False,
    everything: AllOption = False,
) -> None:
    """Show what went wrong in a run, and what won."""
    from farm.report.rates import with_rates
    from farm.report.step import total_text
    from farm.report.text.summary import headlines, summary_lines, ties_shown
    from farm.store.queries import summarise
    from farm.store.store import Store

    found = summarise(Store(store), run, ties_shown(everything))
    if form is Format.TABLE and not leaderboard:
        print_lines(summary_lines(found, page_width(), everything))
    else:
        totals = [printable(total_text(step, with_reason=True)) for step in found.steps]
        print(*headlines(found), *totals, sep="\n", file=sys.stderr)
        print_table(found.leaderboard if leaderboard else with_rates(found), form)


def _read_sql(sql: str | None, file: Path | None) -> str:
    if sql is not None and file is not None:
        raise farm.InputError("give the SQL as an argument or with --file, not both")
    if sql is not None and sql != "-":
        if not sql.lower().endswith(".sql") or sql.lower().startswith(("select ", "from ", "--")):
            return sql
        file = Path(sql)
    if file is None and sql is None and sys.stdin.isatty():
        raise farm.InputError('no SQL given; try: farm query "SELECT * FROM best"')
    try:
        return decoded(file.read_bytes() if file else sys.stdin.buffer.read(), file or "stdin")
    except OSError as error:
        raise farm.InputError(f"cannot read {file or 'stdin'}: {error.strerror}") from None


def _note_if_empty(store: Path | None) -> None:
    from farm.store.store import Store

    try:
        Store(store).resolve_run("latest")
    except farm.InputError as error:
        print(f"note: {error}", file=sys.stderr)
