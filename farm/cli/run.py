"""`farm run`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from farm.cli.options import FormatOption, StoreOption
from farm.report.text.layout import page_width
from farm.report.text.tables import Format, print_lines, print_table


def run(
    script: Annotated[Path, typer.Argument(help="A PyPTO or PyPTO Pro script.")],
    args: Annotated[list[str] | None, typer.Argument(help="The script's own arguments.")] = None,
    device: Annotated[
        str | None,
        typer.Option(metavar="PROFILE", help="Else ascend950 for Pro, ascend910b3 for the rest."),
    ] = None,
    store: StoreOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Run a script on a simulated NPU, and profile its kernels. Options go before SCRIPT."""
    from farm.report.text.script import note_lines, profile_lines, profile_table
    from farm.runs.scripts import run_script

    with redirect_stdout(sys.stdout if form is Format.TABLE else sys.stderr):
        done = run_script(script, args or [], device, store)
    if form is Format.TABLE:
        print_lines([*profile_lines(done), *note_lines(done, page_width())])
    else:
        print_table(profile_table(done), form)
        print(*note_lines(done, page_width()), sep="\n", file=sys.stderr)
    raise typer.Exit(done.status)
