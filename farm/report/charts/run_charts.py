"""The rooflines of a stored run: each method's best trial on each problem."""

import json
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from farm.base.errors import FarmError, InputError
from farm.device_sim import Profile
from farm.devices import real_device
from farm.devices.cpu.machine import data_caches
from farm.devices.roofs import measure_roofs
from farm.report.charts import roofs as model
from farm.report.charts.roofs import NO_ROOFS, Chart, Point, Roofs
from farm.report.charts.trials import problem_name, whole_rows
from farm.report.rates import run_profile
from farm.runs.naming import Row, configuration
from farm.store.standings import winners
from farm.store.store import Ask


def run_charts(ask: Ask, given: Profile | None) -> list[Chart]:
    """A chart for each device. It reads the table `drawn`.

    `given` replaces the run's chip profile of the same name.
    """
    [job] = ask("FROM stored.runs").to_pylist()
    trials = whole_rows(ask, winners("drawn", per="problem_id, kernel"))
    devices = {name: list(rows) for name, rows in groupby(trials, lambda row: row["device"])}
    if given and devices and given.name not in devices:
        raise InputError(f"the run has no device named {given.name}, only {', '.join(devices)}")
    return [
        _measured(name, rows) if rows[0]["timing"] == "measured" else _simulated(job, rows, given)
        for name, rows in devices.items()
    ]


def _simulated(job: Row, rows: Sequence[Row], given: Profile | None) -> Chart:
    device, notes = rows[0]["device"], []
    try:
        if not (profile := given) or profile.name != device:
            is_script = rows[0]["op"] == "script"
            profile = run_profile(job["job_path"], job["job_text"], device, is_script)
    except InputError as error:
        roofs = NO_ROOFS
        notes.append(f"No roofs: {error}. Name the chip profile of {device} with --device.")
    else:
        roofs = model.profile_roofs(profile)
        if any(row["profile_digest"] != profile.digest for row in rows):
            notes.append("The chip profile has changed since this run. These roofs are today's.")
    points = [
        model.simulated_point(roofs, model.simulated_unit(roofs, row), row, **_names(row))
        for row in rows
    ]
    return roofs.chart(device, "simulated", points, notes)


def _measured(device: str, rows: Sequence[Row]) -> Chart:
    notes = []
    try:
        here = real_device(device).hardware()
        roofs = Roofs(**measure_roofs(device))
    except FarmError as error:
        roofs = NO_ROOFS
        notes.append(f"No roofs, as they cannot be measured here: {error}")
    else:
        notes.append(f"Roofs measured just now on {here.description}.")
        if any(row["profile_digest"] != here.digest for row in rows):
            notes.append(
                "The run was measured on other hardware, or with other library versions, so these "
                "roofs and shares may not be its own."
            )
    caches = {c.name: c.total_bytes for c in data_caches()} if device == "cpu" else {}
    return roofs.chart(device, "measured", [_measured_point(roofs, caches, r) for r in rows], notes)


def _measured_point(roofs: Roofs, cache_bytes: Mapping[str, int], row: Row) -> Point:
    cold = json.loads(row["params"]).get("cache") == "cold"
    too_small = [name for name, size in cache_bytes.items() if size < (row["min_bytes"] or 0)]
    return model.measured_point(
        roofs,
        row["runtime_us"],
        row["flops"],
        row["min_bytes"],
        "minimum",
        half_matmul=row["op"] == "matmul" and row["dtype"] in ("float16", "bfloat16"),
        missed=roofs.memory if cold else too_small,
        **_names(row),
    )


def _names(row: Row) -> dict[str, Any]:
    return {
        "name": problem_name(row),
        "method": row["kernel"] if row["op"] == "script" else f"{row['op']} {row['kernel']}",
        "configuration": configuration(row),
        "trial_id": row["trial_id"],
        "status": row["status"],
    }
