"""`farm compare`, `farm export` and `farm dispatch`."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import farm
from farm.base.text import wrapped
from farm.board.exports import FORMATS
from farm.cli.options import FormatOption, StoreOption
from farm.report.text.layout import page_width
from farm.report.text.tables import Format, print_lines, print_table

if TYPE_CHECKING:
    import pyarrow as pa

    from farm.runs.progress import Progress


ExportFormat = StrEnum("ExportFormat", [*Format, "job", *FORMATS])  # type: ignore[misc]
DispatchFormat = StrEnum("DispatchFormat", [*Format, "python", "job", *FORMATS])  # type: ignore[misc]

RunArgument = Annotated[str, typer.Argument(help="An id, a prefix, latest or latest~N.")]
DeviceOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only this device.")]
WorkersOption = Annotated[
    int | None, typer.Option(metavar="N", help="Ray workers, if trials have to be run.")
]
LocalOption = Annotated[bool, typer.Option("--local", help="Run those trials with no Ray.")]
CompileOption = Annotated[
    bool,
    typer.Option(
        "--compile/--no-compile", help="Let the toolchain's compiler judge, if it is installed."
    ),
]


def _percent(option: str, text: str) -> float:
    try:
        return float(text.strip().removesuffix("%"))
    except ValueError:
        raise farm.InputError(f"{option} {text!r} is not a percentage, like 2.5%") from None


def compare(
    a: Annotated[
        str | None, typer.Argument(help="The baseline: a run, a store's folder, or FOLDER:RUN.")
    ] = None,
    b: Annotated[str | None, typer.Argument(help="What is judged; else latest.")] = None,
    threshold: Annotated[
        str, typer.Option(metavar="PERCENT", help="The largest slowdown that passes.")
    ] = "5%",
    best: Annotated[bool, typer.Option("--best", help="Only each problem's winner.")] = False,
    by: Annotated[
        str | None,
        typer.Option(metavar="AXIS", help="Compare by loop_order, kernel or device within A."),
    ] = None,
    store: StoreOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Compare two runs or stores, and exit 1 on a regression."""
    from farm.report.text.comparison import comparison_lines, conclusion_lines, note_lines

    percent = _percent("--threshold", threshold)
    found = farm.compare(a, b, store=store, threshold=percent, best=best, by=by)
    if form is Format.TABLE:
        print_lines(comparison_lines(found, page_width()))
    else:
        for line in (note_lines if found.by else conclusion_lines)(found, page_width()):
            print(line, file=sys.stderr)
        print_table(found.trials.drop_columns(["problem_params", "as_written"]), form)
    raise typer.Exit(0 if found.ok else 1)


@contextmanager
def showing_progress() -> Iterator["Callable[[Progress], None]"]:
    """Most exports run no trial, so nothing is shown or loaded until one does."""
    bar = None

    def show(progress: "Progress") -> None:
        nonlocal bar
        if bar is None:
            from farm.report.text.progress import ProgressBar

            if progress.stage != "compiling":
                print("Timing the trials that the run lacks.", file=sys.stderr)
            bar = stack.enter_context(ProgressBar())
        bar.show(progress)

    try:
        with ExitStack() as stack:
            yield show
    except KeyboardInterrupt:
        print("Interrupted. To resume, repeat the command.", file=sys.stderr)
        raise typer.Exit(130) from None


def export(
    run: RunArgument = "latest",
    top: Annotated[
        int | None,
        typer.Option(metavar="K", help="Configurations per problem: 10, or 1 with --across."),
    ] = None,
    across: Annotated[
        str | None,
        typer.Option(metavar="AXES", help="Rank by the worst case over sizes: m, m,n or shape."),
    ] = None,
    device: DeviceOption = None,
    times: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Rank by this CSV's times from a board.")
    ] = None,
    workers: WorkersOption = None,
    local: LocalOption = False,
    compiles: CompileOption = True,
    store: StoreOption = None,
    form: Annotated[
        ExportFormat, typer.Option("--format", case_sensitive=False, help="What to print.")
    ] = ExportFormat["table"],
) -> None:
    """Print the best configurations. They can be rows, a job, settings, or a file for a board."""
    from farm.analysis.ranking.ranked_run import RankedRun
    from farm.analysis.ranking.running import Running
    from farm.analysis.ranking.shortlist import shortlist
    from farm.report.text.shortlist import shortlist_lines

    with showing_progress() as progress:
        opened = RankedRun.open(
            run, store, device, Running(workers, local, progress, compiles), times
        )
        found = shortlist(opened, top, across, form if form in FORMATS else None)
    if form == Format.TABLE:
        print_lines(shortlist_lines(found._rows.to_pylist(), page_width()))
    _print_choice(found, found.trials, form)


def dispatch(
    over: Annotated[
        str,
        typer.Option(metavar="AXIS", help="The size that varies, such as m.", show_default=False),
    ],
    run: RunArgument = "latest",
    within: Annotated[
        str, typer.Option(metavar="PERCENT", help="The largest slowdown against a size's best.")
    ] = "10%",
    multiple_of: Annotated[
        int, typer.Option(metavar="N", min=1, help="Only multiples of N occur as that size.")
    ] = 1,
    device: DeviceOption = None,
    workers: WorkersOption = None,
    local: LocalOption = False,
    compiles: CompileOption = True,
    store: StoreOption = None,
    form: Annotated[
        DispatchFormat, typer.Option("--format", case_sensitive=False, help="What to print.")
    ] = DispatchFormat["table"],
) -> None:
    """Choose a few configurations for a range of sizes. Each serves a part of the range."""
    from farm.analysis.ranking.dispatch.table import table_for
    from farm.analysis.ranking.ranked_run import RankedRun
    from farm.analysis.ranking.running import Running
    from farm.report.text.shortlist import dispatch_lines

    percent = _percent("--within", within)
    with showing_progress() as progress:
        opened = RankedRun.open(run, store, device, Running(workers, local, progress, compiles))
        found = table_for(opened, over, percent, multiple_of, form if form in FORMATS else None)
    if form == Format.TABLE:
        print_lines(dispatch_lines(found._records, found.within, page_width()))
    elif form == "python":
        sys.stdout.write(found.python())
    _print_choice(found, found.ranges, form)
    raise typer.Exit(0 if found.ok else 1)


def _print_choice(found: "farm.Export | farm.Dispatch", rows: "pa.Table", form: str) -> None:
    """Print it if the format is one that both commands share, and then its notes."""
    notes = list(found.notes)
    if form in FORMATS:
        sys.stdout.write(found.text(form))
    elif form == "job":
        sys.stdout.write(text := found.job())
        # stdout goes to a file, so the remarks that the user needs now are repeated.
        notes += [line[2:] for line in text.split("\n")[1:] if line.startswith("# ")]
    elif form in (Format.CSV, Format.JSON):
        print_table(rows, Format(form))
    print_notes(notes)


def print_notes(notes: Iterable[str]) -> None:
    sys.stdout.flush()
    for note in notes:
        print(*wrapped(f"note: {note}", page_width(), "", "  "), sep="\n", file=sys.stderr)
