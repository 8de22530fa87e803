"""`farm.roofline`: a run's methods, or a script's regions, under their devices' roofs."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from farm.base.display import displayed
from farm.base.errors import FarmError, InputError
from farm.base.output import write
from farm.device_sim import load_profile
from farm.report.charts.page import Page, output_path
from farm.report.charts.roofline_figure import add_roofline
from farm.report.charts.roofs import Chart
from farm.report.charts.run_charts import run_charts
from farm.report.charts.trials import DEFINE_DRAWN
from farm.store.store import Ask, Store


@displayed
@dataclass(frozen=True, kw_only=True)
class Roofline:
    run_id: str | None = None
    script: str | None = None
    exit_status: int = 0  # the script's
    charts: Sequence[Chart]  # one per device

    def to_dict(self) -> dict[str, Any]:
        """What NAME.json holds."""
        charts = [vars(c) | {"points": [dict(vars(p)) for p in c.points]} for c in self.charts]
        return vars(self) | {"charts": charts}


def roofline(
    run: str | None = None,
    *,
    output: str | Path | None = None,
    script: str | Path | None = None,
    args: Sequence[str] = (),
    device: str | Path | None = None,
    store: str | Path | None = None,
) -> Roofline:
    """The roofline of a run (the latest by default), or of `script`, run here with `args`.

    With `output`, writes that name with .json and with .html. `device` is the chip profile for
    a script's launches, or a run's chip profile whose file has moved.
    """
    if run is not None and script is not None:
        raise InputError("give a run or a script, not both")
    paths = [] if output is None else [output_path(output, end) for end in (".json", ".html")]
    profile = None if device is None else os.path.expanduser(device)
    if script is None:
        opened = Store(store)
        run_id = opened.resolve_run("latest" if run is None else run)
        given = load_profile(profile) if profile else None

        def read(ask: Ask) -> list[Chart]:
            ask(DEFINE_DRAWN)
            return run_charts(ask, given)

        charts = opened.standings(run_id, read)
        found = Roofline(run_id=run_id, charts=charts)
        if not charts:
            raise FarmError(f"run {run_id} has no usable trial to draw; `farm summary` says why")
    else:
        from farm.report.charts.region_charts import region_charts

        charts, status = region_charts(Path(script), args, profile)
        found = Roofline(script=str(script), exit_status=status, charts=charts)
        if not charts:
            raise FarmError(
                f"{script} exited with status {status} before it finished a region"
                if status
                else f"{script} ran no region and launched no kernel; mark its parts like this: "
                'with farm.region("name", flops=..., bytes=...):'
            )
    if paths:
        page = Page(f"Roofline of {found.script or f'run {found.run_id}'}")
        for chart in charts:
            add_roofline(page, chart)
        write(paths[0], json.dumps(found.to_dict(), indent=1) + "\n")
        write(paths[1], page.html())
    return found
