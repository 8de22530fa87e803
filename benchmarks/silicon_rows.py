"""Reads the table of published board timings, and says how each row is simulated.

All that is assumed about a row, such as its chip or the state of its cache, is here.
"""

import csv
import re
from functools import partial
from math import prod
from pathlib import Path

from silicon_probes import Probe, chain, copy_in, grouped_matmul, triton_broadcast, triton_reduce

from farm.analysis.calibration.measurement import Measurement, Skipped
from farm.device_sim import Profile, load_profile
from farm.device_sim.dtypes import DTYPES, dtype_name
from farm.ops import OPS, Case
from farm.ops.elementwise import Elementwise

# In the fit. A vendor's kernel is not ours, so its time says less about the chip.
TRUST_WEIGHTS, VENDOR_WEIGHT = {"high": 1.0, "medium": 0.5}, 0.6
WEIGHT_COPIES = 6  # in rotation, in the aic-matmul harness
PIPES = {"mac": "aic_mac", "mte1": "aic_mte1", "vec": "aiv_vec", "mte3": "aiv_mte3"}


class CannotExpress(Exception):
    pass


def sizes(text: str) -> tuple[int, ...]:
    return tuple(int(size) for size in text.split("x"))


def chip_of(row: dict) -> Profile:
    """The model named; else the one with the stated cores and, if stated, clock."""
    if named := re.search(r"910b(\d)", row["chip"].lower()):
        return load_profile(f"ascend910b{named[1]}")
    if row["series"].startswith(("mskl", "akg")):
        return load_profile("ascend910b4")
    if "1650 MHz" in row["chip"]:
        return load_profile("ascend910b4").replace(clock_mhz=1650)
    if row["cube_cores"] == "20":
        return load_profile("ascend910b3")
    return load_profile("ascend910b1" if row["series"].startswith("asc") else "ascend910b2")


def cache_of(row: dict, profile: Profile) -> str:
    shape, element_bytes = sizes(row["shape"]), DTYPES[dtype_name(row["dtype"])].size_bytes
    if row["series"] == "aic-matmul":
        return (
            "warm" if WEIGHT_COPIES * prod(shape[1:]) * element_bytes < profile.l2_bytes else "cold"
        )
    if row["framework"] == "triton-ascend":  # timed over repeated launches
        return "warm"
    return "warm" if row["cache_state"] == "warm" else "cold"


def matmul_case(row: dict, cache: str) -> Case:
    params = {"cache": cache, "b_trans": row["transposes"] in ("NT", "")}
    note, walk, order, tile = row["note"], row["loop_order"], "mnk", ()
    if row["transposes"] == "NZ":
        params["b_format"] = "nz"
    if "no snake" in walk or "passes" in walk or "kB not stated" in note:
        raise CannotExpress("a tile walk or depth that our kernel lacks")
    if "fp32 output" in note:
        params["out_dtype"] = "float32"
    if row["tile_l0"]:
        (m0, k0, n0), (m1, k1, n1) = sizes(row["tile_l0"]), sizes(row["tile_l1"] or row["tile_l0"])
        a_depth = int(deep[1]) if (deep := re.search(r"kA=(\d+)", note)) else k1
        tile = [[m0, m1], [k0, a_depth, k1], [n0, n1]]
        params["cores"] = int(row["cores_used"])
        params["buffers"] = "auto" if row["double_buffer"] == "yes" else 1
    elif row["tuned_library"] == "no":
        raise CannotExpress("a hand-written kernel whose tile is not stated")
    if row["framework"] == "catlass" and not walk:  # the library's examples band the longer side
        m, _, n = sizes(row["shape"])
        walk = f"swizzle(3,{int(m <= n)})"
    if banded := re.match(r"(?:swizzle|interleaved)\((\d+),?(\d?)\)", walk):
        params["swizzle"], order = int(banded[1]), "mnk" if banded[2] == "0" else "nmk"
    if split := re.match(r"split\((\d+),(\d+)\)", walk):
        params["core_grid"] = f"{split[1]}x{split[2]}"
    return OPS["matmul"].case(sizes(row["shape"]), row["dtype"], tile, order, **params)


