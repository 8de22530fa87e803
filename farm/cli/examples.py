"""`farm init`."""

import os
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from farm.base.errors import InputError
from farm.base.output import write


def init(
    folder: Annotated[Path, typer.Argument(help="Where to write them.")] = Path("configs"),
) -> None:
    """Write the example jobs and kernels. The kernels go beside the jobs. Overwrites nothing."""
    _write("example_jobs", folder)
    _write("example_kernels", folder.parent / "examples")


def _write(shipped: str, folder: Path) -> None:
    examples = [file for file in (files("farm") / shipped).iterdir() if file.is_file()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write the examples to {folder}: {error.strerror}") from None
    for example in sorted(examples, key=str):
        target = folder / example.name
        if os.path.lexists(target):
            print(f"kept  {target}, which exists")
        else:
            write(target, example.read_text(encoding="utf-8"))
            print(f"wrote {target}")
