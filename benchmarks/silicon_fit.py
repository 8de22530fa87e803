"""Fits each family of chips to its rows, and predicts every row without its own source."""

import multiprocessing
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from silicon_probes import Probe
from silicon_tables import Row
from silicon_trust import error_in_sweeps

from farm.base.yaml_file import read_yaml
from farm.board.agreement.fit import Fit, constants_of, profile_text, scaled
from farm.board.agreement.predict import predict, program_of
from farm.board.measurement import Prediction, Skipped
from farm.device_sim import Profile, load_profile

PROFILES = Path(__file__).parents[1] / "farm" / "device_sim" / "profiles"
_ASSUMED = read_yaml(PROFILES / "_atlas_a2.yaml").data["assumed"]
NAMES = list(_ASSUMED)[list(_ASSUMED).index("hbm_gb_per_s") : -1]
PYPTO_NAMES = ("runtime_start_us", "task_schedule_us", "short_store_cycles")  # no 950 row has them
ONLY_950_NAMES = ("l0c_unaligned_bytes_per_cycle",)
MOST_INSTRUCTIONS = 30_000  # in a fit, for a row that is one of many alike
# These have an offset that is not the chip's, or a host's clock, or other work running beside them.
NOT_FITTED = ("cat-b4-grouped", "gc-", "prof-", "aic-prefill", "aic-decode", "vtriton-copy")
# These use a method, or a tile, that we know to differ from the one that stands for it.
NOT_FITTED += (
    "cat-quant",
    "ptoisa-fa",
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
    _work = lambda number: work(items[number])  # noqa: E731
    with multiprocessing.get_context("fork").Pool() as pool:
        return pool.map(_do_work, range(len(items)), chunksize=1)


def predicted(rows: list[Row], like: list | None = None) -> list[list[Prediction | Skipped]]:
    """Each kernel of each row. With `like`, earlier predictions, each keeps its tile."""

    def work(number: int) -> list:
        kernels = rows[number].kernels
        cases = [result.case for result in like[number]] if like else [None] * len(kernels)
        found = map(predict, kernels, cases)
        return [
            result if isinstance(result, Skipped) else replace(result, measurement=None)
            for result in found
        ]

    return [
        [
            result if isinstance(result, Skipped) else replace(result, measurement=kernel)
            for result, kernel in zip(found, row.kernels, strict=True)
        ]
        for row, found in zip(rows, in_parallel(work, range(len(rows))), strict=True)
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


def informs_the_fit(row: Prediction) -> bool:
    measured = row.measurement
    if measured.series.startswith(NOT_FITTED):
        return False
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


def on_profiles(rows: list[list[Prediction]], change: Callable) -> list[Row]:
    return [
        Row(
            tuple(replace(kernel.measurement, profile=change(kernel.measurement)) for kernel in row)
        )
        for row in rows
    ]


def refit(rows: list[list[Prediction]], is_950: bool) -> list:
    """Write a family's fitted profile. Returns its rows, each predicted without its source."""
    start = starting_values(is_950)
    rows = [row for row in rows if row[0].measurement.profile.is_950 == is_950]
    rows = predicted(
        on_profiles(rows, lambda measured: unfitted(measured.profile, start)), like=rows
    )
    alone = [row[0] for row in rows if len(row) == 1]
    problem = Fit([shortened(row) for row in alone if informs_the_fit(row)], list(start))
    problem.map = in_parallel
    factors, family = problem.factors(), "_ascend950" if is_950 else "_atlas_a2"
    fitted = constants_of(unfitted(load_profile("ascend910b1"), start), factors)
    fitted = {
        name: value for name, value in fitted.items() if abs(factors[name] - 1) > LEAST_CHANGE
    }
    description = "Fitted to published board timings by benchmarks/silicon.py"

    by_source = dict.fromkeys((row[0].measurement.source for row in rows), factors)
    sources = sorted({row.source for row in problem.rows})
    without = ([row for row in problem.rows if row.source == source] for source in sources)
    by_source |= zip(sources, in_parallel(problem.factors, without), strict=True)
    unseen = predicted(
        on_profiles(rows, lambda measured: scaled(measured.profile, by_source[measured.source])),
        rows,
    )
    if error := error_in_sweeps(whole(unseen)):
        fitted["time_error"] = error
    (PROFILES / f"{family}_fit.yaml").write_text(profile_text(family, description, fitted))
    return unseen


def whole(rows: list[list[Prediction]]) -> list[Prediction]:
    """One prediction for each row, with the time of all its kernels."""
    return [replace(row[0], time_us=sum(kernel.time_us for kernel in row)) for row in rows]
