"""`farm workload`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

import farm
from farm.base.output import write
from farm.base.text import wrapped
from farm.cli.options import OpOption
from farm.report.text.layout import page_width


def workload(
    source: Annotated[Path, typer.Argument(help="A model's config.json, or a profiler file.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="JOB", help="Else it is printed.")
    ] = None,
    tp: Annotated[int, typer.Option(metavar="N", help="Cards that share each layer.")] = 1,
    ep: Annotated[
        int, typer.Option(metavar="N", help="Cards over which the experts are dealt out.")
    ] = 1,
    batch: Annotated[
        int, typer.Option(metavar="N", help="Requests in the step, for each group of --tp cards.")
    ] = 1,
    tokens: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="New tokens of each request; else 1, to decode, or 512 to encode."
        ),
    ] = None,
    context: Annotated[
        int | None,
        typer.Option(metavar="N", help="Keys of each request; else --tokens, or 4096 to decode."),
    ] = None,
    quant: Annotated[
        str | None, typer.Option(metavar="SCHEME", help="w8a8, w8a16 or w4a16.")
    ] = None,
    device: Annotated[
        str | None,
        typer.Option(
            metavar="PROFILE", help="A chip profile; else ascend910b3, or the profiler file's."
        ),
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(metavar="TOOLCHAIN", help="Search only what pypto, catlass or triton builds."),
    ] = None,
    op: OpOption = None,
) -> None:
    """Write the job that tunes one step of a model, or the kernels of a profiler file."""
    found = farm.workload(
        source,
        tp=tp,
        ep=ep,
        batch=batch,
        tokens=tokens,
        context=context,
        quant=quant,
        device=device,
        target=target,
        op=op,
    )
    if output is None:
        sys.stdout.write(found.text)
    else:
        path = Path(os.path.expanduser(output))
        if path.suffix.lower() in (".json", ".csv"):  # above all, it must not replace its source
            raise farm.InputError(f"-o {output}: a job is YAML, so name it {path.stem}.yaml")
        write(path, found.text)
        print(*wrapped(f"Wrote {path}; run it with `farm submit`.", page_width()), file=sys.stderr)
    for note in (*found.remarks, *(f"warning: {warning}" for warning in found.notes)):
        print(*wrapped(note, page_width(), "", "  "), sep="\n", file=sys.stderr)
