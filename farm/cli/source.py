"""`farm source`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from farm.base.text import printable
from farm.cli.options import RunOfTrialOption, StoreOption


def source(
    trial: Annotated[str, typer.Argument(help="A stored trial's id, or a unique prefix.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FOLDER", help="Write the files there instead."),
    ] = None,
    run: RunOfTrialOption = None,
    store: StoreOption = None,
) -> None:
    """Print a trial's kernel and op, as the trial ran them."""
    from farm.runs.stored_sources import files_of, write_files
    from farm.runs.stored_trials import StoredJob, named_row
    from farm.store.store import Store

    opened = Store(store)
    modules = files_of(opened, row := named_row(opened, trial, run))
    if output:
        job_folder = StoredJob.of(opened, row).path.parent
        for path in write_files(modules, job_folder, output.expanduser()):
            print(printable(str(path)))
        return
    for module in modules:
        print(f"# ==> {printable(module.file)} <==", file=sys.stdout if modules[1:] else sys.stderr)
        try:
            text = module.text
        except (SyntaxError, UnicodeDecodeError):
            text = module.content.decode(errors="backslashreplace")
        for line in text.removesuffix("\n").split("\n"):
            print(printable(line.expandtabs()) if sys.stdout.isatty() else line)
