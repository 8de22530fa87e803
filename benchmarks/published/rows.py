"""Reads the published timings whose tiling has columns, and says how each row is simulated.

All that is assumed about a row, such as its chip or the state of its cache, is here.
"""

import re
from functools import lru_cache, partial
from math import prod

from farm import device_sim
from farm.device_sim import Profile
from farm.device_sim.dtypes import DTYPES, dtype_name
from farm.kernels import tiled_of
from farm.ops import OPS
from farm.ops.case import Case
from published.launches import launch_of
from published.probes import Probe, copy_in, long_add

# In the fit. A vendor's kernel is not ours, so its time says less about the chip.
TRUST_WEIGHTS, VENDOR_WEIGHT = {"high": 1.0, "medium": 0.5, "low": 0.3}, 0.6
FLAT_OPS = ("add", "mul", "maximum", "relu", "exp", "gelu", "sigmoid", "cast")
WEIGHT_COPIES = 6  # in rotation, in the aic-matmul harness
# The Triton copies were timed by the host, whose launch and wait add this much. With the two
# largest tiles, halving the work of each program extrapolates to 114 and 125 us for no work.
HOST_US = 120
# That table lacks these columns.
TRITON_COPY_COLUMNS = {"trust": "medium", "source_repo": "shane-kshongmo/vTriton", "note": ""}
PIPES = {"mac": "aic_mac", "mte1": "aic_mte1", "vec": "aiv_vec", "mte3": "aiv_mte3"}

load_profile = lru_cache(device_sim.load_profile)  # thousands of rows name a dozen chips


class CannotExpress(Exception):
    pass


def sizes(text: str) -> tuple[int, ...]:
    return tuple(int(size) for size in text.split("x"))


def chip_of(row: dict) -> Profile:
    """The model named; else the one with the stated cores and, if stated, clock."""
    if "950" in row["chip"]:  # the vendor's own benchmark runs on the smallest
        name = "950dt_9581" if "DT" in row["chip"] else "950pr_9589"
        return load_profile("ascend950" if row["series"].startswith("cb") else f"ascend{name}")
    if named := re.search(r"910b(\d)", row["chip"].lower()):
        return load_profile(f"ascend910b{named[1]}")
    if row["series"].startswith(("mskl", "akg")):
        return load_profile("ascend910b4")
    if "1650 MHz" in row["chip"]:
        return load_profile("ascend910b4").replace(clock_mhz=1650)
    if row.get("cube_cores") == "20" or "20 cube" in row["chip"]:
        return load_profile("ascend910b3")
    return load_profile("ascend910b1" if row["series"].startswith("asc") else "ascend910b2")


def rotating_cache(weight_bytes: int, profile: Profile) -> str:
    return "warm" if WEIGHT_COPIES * weight_bytes < profile.l2_bytes else "cold"


def cache_of(row: dict, profile: Profile) -> str:
    if row["series"] == "aic-matmul":
        return rotating_cache(2 * prod(sizes(row["shape"])[1:]), profile)
    return "warm" if row["cache_state"] == "warm" else "cold"


def matmul_case(row: dict, cache: str, op: str = "matmul", groups: tuple = (), **params) -> Case:
    unstated = "NN" if row["framework"] == "catlass" else "NT"
    transposes = row["transposes"] or unstated
    params |= {"cache": cache, "b_trans": transposes[1] == "T"}
    note, walk, order, tile = row["note"], row["loop_order"], "mnk", ()
    if transposes[0] == "T":
        params["a_trans"] = True
    if transposes == "NZ":
        params["b_format"] = "nz"
    if re.search("no snake|passes|aswt|through UB|MDL", walk + note):
        raise CannotExpress("a tile walk, depth or output path that our kernel lacks")
    if "fp32 output" in note:
        params["out_dtype"] = "float32"
    if row["tile_l0"]:
        (m0, k0, n0), (m1, k1, n1) = sizes(row["tile_l0"]), sizes(row["tile_l1"] or row["tile_l0"])
        a_depth = int(deep[1]) if (deep := re.search(r"kA=(\d+)", note)) else k1
        tile = [[m0, m1], [k0, a_depth, k1], [n0, n1]]
        params["cores"] = row["cores_used"] or "all"
        params["buffers"] = "auto" if row["double_buffer"] == "yes" else 1
    if row["framework"] == "catlass" and tile:
        params["target"] = "catlass"
    if row["framework"] == "catlass" and tile and "(" not in walk:
        m, _, n = sizes(row["shape"])  # the library's examples band the longer side
        walk = f"swizzle(3,{int(m <= n)})"
    if banded := re.match(r"(?:swizzle|interleaved)\((\d+),?(\d?)\)", walk):
        params["swizzle"], order = int(banded[1]), "mnk" if banded[2] == "0" else "nmk"
    if split := re.match(r"split\((\d+),(\d+)\)", walk):
        params["core_grid"] = f"{split[1]}x{split[2]}"
    dtype = "float16" if op == "quant_matmul" else row["dtype"]
    return tiled_of(OPS[op]).case((*groups, *sizes(row["shape"])), dtype, tile, order, **params)


