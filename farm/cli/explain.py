"""`farm explain`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import farm
from farm.cli.options import FormatOption, RunOfTrialOption, StoreOption
from farm.report.text.layout import page_width
from farm.report.text.tables import Format, print_lines, print_records


def _option(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text)


def explain(
    trial: Annotated[
        str | None, typer.Argument(help="A stored trial's id, or a unique prefix.")
    ] = None,
    op: Annotated[str | None, _option("--op", "NAME", "The op, in place of a trial.")] = None,
    shape: Annotated[str | None, _option("--shape", "SIZES", "Such as 4096x4096x4096.")] = None,
    tile: Annotated[
        str | None, _option("--tile", "SIZES", "As in a job; else the best automatic tile.")
    ] = None,
    dtype: Annotated[str | None, _option("--dtype", "NAME", "Else float32.")] = None,
    device: Annotated[
        str | None, _option("--device", "NAME", "A chip profile's name or file.")
    ] = None,
    loop_order: Annotated[
        str | None, _option("--loop-order", "AXES", "The outermost loop first, such as nmk.")
    ] = None,
    kernel: Annotated[str | None, _option("--kernel", "NAME", "Else the op's first.")] = None,
    param: Annotated[
        list[str] | None, _option("--param", "NAME=VALUE", "One of the op's params; repeatable.")
    ] = None,
    trace: Annotated[
        Path | None, _option("--trace", "FILE", "Write every core and pipe as JSON for Perfetto.")
    ] = None,
    run: RunOfTrialOption = None,
    store: StoreOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show where a trial's simulated time goes, or why it is refused."""
    from farm.report.text.explanation import explanation_lines, flat_record

    found = farm.explain(
        trial,
        run=run,
        store=store,
        op=op,
        shape=shape,
        dtype=dtype,
        tile=tile,
        loop_order=loop_order,
        kernel=kernel,
        params=_params(param or []),
        device=device,
        trace=trace,
    )
    if form is Format.TABLE:
        print_lines(explanation_lines(found, page_width()))
    else:
        print_records([found.to_dict() if form is Format.JSON else flat_record(found)], form)


def _params(pairs: list[str]) -> dict[str, str]:
    params: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = map(str.strip, pair.partition("="))
        if not equals:
            raise farm.InputError(f"--param takes NAME=VALUE, such as buffers=2, not {pair!r}")
        if params.setdefault(name, value) != value:
            raise farm.InputError(f"--param {name} is given two values")
    return params
