"""`farm ops` and `farm devices`."""

from collections.abc import Iterator
from typing import Any

from farm.cli.options import FormatOption
from farm.report.tables import Format, print_lines, print_records
from farm.report.text import as_text, page_width, wrapped


def ops(form: FormatOption = Format.TABLE) -> None:
    """List each op's axes, tile form, kernels and params."""
    from farm.ops import OPS

    records = [
        {
            "op": op.name,
            "summary": op.summary,
            "ranks": list(op.ranks),
            "shape_axes": op.shape_axes(op.ranks[-1]),
            "tile_axes": op.tile_form.axes(op.ranks[-1]),
            "tile_form": op.tile_form.description,
            "loop_order": op.loop_axes(op.ranks[-1]),
            "dtypes": op.dtypes,
            "kernels": list(op.kernels),
            "params": [
                {"name": p.name, "default": p.default, "of_problem": p.of_problem, "help": p.help}
                for p in op.params.values()
            ],
        }
        for op in OPS.values()
    ]
    if form is not Format.TABLE:
        print_records(records, form)
        return
    for record in records:
        print_lines(_op_lines(record, page_width()))
    print("Params show their defaults. Those marked * belong to the problem.")


def _op_lines(op: dict[str, Any], width: int) -> Iterator[str]:
    ranks = f"{op['ranks'][0]} to {op['ranks'][-1]} sizes"
    entries = {
        "shapes": f"{ranks}; at most {', '.join(op['shape_axes'])}",
        "tiles": f"{op['tile_form']}; as a grid: {', '.join(op['tile_axes'])}",
        "loop_orders": f"any order of {op['loop_order']}, or of the axes that the shape has",
        "dtypes": ", ".join(op["dtypes"]),
        "kernel": ", ".join(op["kernels"]),
    }
    for param in op["params"]:
        name = f"{param['name']}={as_text(param['default'])}{' *' * param['of_problem']}"
        entries[name] = param["help"]
    yield from wrapped(f"{op['op']}: {op['summary']}", width)
    column = 2 + max(map(len, entries))
    for name, text in entries.items():
        yield from wrapped(name.ljust(column) + text, width, "  ", hanging=" " * column)
    yield ""


def devices(form: FormatOption = Format.TABLE) -> None:
    """List the built-in device profiles."""
    from farm.device_sim import builtin_profiles, load_profile

    profiles = [load_profile(name) for name in builtin_profiles()]
    if form is not Format.TABLE:
        records = [
            {"device": p.name, "timing": "simulated", "description": p.description, **p.constants()}
            for p in profiles
        ]
    else:
        records = [
            {
                "device": p.name,
                "timing": "simulated",
                "cube": p.cube_cores,
                "vector": p.vector_cores,
                "MHz": p.clock_mhz,
                "UB KiB": p.ub_bytes >> 10,
                "L1 KiB": p.l1_bytes >> 10,
                "L2 MiB": p.l2_bytes >> 20,
                "HBM GB/s": p.hbm_gb_per_s,
            }
            for p in profiles
        ]
    print_records(records, form)
