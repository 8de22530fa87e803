"""`farm validate` and `farm calibrate`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import farm
from farm.cli.options import FormatOption, OpOption, StoreOption
from farm.report.text.layout import page_width
from farm.report.text.tables import Format, print_lines, print_records

FileArgument = Annotated[
    Path,
    typer.Argument(help="Board times: by trial_id, a farm CSV, msTuner's, or a profiler file."),
]
DeviceOption = Annotated[
    str | None,
    typer.Option(
        "--device",
        metavar="DEVICE",
        help="A chip profile's name or file; else the one that the file names or shows.",
    ),
]


def validate(
    file: FileArgument,
    device: DeviceOption = None,
    op: OpOption = None,
    store: StoreOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Compare simulated times with your board's."""
    from farm.report.text.validation import note_lines, skipped_lines, validation_lines

    found = farm.validate(file, device=device, store=store, op=op)
    if form is Format.TABLE:
        print_lines(validation_lines(found, page_width()))
    else:
        print_records(found.series, form)
        lines = [
            *note_lines(found.notes, page_width()),
            *skipped_lines(found.skipped, page_width()),
        ]
        sys.stderr.writelines(f"{line}\n" for line in lines)


def calibrate(
    file: FileArgument,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The chip profile to write.")
    ],
    device: DeviceOption = None,
    op: OpOption = None,
    store: StoreOption = None,
) -> None:
    """Fit a chip profile to your board's times."""
    from farm.report.text.validation import calibration_lines

    if sys.stderr.isatty():
        print("Fitting; many or large problems can take minutes.", file=sys.stderr)
    print_lines(
        calibration_lines(
            farm.calibrate(file, output, device=device, store=store, op=op), page_width()
        )
    )
