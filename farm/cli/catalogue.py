"""`farm ops` and `farm devices`."""

from collections.abc import Iterable, Iterator
from typing import Any

from farm.base.text import as_text, wrapped
from farm.cli.options import FormatOption
from farm.report.text.layout import page_width
from farm.report.text.tables import Format, print_lines, print_records


def ops(form: FormatOption = Format.TABLE) -> None:
    """List each op's axes, tile form, kernels and params."""
    from farm.devices import REAL_DEVICES, real_device
    from farm.devices.measured_kernel import REPEATS
    from farm.kernels import kernels_of, params_of, swept_of
    from farm.ops import OPS

    records: list[dict[str, Any]] = [
        {
            "op": op.name,
            "summary": op.summary,
            "ranks": list(op.ranks),
            "shape_axes": op.shape_axes(op.ranks[-1]),
            "tile_axes": swept_of(op).tile_form.axes(op.ranks[-1]),
            "tile_form": swept_of(op).tile_form.description,
            "loop_order": swept_of(op).loop_axes(op.ranks[-1]),
            "dtypes": op.dtypes,
            "kernels": list(kernels_of(op)),
            "params": [
                {"name": p.name, "default": p.default, "of_problem": p.of_problem, "help": p.help}
                for p in params_of(op).values()
            ],
            "real_kernels": [
                {
                    "device": device,
                    "kernel": name,
                    "summary": kernel.summary,
                    "dtypes": kernel.dtypes,
                    "takes": ["tiles"] * bool(kernel.auto_tiles)
                    + ["loop_orders"] * kernel.takes_order
                    + list(kernel.params),
                }
                for device in REAL_DEVICES
                for name, kernel in real_device(device).specs.get(op.name, {}).items()
            ],
        }
        for op in OPS.values()
    ]
    if form is not Format.TABLE:
        print_records(records, form)
        return
    computing = [params_of(op) for op in OPS.values() if not op.is_communication]
    shared = [p for p in records[0]["params"] if all(p["name"] in each for each in computing)]
    print_lines(_section("Every op but communication has these params", _param_entries(shared)))
    # Ops that differ only in what they compute share one description.
    families: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for record in records:
        own = _param_entries(param for param in record["params"] if param not in shared)
        entries = tuple((_op_entries(record) | own).items())
        families.setdefault(entries, []).append(f"{record['op']}: {record['summary']}")
    for entries, headings in families.items():
        print_lines(_section("\n".join(headings), dict(entries)))
    for device in REAL_DEVICES:
        print_lines(_section(f"Kernels on {device}", _real_entries(records, device)))
    print_lines(_section("Real devices also take", {f"repeats={REPEATS.default}": REPEATS.help}))
    print("Params show their defaults. Those marked * belong to the problem.")


def _real_entries(records: Iterable[dict[str, Any]], device: str) -> dict[str, str]:
    return {
        f"{record['op']} {kernel['kernel']}": "; ".join(
            [kernel["summary"], ", ".join(kernel["dtypes"]), "takes " + ", ".join(kernel["takes"])]
        )
        for record in records
        for kernel in record["real_kernels"]
        if kernel["device"] == device
    }


def _op_entries(op: dict[str, Any]) -> dict[str, str]:
    fewest, most, axes = op["ranks"][0], op["ranks"][-1], ", ".join(op["shape_axes"])
    if not op["tile_axes"]:
        kernel = f"{op['kernels'][0]}, timed from the chip profile; nothing to tune or to check"
        return {"shapes": axes, "dtypes": ", ".join(op["dtypes"]), "kernel": kernel}
    return {
        "shapes": axes if fewest == most else f"{fewest} to {most} sizes; at most {axes}",
        "tiles": f"{op['tile_form']}; as a grid: {', '.join(op['tile_axes'])}",
        "loop_orders": f"any order of {op['loop_order']}, or of the axes that the shape has",
        "dtypes": ", ".join(op["dtypes"]),
        "kernel": ", ".join(op["kernels"]),
    }


def _param_entries(params: Iterable[dict[str, Any]]) -> dict[str, str]:
    return {
        f"{p['name']}={as_text(p['default'])}{' *' * p['of_problem']}": p["help"] for p in params
    }


def _section(heading: str, entries: dict[str, str]) -> Iterator[str]:
    width, column = page_width(), 2 + max(map(len, entries))
    for line in heading.splitlines():
        yield from wrapped(line, width)
    for name, text in entries.items():
        yield from wrapped(name.ljust(column) + text, width, "  ", hanging=" " * column)
    yield ""


def devices(form: FormatOption = Format.TABLE) -> None:
    """List the built-in chip profiles, and the real devices."""
    from farm.device_sim import builtin_profiles, load_profile
    from farm.devices import REAL_DEVICES, real_device

    profiles = [load_profile(name) for name in builtin_profiles()]
    if form is not Format.TABLE:
        records: list[dict[str, Any]] = [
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
                "L2 MiB": p.l2_bytes >> 20,
                "HBM GB/s": p.hbm_gb_per_s,
            }
            for p in profiles
        ]
    # Looking for a GPU would load torch, so a job does that when it names one.
    real = {
        device.name: f"{device.summary}; runs {', '.join(device.specs)}"
        for device in map(real_device, REAL_DEVICES)
    }
    if form is Format.TABLE:
        print_records(records, form)
        print_lines(["", *_section("Real devices, whose time is measured", real)][:-1])
        return
    blank = dict.fromkeys(records[0])
    records += [
        {**blank, "device": name, "timing": "measured", "description": description}
        for name, description in real.items()
    ]
    print_records(records, form)
