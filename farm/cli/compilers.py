"""`farm compilers` and `farm compile`."""

import sys
from enum import StrEnum
from typing import Annotated, Any

import typer

import farm
from farm.base.text import wrapped
from farm.board.compilers import TOOLCHAINS, Toolchain
from farm.cli.help_examples import epilog
from farm.cli.options import FormatOption, StoreOption
from farm.cli.ranking import (
    DeviceOption,
    LocalOption,
    RunArgument,
    WorkersOption,
    print_notes,
    showing_progress,
)
from farm.report.text.layout import page_width
from farm.report.text.tables import Format, print_lines, print_records, print_table

Name = StrEnum("Name", list(TOOLCHAINS))  # type: ignore[misc]

compilers = typer.Typer(rich_markup_mode=None)


@compilers.callback(invoke_without_command=True)
def listing(context: typer.Context, form: FormatOption = Format.TABLE) -> None:
    """List the vendor's compilers, or install one. They need no NPU."""
    if context.invoked_subcommand:
        return
    records = list(map(_record, TOOLCHAINS.values()))
    if form is not Format.TABLE:
        print_records(records, form)
        return
    for record in records:
        name = record["name"]
        state = record["compiler"] or f"not installed; run `farm compilers install {name}`"
        print_lines(wrapped(f"{name}: {record['error'] or state}", page_width(), "", "  "))
        print_lines([f"  {record['python']}"] * record["installed"])
        print_lines(wrapped(f"Licence: {record['licence']}", page_width(), "  ", "  "))


def _record(toolchain: Toolchain) -> dict[str, Any]:
    from farm.board.compilers.environments import find

    try:
        found, error = find(toolchain), None
    except farm.InputError as fault:  # the other compiler is still worth listing
        found, error = None, str(fault)
    return {
        "name": toolchain.name,
        "installed": found is not None,
        "compiler": found and found.name,
        "python": found and found.python,
        "licence": toolchain.licence,
        "error": error,
    }


@compilers.command(epilog=epilog("compilers install"))
def install(name: Annotated[Name, typer.Argument(case_sensitive=False, help="Which one.")]) -> None:
    """Put a compiler from PyPI into an environment of its own, under the farm's cache."""
    import os

    from farm.board.compilers import environments

    toolchain = TOOLCHAINS[name]
    about = f"Installing {toolchain.title}. Its licence: {toolchain.licence}."
    print(*wrapped(about, page_width()), sep="\n", flush=True)
    installed = environments.install(toolchain)
    print_lines([f"Installed {installed.name}:", f"  {installed.python}"])
    if os.environ.get(toolchain.variable, "").strip():
        print(f"note: it is not used while {toolchain.variable} is set", file=sys.stderr)


def compile(
    run: RunArgument = "latest",
    top: Annotated[int, typer.Option(metavar="K", help="Configurations per problem.")] = 10,
    limit_s: Annotated[
        float, typer.Option(metavar="SECONDS", help="The time that one compile may take.")
    ] = 300,
    device: DeviceOption = None,
    workers: WorkersOption = None,
    local: LocalOption = False,
    store: StoreOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Give the best trials to the vendor's compiler. Its verdicts are stored."""
    from farm.report.text.shortlist import compilation_lines

    with showing_progress() as progress:
        found = farm.compile(
            run,
            top=top,
            limit_s=limit_s,
            store=store,
            device=device,
            workers=workers,
            local=local,
            progress=progress,
        )
    if form is Format.TABLE:
        print_lines(compilation_lines(found._rows, page_width()))
    else:
        print_table(found.trials, form)
    print_notes(found.notes)
    raise typer.Exit(0 if found.ok else 1)
