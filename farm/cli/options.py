"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from farm.report.text.tables import Format

StoreOption = Annotated[
    Path | None,
    typer.Option(
        "--store", metavar="DIR", help="Where results are; else $FARM_STORE, else ./farm-results."
    ),
]
FormatOption = Annotated[
    Format, typer.Option("--format", case_sensitive=False, help="How to print the rows.")
]
AllOption = Annotated[
    bool, typer.Option("--all", help="Show every problem, failure and candidate in full.")
]
OpOption = Annotated[
    list[str] | None,
    typer.Option(
        "--op", metavar="NAME=OP", help="The op that your kernel in a profiler file computes."
    ),
]
RunOfTrialOption = Annotated[
    str | None,
    typer.Option("--run", metavar="RUN", help="The trial as this run had it; else its newest."),
]
