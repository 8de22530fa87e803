"""Reads all published timings. Each family has a file with columns of its own.

A function for each says which kernels a row's time covers. All that is assumed about a row is here
or in rows.py.
"""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from farm.base.errors import InputError
from farm.board.measurement import Measurement, Skipped
from farm.board.times.board_file import read_board_file
from farm.device_sim import Profile, RuleViolation
from farm.device_sim.dtypes import dtype_name
from farm.kernels import tiled_of
from farm.ops import OPS
from published.rows import (
    TRITON_COPY_COLUMNS,
    TRUST_WEIGHTS,
    VENDOR_WEIGHT,
    CannotExpress,
    chip_of,
    device_us,
    library_case,
    pipe_times,
    rotating_cache,
    sizes,
    tiled_row,
    triton_copy_row,
)

SWEEPS = "more/sweeps.csv"
UNTIMED_MERGE_US = {"tlo-decode-splits": 4}  # its source timed this kernel apart, at 3 to 5 us
UNSTATED_PARAMS = {"tlo-exp": {"buffers": 1}}  # its toolchain overlaps no copy with arithmetic
LEAST_ATTENTION_US = 150  # under this, the aic harness times its own Python
VECTOR_NAMES = {
    **{"swi_glu": "swiglu", "dequant_swiglu_quant": "swiglu_quant", "rmsnorm": "rms_norm"},
    **{"add_rms_norm_dynamic_quant": "add_rms_norm_quant", "rotarypositionembedding": "rope"},
}


@dataclass(frozen=True)
class Row:
    """The first of its kernels is the one that it is filed under. Each has the whole row's time."""

    kernels: tuple[Measurement, ...]


def case_of(name: str, shape: tuple, dtype: str, *tile: object, **params: object) -> tuple:
    return OPS[name], tiled_of(OPS[name]).case(shape, dtype, *tile, **params)


def cache_state(row: dict) -> str:
    return "warm" if row["cache_state"] == "warm" else "cold"


def product_shape(row: dict) -> tuple[int, ...]:
    return tuple(int(row[name]) for name in "mkn")


def matmul_row(row: dict, profile: Profile) -> list[tuple]:
    _, k, n = shape = product_shape(row)
    a_trans, b_trans = (letter == "T" for letter in row["transposes"] or "NT")
    cache = rotating_cache(2 * k * n, profile) if row["series"].startswith("aic") else "cold"
    return [case_of("matmul", shape, row["dtype"], a_trans=a_trans, b_trans=b_trans, cache=cache)]


def quantised_row(row: dict, profile: Profile) -> list[tuple]:
    scheme, (m, k, n) = row["dtype"].split()[0], product_shape(row)
    if not scheme.startswith("w"):
        raise CannotExpress("8-bit and 4-bit floats")
    dtype, batch = row["out_dtype"] or "bf16", int(row["batch"] or 1)
    shape = (m, k, n) if batch == 1 else (batch, m, k, n)
    if row["series"] != "aic-w8a8":
        return [case_of("quant_matmul", shape, dtype, scheme=scheme)]
    cache = rotating_cache(k * n, profile)  # vllm-ascend keeps these weights as NZ
    return [
        case_of("quant_matmul", shape, dtype, cache=cache, b_format="nz"),
        case_of("dynamic_quant", (m, k), dtype, cache="warm"),
    ]


def grouped_row(row: dict, profile: Profile) -> list[tuple]:
    if "fp8" in row["dtype"] or "fp4" in row["dtype"]:
        raise CannotExpress("8-bit and 4-bit floats")
    groups, k, n = (int(row[name]) for name in ("groups", "k", "n"))
    if row["op"] == "grouped_matmul":
        shape = (groups, int(row["m"]), k, n)
        return [case_of("grouped_matmul", shape, row["dtype"], group_sizes=row["group_sizes"])]
    # Routing is not recorded, so this card gets its mean share of the rows.
    rows = max(1, round(int(row["tokens"]) * int(row["topk"]) * groups / int(row["experts"])))
    is_quantised = row["dtype"] == "w8a8"
    params = {"group_sizes": "random"} | (
        {"scheme": "w8a8", "b_format": "nz"} if is_quantised else {}
    )
    return [
        case_of("grouped_matmul", (groups, rows, k, 2 * n), "bf16", **params),
        case_of("swiglu_quant" if is_quantised else "swiglu", (rows, 2 * n), "bf16", cache="warm"),
        case_of("grouped_matmul", (groups, rows, n, k), "bf16", **params),
    ]


def attention_row(row: dict, profile: Profile) -> list[tuple]:
    if row["series"].startswith("aic") and float(row["time_us"]) < LEAST_ATTENTION_US:
        raise CannotExpress("a time that its source says to distrust")
    shape = tuple(int(row[name]) for name in ("batch", "heads", "q_len", "kv_len", "head_dim"))
    params = {"kv_heads": row["kv_heads"], "page_size": row["page_size"] or 0}
    params |= {"causal": row["causal"], "v_size": row["v_dim"] or "same"}
    return [case_of("attention", shape, row["dtype"], cache=cache_state(row), **params)]


