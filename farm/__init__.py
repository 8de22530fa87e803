"""Sweep kernel tilings on simulated Ascend NPUs.

Each name is imported when it is first used, so that a command pays only for what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from farm.base.errors import FarmError, InputError

if TYPE_CHECKING:
    from farm.analysis.explain.explanation import Explanation, explain
    from farm.analysis.ranking.comparison import Comparison, compare
    from farm.analysis.ranking.compilation import Compilation, compile
    from farm.analysis.ranking.dispatch.table import Dispatch, dispatch
    from farm.analysis.ranking.shortlist import Export, export
    from farm.analysis.regions import region
    from farm.analysis.workload import workload
    from farm.board.agreement.board_profile import Calibration, calibrate
    from farm.board.agreement.validation import Validation, validate
    from farm.frontends.names import enable
    from farm.jobs.workloads.job_file import Workload
    from farm.report.charts.roofline import Roofline, roofline
    from farm.report.charts.run_report import write_report
    from farm.runs.estimate import Estimate, dry_run
    from farm.runs.progress import Progress
    from farm.runs.submit import cancel, submit
    from farm.store.queries import Run, Summary, query, summary
    from farm.user_code.definition import define_op

__all__ = [
    "Calibration",
    "Comparison",
    "Compilation",
    "Dispatch",
    "Estimate",
    "Explanation",
    "Export",
    "FarmError",
    "InputError",
    "Progress",
    "Roofline",
    "Run",
    "Summary",
    "Validation",
    "Workload",
    "calibrate",
    "cancel",
    "compare",
    "compile",
    "define_op",
    "dispatch",
    "dry_run",
    "enable",
    "explain",
    "export",
    "query",
    "region",
    "roofline",
    "submit",
    "summary",
    "validate",
    "workload",
    "write_report",
]

_HOMES = {
    "farm.board.agreement.board_profile": ("Calibration", "calibrate"),
    "farm.board.agreement.validation": ("Validation", "validate"),
    "farm.report.charts.roofline": ("Roofline", "roofline"),
    "farm.report.charts.run_report": ("write_report",),
    "farm.analysis.explain.explanation": ("Explanation", "explain"),
    "farm.user_code.definition": ("define_op",),
    "farm.frontends.names": ("enable",),
    "farm.store.queries": ("Run", "Summary", "query", "summary"),
    "farm.analysis.ranking.comparison": ("Comparison", "compare"),
    "farm.analysis.ranking.compilation": ("Compilation", "compile"),
    "farm.analysis.ranking.dispatch.table": ("Dispatch", "dispatch"),
    "farm.analysis.ranking.shortlist": ("Export", "export"),
    "farm.analysis.regions": ("region",),
    "farm.jobs.workloads.job_file": ("Workload",),
    "farm.analysis.workload": ("workload",),
    "farm.runs.progress": ("Progress",),
    "farm.runs.submit": ("cancel", "submit"),
    "farm.runs.estimate": ("Estimate", "dry_run"),
}


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version("npu-farm")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'farm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
