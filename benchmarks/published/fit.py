"""Fits each family of chips to its rows, and predicts every row without its own source."""

import multiprocessing
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from farm.base.yaml_file import read_yaml
from farm.board.agreement.fit import Fit, constants_of, profile_text, scaled
from farm.board.agreement.predict import predict, program_of
from farm.board.measurement import Prediction, Skipped
from farm.device_sim import Profile, load_profile
from published.probes import Probe
from published.tables import Row, thinned
from published.trust import error_in_sweeps, grouped

PROFILES = Path(__file__).parents[2] / "farm" / "device_sim" / "profiles"
FAMILIES = ("_atlas_a2", "_ascend950")
FIT_FILES = [PROFILES / f"{family}_fit.yaml" for family in FAMILIES]
_ASSUMED = read_yaml(PROFILES / "_atlas_a2.yaml").data["assumed"]
NAMES = list(_ASSUMED)[list(_ASSUMED).index("hbm_gb_per_s") : -1]
PYPTO_NAMES = ("runtime_start_us", "task_schedule_us", "short_store_cycles")  # no 950 row has them
ONLY_950_NAMES = ("l0c_unaligned_bytes_per_cycle",)
ROWS_PER_SERIES = 14  # in a fit, of a series with no tiles. Some have hundreds
MOST_INSTRUCTIONS = 30_000  # in a fit, for a row that is one of many alike
# These have an offset that is not the chip's, or a host's clock, or other work running beside them.
NOT_FITTED = ("cat-b4-grouped", "gc-", "prof-", "aic-prefill", "aic-decode", "vtriton-copy")
# These use a method, or a tile, that we know to differ from the one that stands for it.
NOT_FITTED += (
    "cat-quant",
    *("ptoisa-fa-x86", "ptoisa-fa-aarch64", "ptoisa-fa-long"),
    "cb-transpose",
    "cb-softmax",
    "cb-exp",
    "cb-rms",
    "cb-d",
    "cb-add",
)
LEAST_CHANGE = 0.005  # a constant that the rows move by less stays assumed

_work: Callable | None = None


def _do_work(item: object) -> object:
    return _work(item)


def in_parallel(work: Callable, items: Iterable) -> list:
    """Forked processes inherit `work` and the items, so neither need be pickled."""
    global _work
    items = list(items)
    if (processes := len(os.sched_getaffinity(0))) == 1:
        return list(map(work, items))
    _work = lambda number: work(items[number])  # noqa: E731
    with multiprocessing.get_context("fork").Pool(processes) as pool:
        return pool.map(_do_work, range(len(items)), chunksize=1)


def predicted(rows: list[Row]) -> list[Prediction | Skipped]:
    """One prediction for each row, with the time of all its kernels."""

    def work(row: Row) -> Prediction | Skipped:
        found = list(map(predict, row.kernels))
        if skipped := [result for result in found if isinstance(result, Skipped)]:
            return skipped[0]
        return replace(found[0], measurement=None, time_us=sum(each.time_us for each in found))

    return [
        result if isinstance(result, Skipped) else replace(result, measurement=row.kernels[0])
        for row, result in zip(rows, in_parallel(work, rows), strict=True)
    ]


def shortened(row: Prediction) -> Prediction:
    """For the fit only: a part of a long, steady run, with that part of its time."""
    measured, case, shape = row.measurement, row.case, list(row.case.shape)
    if measured.series.endswith("mm-steps") and case.params["cores"] == 1:
        axis, parts, cache = 0, 4096 // case.tile[0][0], "warm"  # the whole run is mostly hits
    elif measured.series.startswith("pto-"):
        axis, parts, cache = 2, 2 if case.loop_order == "mnk" else 4, "cold"  # B never fits in L2
    elif case.tile == (1, 64):
        axis, parts, cache = 0, 16, "cold"
    else:
        return row
    shape[axis] //= parts
    pipe_us = {pipe: time_us / parts for pipe, time_us in measured.pipe_us.items()}
    case = replace(case, shape=tuple(shape), params={**case.params, "cache": cache})
    part = replace(measured, time_us=measured.time_us / parts, pipe_us=pipe_us)
    if isinstance(measured.op, Probe):
        part = replace(part, program=measured.op.build(case, measured.profile))
    return replace(row, case=case, measurement=part)


def is_quick(row: Prediction) -> bool:
    """Whether a fit can afford to simulate the row some hundred times."""
    measured = row.measurement
    if measured.case.tile and not measured.series.startswith("catold"):
        return True
    most = MOST_INSTRUCTIONS * (8 if measured.case.tile else 1)
    return program_of(measured, row.case).estimated_instructions <= most


def starting_values(is_950: bool) -> dict[str, float]:
    if not is_950:
        return {name: _ASSUMED[name] for name in NAMES}
    start = (
        load_profile("ascend910b1").constants()
        | read_yaml(PROFILES / "_ascend950.yaml").data["assumed"]
    )
    return {name: start[name] for name in (*NAMES, *ONLY_950_NAMES) if name not in PYPTO_NAMES}


def unfitted(profile: Profile, start: dict[str, float]) -> Profile:
    """The chip at the fit's starting values. One with an HBM rate of its own keeps it."""
    basis = profile.basis | dict.fromkeys(start, "fitted")
    if profile.name.startswith(("ascend910b4", "ascend950dt")):
        start, basis["hbm_gb_per_s"] = start | {"hbm_gb_per_s": profile.hbm_gb_per_s}, "specified"
    return profile.replace(**start, basis=basis)


def on_profiles(rows: list[Row], change: Callable) -> list[Row]:
    return [
        Row(tuple(replace(kernel, profile=change(kernel)) for kernel in row.kernels))
        for row in rows
    ]


def refit(rows: list[Row], is_950: bool) -> list[Prediction | Skipped]:
    """Write a family's fitted profile. Returns its rows, each predicted without its source."""
    start = starting_values(is_950)
    rows = [row for row in rows if row.kernels[0].profile.is_950 == is_950]
    rows = on_profiles(rows, lambda measured: unfitted(measured.profile, start))
    alone = [row for row in thinned(rows, ROWS_PER_SERIES) if len(row.kernels) == 1]
    found = predicted([row for row in alone if not row.kernels[0].series.startswith(NOT_FITTED)])
    usable = [row for row in found if isinstance(row, Prediction) and is_quick(row)]
    problem = Fit(list(map(shortened, usable)), list(start))
    problem.map = in_parallel
    factors, family = problem.factors(), FAMILIES[is_950]
    fitted = constants_of(unfitted(load_profile("ascend910b1"), start), factors)
    fitted = {
        name: value for name, value in fitted.items() if abs(factors[name] - 1) > LEAST_CHANGE
    }
    print(f"{family}, from {len(problem.rows)} rows: {fitted}", file=sys.stderr)

    sources = grouped(problem.rows, lambda row: row.source)
    without = dict(zip(sources, in_parallel(problem.quick_factors, sources.values()), strict=True))
    unseen = predicted(
        on_profiles(rows, lambda row: scaled(row.profile, without.get(row.source, factors)))
    )
    if error := error_in_sweeps([row for row in unseen if isinstance(row, Prediction)]):
        fitted["time_error"] = error
    description = "Fitted to published board timings by benchmarks/silicon.py"
    FIT_FILES[is_950].write_text(profile_text(family, description, fitted))
    return unseen