def express(row: dict, cache: str) -> tuple:
    """The op, or probe, and the case that stand for a row."""
    name, note, shape, dtype = row["op"], row["note"], sizes(row["shape"]), dtype_name(row["dtype"])
    if name == "matmul":
        return OPS[name], matmul_case(row, cache)
    if name == "grouped_matmul":
        groups = [int(rows) for rows in re.search(r"rows ([\d/]+)", note)[1].split("/")]
        return Probe(name, partial(grouped_matmul, groups=groups)), matmul_case(row, cache)
    if row["tuned_library"] == "yes":
        if name in OPS and dtype in OPS[name].dtypes and not re.search(r"perm=\d{3}", note):
            params = {"axis": int(found[1])} if (found := re.search(r"axis=(\d)", note)) else {}
            if isinstance(OPS[name], Elementwise):  # a library sees its data as flat
                shape = (prod(shape),)
            return OPS[name], OPS[name].case(shape, dtype, cache=cache, **params)
    elif row["series"] == "vtriton" and name in OPS:
        tile = (1,) * (len(shape) - 1) + sizes(row["vec_tile"])
        return OPS[name], OPS[name].case(shape, dtype, tile, cache=cache, dispatch="blocks")
    elif row["vec_tile"]:
        params = {"cache": cache, "dispatch": "static", "cores": int(row["cores_used"])}
        case = Case(shape, dtype, params, sizes(row["vec_tile"]), row["loop_order"])
        if name.startswith("copy_gm_to_"):
            return Probe(name, partial(copy_in, memory=name[-2:], order=row["loop_order"])), case
        if row["framework"] == "ascendc":
            params["buffers"] = 2 if row["double_buffer"] == "yes" else 1
            inputs = {"add4": 4, "relu": 1}.get(name, 2)
            options = {
                "function": name.rstrip("4"),
                "inputs": inputs,
                "bypass_l2": "bypass" in note,
            }
            return Probe(name, partial(chain, **options)), case
        params |= {"dispatch": "blocks", "blocks": int(re.search(r"grid=(\d+)", note)[1])}
        if name.endswith("_broadcast"):
            other = sizes(re.search(r"operand (\w+)", note)[1])
            options = {"function": name[:3], "other": other, "blocks": params["blocks"]}
            return Probe(name, partial(triton_broadcast, **options)), case
        if "reduce" in name:
            options = {"axis": int("axis=0" not in note), "sigmoid": "sigmoid" in name}
            return Probe(name, partial(triton_reduce, blocks=params["blocks"], **options)), case
    raise CannotExpress(
        f"no op or probe for {name}" + ("" if DTYPES[dtype].is_float else " on integers")
    )


def pipe_times(row: dict) -> dict[str, float]:
    """Scalar and fixpipe times are left out: they hold a library's own code, and waiting."""
    names = PIPES | {"mte2": "aic_mte2" if row["op"] == "matmul" else "aiv_mte2"}
    found = re.findall(r"(\w+)_us=([\d.]+)", row["note"])
    return {names[pipe]: float(time) for pipe, time in found if pipe in names}


def read_table(path: Path) -> tuple[list[Measurement], list[Skipped]]:
    measurements, skipped = [], []
    with path.open(encoding="utf-8", newline="") as file:
        for line, row in enumerate(csv.DictReader(file), start=2):
            profile, place = chip_of(row), f"{path.name}:{line}"
            try:
                op, case = express(row, cache_of(row, profile))
            except CannotExpress as reason:
                skipped.append(Skipped(place, str(reason)))
                continue
            weight = TRUST_WEIGHTS[row["trust"]]
            weight *= VENDOR_WEIGHT if row["tuned_library"] == "yes" else 1
            measurements.append(
                Measurement(
                    place=place,
                    series=row["series"],
                    source=row["source_repo"],
                    profile=profile,
                    op=op,
                    case=case,
                    time_us=float(row["time_us"]),
                    pipe_us=pipe_times(row),
                    weight=0.0 if "RANK ONLY" in row["note"] else weight,
                )
            )
    return measurements, skipped
