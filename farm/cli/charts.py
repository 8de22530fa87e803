"""`farm roofline` and `farm report`."""

import os
import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

import farm
from farm.cli.options import FormatOption, StoreOption
from farm.report.text.layout import page_width
from farm.report.text.tables import Format, print_lines, print_records


def roofline(
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="NAME", help="Write NAME.json and NAME.html.")
    ],
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[RUN | -- SCRIPT ARGS]", help="A run, else the latest; or a script to run."
        ),
    ] = None,
    device: Annotated[
        str | None,
        typer.Option(
            metavar="PROFILE", help="For a script's launches; or a run's moved chip profile."
        ),
    ] = None,
    store: StoreOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Draw a run or a script's regions under each device's roofs."""
    from farm.report.charts.page import output_path
    from farm.report.charts.roofline_text import roofline_lines

    first, *rest = words or ["latest"]
    if "." in first or os.sep in first or (first != "latest" and os.path.isfile(first)):
        with redirect_stdout(sys.stdout if form is Format.TABLE else sys.stderr):
            found = farm.roofline(script=first, args=rest, output=output, device=device)
    elif rest:
        raise farm.InputError(
            f"{first!r} is not a script; give one run, or: farm roofline -o NAME -- script.py ARGS"
        )
    else:
        found = farm.roofline(first, output=output, device=device, store=store)
    if form is Format.TABLE:
        print_lines(roofline_lines(found.charts, page_width()))
    else:
        rows = [
            {"device": chart.device, "timing": chart.timing, **vars(point)}
            for chart in found.charts
            for point in chart.points
        ]
        print_records(rows, form)
        for note in (note for chart in found.charts for note in chart.notes):
            print(f"note: {note}", file=sys.stderr)
    sys.stdout.flush()
    for suffix in (".json", ".html"):
        print(f"Wrote {output_path(output, suffix)}", file=sys.stderr)
    raise typer.Exit(found.exit_status)


def report(
    output: Annotated[str, typer.Option("--output", "-o", metavar="FILE", help="The HTML page.")],
    run: Annotated[str, typer.Argument(help="An id, a prefix, latest or latest~N.")] = "latest",
    device: Annotated[
        str | None,
        typer.Option(metavar="PROFILE", help="The run's chip profile, if its file moved."),
    ] = None,
    store: StoreOption = None,
) -> None:
    """Write a run as one offline page of tables and charts."""
    path = farm.write_report(run, output=output, device=device, store=store)
    print(f"Wrote {path}", file=sys.stderr)
