"""`farm ops` and `farm devices`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from farm.base.text import as_text, wrapped
from farm.cli.options import FormatOption
from farm.report.text.layout import aligned, cell, page_width, size_text
from farm.report.text.tables import Format, print_lines, print_records

if TYPE_CHECKING:
    from farm.device_sim import Profile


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


def devices(
    name: Annotated[
        str | None, typer.Argument(help="Only this family (A2, A3 or 950), chip or real device.")
    ] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """List the simulated chips by family, and the real devices."""
    from farm.device_sim import builtin_profiles, load_profile
    from farm.device_sim.families import FAMILIES, family_named
    from farm.devices import REAL_DEVICES, real_device

    chips, real_names = [c for f in FAMILIES for c in f.chips(builtin_profiles())], [*REAL_DEVICES]
    if form is not Format.TABLE:  # programs may read these rows by position
        chips = builtin_profiles()
    if name is not None:
        real_names = [real for real in real_names if real == name.strip().lower()]
        family = family_named(name)
        chips = family.chips(chips) if family else [] if real_names else [os.path.expanduser(name)]
    profiles = list(map(load_profile, chips))
    # Looking for a GPU would load torch, so a job does that when it names one.
    real = {
        device.name: f"{device.summary}; runs {', '.join(device.specs)}"
        for device in map(real_device, real_names)
    }
    if form is Format.TABLE:
        sections = [*_chip_lines(profiles)] if profiles else []
        sections += _section("Real devices, whose time is measured", real) if real else ()
        print_lines(sections[:-1])
        return
    records: list[dict[str, Any]] = [
        {"device": p.name, "timing": "simulated", "description": p.description, **p.constants()}
        | {"family": _family_name(p)}
        for p in profiles
    ]
    blank = dict.fromkeys(records[0] if records else ())
    records += [
        {**blank, "device": device, "timing": "measured", "description": description}
        for device, description in real.items()
    ]
    print_records(records, form)


def _family_name(chip: "Profile") -> str | None:
    from farm.device_sim.families import family_of

    return family.name if (family := family_of(chip.name)) else None


def _chip_lines(profiles: "Sequence[Profile]") -> Iterator[str]:
    from farm.device_sim.families import FAMILIES

    header = ["device", "family", "memory", "HBM GB/s", "cube", "vector", "MHz", "UB KiB", "L2 MiB"]
    rows = [
        [
            *(cell(p.name), cell(_family_name(p)), size_text(p.memory_bytes)),
            *(f"{p.hbm_gb_per_s:.0f}", *map(cell, (p.cube_cores, p.vector_cores, p.clock_mhz))),
            *map(cell, (p.ub_bytes >> 10, p.l2_bytes >> 20)),
        ]
        for p in profiles
    ]
    yield "Chips, whose time is simulated"
    yield from (*aligned([header, *rows], right=range(2, len(header))), "")
    shown = set(map(_family_name, profiles))
    if names := {
        ", ".join((family.name, *family.other_names)): family.usual_chip
        for family in FAMILIES
        if family.name in shown
    }:
        yield from _section("As a device, a family's name selects one of its chips", names)
