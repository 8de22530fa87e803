"""Sweep kernel tilings on simulated Ascend NPUs.

Each name is imported when it is first used, so that a command pays only for what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from farm.errors import FarmError, InputError

if TYPE_CHECKING:
    from farm.calibration.board_profile import Calibration, calibrate
    from farm.calibration.validation import Validation, validate
    from farm.charts.roofline import Roofline, roofline
    from farm.charts.run_report import write_report
    from farm.explanation import Explanation, explain
    from farm.frontends.definition import define_op
    from farm.frontends.names import enable
    from farm.queries import Run, Summary, query, summary
    from farm.ranking.comparison import Comparison, compare
    from farm.ranking.shortlist import Export, export
    from farm.regions import region
    from farm.submission import Progress, submit
    from farm.submission_estimate import Estimate, dry_run

__all__ = [
    "Calibration",
    "Comparison",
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
    "calibrate",
    "compare",
    "define_op",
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
    "write_report",
]

_HOMES = {
    "farm.calibration.board_profile": ("Calibration", "calibrate"),
    "farm.calibration.validation": ("Validation", "validate"),
    "farm.charts.roofline": ("Roofline", "roofline"),
    "farm.charts.run_report": ("write_report",),
    "farm.explanation": ("Explanation", "explain"),
    "farm.frontends.definition": ("define_op",),
    "farm.frontends.names": ("enable",),
    "farm.queries": ("Run", "Summary", "query", "summary"),
    "farm.ranking.comparison": ("Comparison", "compare"),
    "farm.ranking.shortlist": ("Export", "export"),
    "farm.regions": ("region",),
    "farm.submission": ("Progress", "submit"),
    "farm.submission_estimate": ("Estimate", "dry_run"),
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
