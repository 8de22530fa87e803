"""Adds each winner's rate, and its share of the roof that limits it, to a summary's problems."""

from functools import cache
from pathlib import Path

import pyarrow as pa

from farm.base.errors import InputError
from farm.device_sim import Profile, builtin_profiles, load_profile
from farm.report.charts import roofs as model
from farm.report.charts.roofline_text import scaled
from farm.runs.naming import Row
from farm.store.queries import Summary

_COLUMNS = pa.schema(
    {
        "flop_per_s": pa.float64(),
        "bytes_per_s": pa.float64(),
        "roof": pa.string(),
        "roof_share": pa.float64(),
    }
)
_NEEDED = (
    *("device", "profile_digest", "timing", "op", "kernel", "dtype", "bound", "runtime_us"),
    *("flops", "bytes", "min_bytes", "hbm_bytes", "aic_mac_ratio"),
)


def run_profile(
    job_path: str | None, job_text: str | None, device: str, is_script: bool
) -> Profile:
    """The chip profile, as it is now, of one of a stored run's devices."""
    if device in builtin_profiles():
        return load_profile(device)
    if is_script:
        raise InputError("a script's run does not record its chip profile's file")
    from farm.jobs.job import recorded_profile  # it loads the job reader

    return recorded_profile(Path(job_path or "job"), job_text or "", device)


def with_rates(summary: Summary) -> pa.Table:
    """Its problems. A real device's roofs take seconds to find, so it gets none."""

    @cache
    def roofs_of(device: str, digest: str, is_script: bool) -> model.Roofs:
        try:
            profile = run_profile(summary.job_path, summary.job_text, device, is_script)
        except InputError:
            return model.NO_ROOFS
        return model.profile_roofs(profile) if profile.digest == digest else model.NO_ROOFS

    def rates(row: Row) -> Row:
        if not row["runtime_us"]:
            return {}
        roofs = model.NO_ROOFS
        if row["timing"] == "simulated":
            roofs = roofs_of(row["device"], row["profile_digest"], row["op"] == "script")
        point = model.simulated_point(
            roofs, model.simulated_unit(roofs, row), row, name="", method=""
        )
        return vars(point) | {"roof_share": point.share}

    problems = summary.problems
    found = list(map(rates, problems.select(_NEEDED).to_pylist()))
    added = pa.Table.from_pylist(found, _COLUMNS)
    for field, column in zip(_COLUMNS, added.columns, strict=True):
        problems = problems.append_column(field, column)
    # Programs may read CSV by position, so the columns that came later stay behind the rates.
    names = ("sweep", "sweeps", "idle_params", "is_one_program")
    return problems.select([*(name for name in problems.column_names if name not in names), *names])


def rate_text(row: Row) -> str | None:
    """The rate is of bytes where memory sets the roof, and of arithmetic otherwise."""
    if row["flop_per_s"] and row["roof"] not in (model.HBM, model.L2):
        rate = scaled(row["flop_per_s"], "FLOP/s")
    elif row["bytes_per_s"]:
        rate = scaled(row["bytes_per_s"], "B/s")
    else:
        return None
    if not row["roof"]:
        return rate
    return f"{rate}, {share_text(row['roof_share'])} of the {row['roof']} roof"


def share_text(share: float) -> str:
    """A small share is not rounded to 0%, which would read as a fault."""
    return "<1%" if share < 0.01 else f"{share:.0%}"
