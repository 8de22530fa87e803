"""What a format of export is: the trials that it has a place for, and the text that it writes."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from farm.base.errors import InputError
from farm.device_sim import Profile
from farm.kernels import tiled_of
from farm.kernels.targets import PYPTO, Target
from farm.ops import OPS
from farm.ops.params import COMMON_CHOICES
from farm.runs.naming import Row, is_users
from farm.runs.stored_trials import StoredJob, built_in_case

Launch = Mapping[str, Any]  # an entry of a row's `launches`


@dataclass(frozen=True)
class Shortlist:
    """The trials that were chosen for a format, in the order of their families and ranks."""

    rows: Sequence[Row]
    run_id: str
    notes: list[str]  # for the exported file, and for the user
    local_notes: list[str]  # only for the user
    job_of: Callable[[str], StoredJob]  # by a run's id
    chip_of: Callable[[str], Profile]  # by a device's name

    def only_chip(self, what: str) -> Profile:
        first, *others = sorted({row["device"] for row in self.rows})
        if others:
            raise InputError(
                f"{what} is for one board; add --device {first}, or {', '.join(others)}"
            )
        return self.chip_of(first)


class Format(ABC):
    title: str  # of the tool that reads it, as messages name that
    target: Target  # the trials are ranked by their times under this toolchain
    pinned: Mapping[str, Any] = {}  # the params of which it takes only one value
    has_compiler = False  # the farm can run the compiler of what it writes
    checks_values = False  # on the board, so the user need not be warned of unchecked trials

    @abstractmethod
    def why_left_out(self, row: Row) -> str | None:
        """Why the format has no place for a trial, or None if it has one."""

    @abstractmethod
    def text(self, shortlist: Shortlist) -> str: ...

    def consider(self, row: Row) -> None:  # noqa: B027
        """Called with each trial that it has a place for, before any is chosen."""

    def prepare(self, shortlist: Shortlist) -> None:  # noqa: B027
        """Called once the trials are chosen. A format may add to the shortlist's notes here."""

    def target_for(self, row: Row) -> Target:
        """The toolchain that would build a built-in kernel's trial."""
        return self.target

    def setting(self, row: Row) -> str:
        """All that it writes of a built-in trial's configuration. Equal settings count once."""
        return f"{row['tile']} {params_in(row).get('split_k', 1) > 1}"

    def why_no_settings(self, row: Row) -> str | None:
        """Why the target cannot be given this built-in trial's kernel or problem, if it cannot."""
        if row["kernel"] != tiled_of(op := OPS[row["op"]]).name:
            return f"{self.target.title} has no settings for the kernel {row['kernel']}"
        return self.target.why_no_kernel(op, params_in(row))

    def lacks_problem(self, row: Row) -> bool:
        """Whether it would have no place for the row's kernel and problem in any configuration."""
        if is_built_in(row):
            given = {n: v for n, v in params_in(row).items() if n in OPS[row["op"]].problem_params}
            row = {**row, "params": json.dumps(given), "loop_order": None}
        return bool(self.why_left_out(row))

    def surely_runs(self, row: Row) -> bool:
        """Whether the row alone shows that the toolchain would run the trial as it was timed."""
        params = params_in(row)
        if is_users(row):  # the farm imposes these on a tensor-level kernel, unless it takes them
            are_defaults = (params.get(p.name, p.default) == p.default for p in COMMON_CHOICES)
            return params.get("dispatch") != PYPTO.dispatch or all(are_defaults)
        wanted = {"target": self.target.name, "cores": "all", **self.pinned}
        if any(params.get(name) != value for name, value in wanted.items()):
            return False
        return not self.target.unsettable(tiled_of(OPS[row["op"]]), built_in_case(row))


def is_built_in(row: Row) -> bool:
    """Whether the row is a simulated trial of one of the farm's own kernels."""
    return row["timing"] != "measured" and row["op"] in OPS and not is_users(row)


def triton_launches(row: Row) -> list[Launch]:
    """Those of a launcher's launches that are of Triton kernels."""
    return [each for each in json.loads(row["launches"] or "[]") if each["language"] == "triton"]


def params_in(row: Row) -> Mapping[str, Any]:
    return _parsed(row["params"])


_parsed = cache(json.loads)  # most of a run's rows share a few texts
