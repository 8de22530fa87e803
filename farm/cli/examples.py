"""`farm init`."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from farm.base.errors import InputError


def init(
    folder: Annotated[Path, typer.Argument(help="Where to write them.")] = Path("configs"),
) -> None:
    """Write the example jobs, and example kernels in examples/ beside them. Overwrites nothing."""
    _write("example_jobs", folder)
    _write("example_kernels", folder.parent / "examples")


def _write(shipped: str, folder: Path) -> None:
    examples = [file for file in (files("farm") / shipped).iterdir() if file.is_file()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for example in sorted(examples, key=str):
            target = folder / example.name
            try:
                with target.open("xb") as file:
                    file.write(example.read_bytes())
                print(f"wrote {target}")
            except FileExistsError:
                print(f"kept  {target}, which exists")
    except OSError as error:
        raise InputError(f"cannot write the examples to {folder}: {error.strerror}") from None
