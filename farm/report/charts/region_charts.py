"""The rooflines of a script's regions. Host time and simulated time never share a chart."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from farm.analysis import regions
from farm.analysis.regions import Recorder, Tally
from farm.device_sim import Profile
from farm.devices.roofs import measure_roofs
from farm.frontends import session
from farm.frontends.names import enable
from farm.report.charts import roofs as model
from farm.report.charts.roofs import Chart, Roofs
from farm.runs.naming import Row
from farm.runs.scripts import read_script
from farm.user_code.script import execute

_SUMMED = ("runtime_us", "flops", "bytes", "hbm_bytes")


def region_charts(
    path: Path, arguments: Sequence[str], device: str | None
) -> tuple[list[Chart], int]:
    """Runs the script. Also returns its exit status."""
    code = read_script(path)
    recorder, profiles = Recorder(), dict[str, Profile]()

    def record(launch: session.Launch) -> None:
        if launch.outcome.runtime_us is not None:
            profiles[launch.call.profile.digest] = launch.call.profile
            recorder.launched(launch.kernel.function.__name__, _row(launch))

    enable(device)
    before = sys.modules["__main__"], sys.argv, sys.path[:], os.getcwd()
    regions.recorder = recorder
    session.listeners.append(record)
    try:
        status = execute(path, code, arguments)
    finally:
        session.listeners.remove(record)
        regions.recorder = None
        sys.modules["__main__"], sys.argv, sys.path[:], folder = before
        os.chdir(folder)
    done = [tally for tally in recorder.totals.values() if tally.calls]
    charts = [_simulated(profile, done) for profile in profiles.values()]
    # The host's time in a region with launches is the simulator's own, and means nothing.
    if on_host := [tally for tally in done if not tally.launches]:
        charts.append(_host(on_host))
    return [chart for chart in charts if chart.points], status


def _row(launch: session.Launch) -> Row:
    outcome = launch.outcome
    return {name: getattr(outcome, name) or 0 for name in _SUMMED} | {
        "profile_digest": launch.call.profile.digest,
        "kernel": f"script.py:{launch.kernel.function.__name__}",
        "dtype": next(iter(launch.call.dtypes), ""),
        "bound": outcome.bound,
        "aic_mac_ratio": outcome.pipe_ratios.get("aic_mac_ratio"),
    }


def _simulated(profile: Profile, tallies: Sequence[Tally]) -> Chart:
    roofs, points, notes = model.profile_roofs(profile), [], []
    for tally in tallies:
        if rows := [row for row in tally.launches if row["profile_digest"] == profile.digest]:
            total = {name: sum(row[name] for row in rows) for name in _SUMMED}
            units = {model.simulated_unit(roofs, row) for row in rows}
            unit = max(units, key=roofs.compute.__getitem__)
            points.append(model.simulated_point(roofs, unit, total, **_names(tally)))
            if tally.flops or tally.bytes:
                notes.append(f"{_name(tally)}: its launches are counted, not its declared work.")
    return roofs.chart(profile.name, "simulated", points, notes)


def _host(tallies: Sequence[Tally]) -> Chart:
    roofs = Roofs(**measure_roofs("cpu"))
    points = [
        model.measured_point(
            roofs, max(t.host_s * 1e6, 1e-3), t.flops, t.bytes, "declared", **_names(t)
        )
        for t in tallies
    ]
    notes = ["Wall-clock time, against this CPU's float32 roofs on all cores, measured just now."]
    return roofs.chart("cpu", "measured", points, notes)


def _name(tally: Tally) -> str:
    return " / ".join(tally.path)


def _names(tally: Tally) -> dict[str, Any]:
    return {"name": _name(tally), "method": _name(tally), "calls": tally.calls}
