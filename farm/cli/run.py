"""`farm run`."""

import io
import signal
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from farm.cli.options import FormatOption, StoreOption
from farm.report.text.layout import page_width
from farm.report.text.tables import Format, print_lines, print_table


def run(
    script: Annotated[Path, typer.Argument(help="A Triton, PyPTO or PyPTO Pro script.")],
    args: Annotated[list[str] | None, typer.Argument(help="The script's own arguments.")] = None,
    device: Annotated[
        str | None,
        typer.Option(metavar="PROFILE", help="Else ascend910b3, or ascend950 if it imports Pro."),
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Show where each kernel's longest launch spends time.")
    ] = False,
    hazards: Annotated[
        str, typer.Option(metavar="fail|warn", help="What a race or an unwritten read does.")
    ] = "fail",
    store: StoreOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Run a script on a simulated NPU, and time its kernels. Options go before SCRIPT."""
    from farm.report.text.script import (
        explained_lines,
        finding_lines,
        note_lines,
        profile_lines,
        profile_table,
    )
    from farm.report.text.tuning import tuning_lines
    from farm.runs.scripts import run_script

    # `farm cancel` sends this signal, which a shell has its background commands ignore.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    width = page_width()
    with redirect_stdout(sys.stdout if form is Format.TABLE else sys.stderr):
        done = run_script(
            script, args or [], device, store, hazards=hazards, keeps_launches=explain
        )
    with redirect_stdout(io.StringIO()):  # a kernel that prints would do so for each tile tried
        explained = list(explained_lines(done, width))
    explained += [*tuning_lines(done.tunings, width), *finding_lines(done, width)]
    if form is Format.TABLE:
        print_lines([*explained, *profile_lines(done), *note_lines(done, width)])
    else:
        print_table(profile_table(done), form)
        print(*explained, *note_lines(done, width), sep="\n", file=sys.stderr)
    raise typer.Exit(done.status)