def vector_row(row: dict, profile: Profile) -> list[tuple]:
    name = VECTOR_NAMES.get(row["op"].lower(), row["op"].lower())
    shape, inputs = sizes(row["shape"]), row["input_shapes"].split(";")
    attributes, params = dict(re.findall(r"(\w+)=(\S+)", row["attrs"])), {}
    if name == "softmax":
        params["axis"] = int(attributes["dim"])
    elif name == "swiglu" and int(attributes.get("dim", -1)) % len(shape) < len(shape) - 1:
        raise CannotExpress("a swiglu along a leading axis")
    elif name == "cast":
        params["out_dtype"] = attributes["to"]
    elif name == "rope":
        shape = (shape[0] * shape[1], *shape[2:])
    elif name in ("add", "mul", "maximum") and inputs[1:] != inputs[:1]:
        params["b_shape"] = inputs[1] if inputs[1:] else "1"
    return [library_case(name, shape, dtype_name(row["dtype"]), **params)]


def pypto_row(row: dict, profile: Profile) -> list[tuple]:
    params = {"target": "pypto", "cache": cache_state(row)}
    if row["vec_tile"]:
        return [
            case_of(row["op"], sizes(row["shape"]), row["dtype"], sizes(row["vec_tile"]), **params)
        ]
    if row["op"] != "matmul":
        raise CannotExpress(
            "a fused graph whose tiles are not stated, or a cost of another runtime"
        )
    tile = [[int(size) for size in axis[2:].split("/")] for axis in row["cube_tile"].split()]
    if "one call" in row["note"]:  # the source takes so large a product in a loop
        params |= {"target": "any", "dispatch": "pypto"}
    return [case_of("matmul", sizes(row["shape"]), row["dtype"], tile, **params)]


READERS = {
    "calibration.csv": tiled_row,
    "more/tiled.csv": tiled_row,
    "more/pypto.csv": pypto_row,
    "more/matmul.csv": matmul_row,
    "more/quant_matmul.csv": quantised_row,
    "more/grouped_matmul.csv": grouped_row,
    "more/attention.csv": attention_row,
    "more/vector.csv": vector_row,
    "more/triton_copy.csv": triton_copy_row,
}


def read_tables(folder: Path) -> tuple[list[Row], list[Skipped]]:
    rows, skipped = [], []
    for name, reader in READERS.items():
        with (folder / name).open(encoding="utf-8", newline="") as file:
            for line, row in enumerate(csv.DictReader(file), start=2):
                row |= TRITON_COPY_COLUMNS if reader is triton_copy_row else {}
                profile, place = chip_of(row), f"{name}:{line}"
                try:
                    kernels = [
                        _measurement(row, place, profile, *kernel)
                        for kernel in reader(row, profile)
                    ]
                    rows.append(Row(tuple(kernels)))
                except (CannotExpress, InputError, RuleViolation) as reason:
                    skipped.append(Skipped(place, str(reason)))
    return [*rows, *_sweep_rows(folder, skipped)], skipped


def thinned(rows: list[Row], most_per_series: int) -> list[Row]:
    """A longer series with no tiles keeps only so many rows, evenly spaced."""
    by_series, kept = defaultdict(list), []
    for row in rows:
        first = row.kernels[0]
        by_series[first.place.partition(":")[0], first.series].append(row)
    for series in by_series.values():
        count = len(series) if series[0].kernels[0].case.tile else min(len(series), most_per_series)
        kept += [series[number * len(series) // count] for number in range(count)]
    return kept


def _sweep_rows(folder: Path, skipped: list[Skipped]) -> Iterator[Row]:
    """This file has the form that `farm validate` reads."""
    with (folder / SWEEPS).open(encoding="utf-8", newline="") as file:
        origins = {row["series"]: row["origin"] for row in csv.DictReader(file)}
    board = read_board_file(folder / SWEEPS)
    skipped += board.skipped
    for row in board.measurements:
        weight = TRUST_WEIGHTS["medium"] * (1 if row.case.tile else VENDOR_WEIGHT)
        source = _source(row.series, origins[row.series], row.case)
        time_us = row.time_us + UNTIMED_MERGE_US.get(row.series, 0) * _is_split(row)
        case = replace(row.case, params={**row.case.params, **UNSTATED_PARAMS.get(row.series, {})})
        place = f"{SWEEPS}:{row.place.rpartition(':')[2]}"
        yield Row(
            (replace(row, place=place, source=source, case=case, weight=weight, time_us=time_us),)
        )


def _is_split(row: Measurement) -> bool:
    return row.case.params.get("kv_splits", 1) > 1


def _source(series: str, repository: str, case: object) -> str:
    """One source holds all of PyPTO's vector rows, so each of its series is left out by itself."""
    return series if case.params["dispatch"] == "pypto" else repository


def _measurement(row: dict, place: str, profile: Profile, op: object, case: object) -> Measurement:
    weight = TRUST_WEIGHTS[row["trust"]] * (1 if case.tile else VENDOR_WEIGHT)
    return Measurement(
        place=place,
        series=row["series"],
        source=_source(row["series"], row["source_repo"], case),
        profile=profile,
        op=op,
        case=case,
        program=None if op in OPS.values() else op.build(case, profile),
        time_us=device_us(row),
        pipe_us=pipe_times(row, op.name == "matmul"),
        weight=0.0 if "RANK ONLY" in row["note"] else weight,
    )