def library_case(name: str, shape: tuple, dtype: str, **params) -> tuple:
    """A library sees elementwise data as flat, and any other as rows."""
    op = OPS.get(name)
    if not op or dtype not in op.dtypes:
        raise CannotExpress(
            f"no op for {name}" + ("" if DTYPES[dtype].is_float else " on integers")
        )
    axis = params.get("axis", -1) % len(shape)
    if name in FLAT_OPS and "b_shape" not in params:
        shape = (prod(shape),)
    elif axis < len(shape) - 1:
        shape = (prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :]))
        params["axis"] = 1
    elif "b_shape" not in params and name != "rope":
        shape = (prod(shape[:-1]), shape[-1])
        params.pop("axis", None)
    return op, tiled_of(op).case(shape, dtype, **params)


def triton_case(
    op: str, shape: tuple, dtype: str, tile: tuple, blocks: int, note: str = ""
) -> tuple:
    """Every source times repeated launches, and leaves buffering to the compiler."""
    params = {"cache": "warm", "dispatch": "blocks", "blocks": blocks, "multibuffer": True}
    case = Case(shape, dtype, params, tile)
    return launch_of(op, case, note), case


def triton_copy_row(row: dict, profile: Profile) -> list[tuple]:
    blocks, share, tile = (int(row[name]) for name in ("programs", "elements_per_program", "tile"))
    return [triton_case("copy", (blocks, share), dtype_name(row["dtype"]), (tile,), blocks)]


def device_us(row: dict) -> float:
    return float(row["time_us"]) - HOST_US * row["series"].startswith("vtriton-copy")


def express(row: dict, cache: str) -> tuple:
    """The op, or probe, and the case that stand for a row."""
    name, note, shape, dtype = row["op"], row["note"], sizes(row["shape"]), dtype_name(row["dtype"])
    if name in ("matmul", "gemm_axpby"):  # the latter's epilogue runs beside the cube
        return OPS["matmul"], matmul_case(row, cache)
    if name == "quant_matmul":
        return OPS[name], matmul_case(row, cache, name)
    if name == "grouped_matmul":
        rows = re.search(r"rows ([\d/]+)", note)[1].split("/")
        return OPS[name], matmul_case(row, cache, name, (len(rows),), group_sizes=" ".join(rows))
    if row["tuned_library"] == "yes":
        if re.search(r"perm=\d{3}", note):
            raise CannotExpress("a transpose of several axes")
        params = {"axis": int(found[1])} if (found := re.search(r"axis=(\d)", note)) else {}
        return library_case(name, shape, dtype, cache=cache, **params)
    if row["framework"] == "triton-ascend":
        blocks = int(re.search(r"grid=(\d+)", note)[1])
        return triton_case(name, shape, dtype, sizes(row["vec_tile"]), blocks, note)
    params = {"cache": cache, "dispatch": "static", "cores": int(row["cores_used"])}
    case = Case(shape, dtype, params, sizes(row["vec_tile"]), row["loop_order"])
    if name.startswith("copy_gm_to_"):
        return Probe(name, partial(copy_in, memory=name[-2:], order=row["loop_order"])), case
    params["buffers"], bypasses = (
        2 if row["double_buffer"] == "yes" else 1,
        "bypass" in row["series"],
    )
    if name == "add4" or bypasses:
        kernel = partial(long_add, inputs=2 if bypasses else 4, bypass_l2=bypasses)
        return Probe(f"long {name}", kernel), case
    return OPS[name], tiled_of(OPS[name]).case([prod(shape)], dtype, case.tile, **params)


def pipe_times(row: dict, uses_cube: bool) -> dict[str, float]:
    """Scalar and fixpipe times are left out: they hold a library's own code, and waiting."""
    names = PIPES | {"mte2": "aic_mte2" if uses_cube else "aiv_mte2"}
    found = re.findall(r"(\w+)_us=([\d.]+)", row["note"])
    return {names[pipe]: float(time) for pipe, time in found if pipe in names}


def tiled_row(row: dict, profile: Profile) -> list[tuple]:
    return [express(row, cache_of(row, profile))]
