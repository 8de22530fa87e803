"""The `farm` command. A command imports what it needs when it runs, so that all start fast."""

import sys
from typing import Annotated

import typer

import farm
from farm.base.text import printable
from farm.cli import (
    board,
    catalogue,
    charts,
    compilers,
    examples,
    explain,
    ranking,
    results,
    run,
    source,
    submit,
    upkeep,
    workload,
)
from farm.cli.help_examples import epilog
from farm.cli.stdout import guarded_stdout

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    epilog=epilog("farm"),
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(examples.init)
app.command(short_help="Write the job that tunes a model or a profiler file.")(workload.workload)
app.command()(submit.submit)
app.command()(submit.cancel)
app.command(context_settings={"allow_interspersed_args": False})(run.run)
# SQL may begin with a `--` comment, which is not an option.
app.command(context_settings={"ignore_unknown_options": True})(results.query)
app.command()(results.runs)
app.command()(results.summary)
app.command()(explain.explain)
app.command()(source.source)
app.command()(ranking.compare)
app.command()(compilers.compile)
app.command()(ranking.export)
app.command()(ranking.dispatch)
app.command()(charts.roofline)
app.command()(charts.report)
app.command()(board.validate)
app.command()(board.calibrate)
app.command()(upkeep.rm)
app.command()(upkeep.compact)
app.command()(catalogue.ops)
app.command()(catalogue.devices)
app.add_typer(compilers.compilers, name="compilers", epilog=epilog("compilers"))
for _command in app.registered_commands:
    assert _command.callback
    _command.epilog = epilog(_command.callback.__name__)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"farm {farm.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Sweep kernel tilings on simulated Ascend NPUs, and query the results with SQL."""


def main() -> None:
    try:
        with guarded_stdout():
            app(prog_name="farm")
    except farm.FarmError as error:
        # It may quote what a user's code raised.
        print(*map(printable, f"error: {error}".split("\n")), sep="\n", file=sys.stderr)
        sys.exit(2 if isinstance(error, farm.InputError) else 1)
