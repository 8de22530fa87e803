"""How a stored trial's problem and configuration are put into words."""

import json
from collections.abc import Hashable, Mapping
from typing import Any

from farm.base.text import as_text, first_few, printable
from farm.devices.measured_kernel import REPEATS
from farm.kernels import ai_cpu_kernels_of, kernels_of, params_of
from farm.ops import COMMUNICATION_OPS, OPS
from farm.ops.params import COMMON, by_name

SHORT_ID_LENGTH = 10  # among ten million trials, one prefix in 100,000 is ambiguous
NATURAL_ORDERS = ("", "i", "ij", "ijk", "ijkl", "mnk", "hq")
_MOST_NAMES = 6

Row = Mapping[str, Any]


def is_users(row: Row) -> bool:
    """Whether the row's kernel is a user's, whose name is `file.py:name`."""
    return ".py:" in row["kernel"]


def is_communication(row: Row) -> bool:
    return row["op"] in COMMUNICATION_OPS


def short_id(trial_id: str) -> str:
    return trial_id[:SHORT_ID_LENGTH]


def problem_title(row: Row, shape: str | None = None) -> str:
    problem = f"{row['op']} {shape or shape_text(row)} {row['dtype']} on {row['device']}"
    return with_sweeps(row, printable(", ".join([problem, *unusual_params(row, of_problem=True)])))


def bare_problem(row: Row) -> Hashable:
    """Equal for the built-in kernels' problems that differ only in their target or dispatch."""
    if is_users(row):
        return str(row["problem_id"])
    given = unusual_params(row, of_problem=True)
    params = frozenset(text for text in given if not text.startswith(("target=", "dispatch=")))
    return row["device"], row["op"], tuple(row["shape"]), row["dtype"], params


def sweep_names(row: Row) -> str:
    """The sweeps that name the row's problem; nothing if they only repeat its op."""
    names = [name for name in row.get("sweeps") or [row.get("sweep")] if name is not None]
    unnamed = row["kernel"] if row["op"] == "script" else row["op"]
    return "" if names == [unnamed] else printable(first_few(names, _MOST_NAMES))


def with_sweeps(row: Row, title: str) -> str:
    return f"{names}: {title}" if (names := sweep_names(row)) else title


def shape_text(row: Row) -> str:
    return "x".join(map(str, row["shape"]))


def configuration(row: Row) -> str:
    if row["op"] in OPS and row["kernel"] in ai_cpu_kernels_of(OPS[row["op"]]):
        return f"kernel={row['kernel']}, timed from an assumed rate"
    if is_communication(row):
        return "nothing to tune"
    if row["as_written"]:
        return f"kernel={printable(row['kernel'])}, as written"
    return ", ".join(configuration_words(row, with_kernel=True))


def configuration_words(row: Row, *, with_kernel: bool) -> list[str]:
    tile = [] if row["tile"] == "[]" else [f"tile {row['tile']}"]
    # Most users' kernels take no loop order, and so have the natural one.
    unsaid = is_users(row) and row["loop_order"] in NATURAL_ORDERS
    order = [] if unsaid else [f"order {row['loop_order']}"]
    usual = row["op"] in OPS and row["kernel"] == next(iter(kernels_of(OPS[row["op"]])))
    kernel = [] if usual or not with_kernel else [f"kernel={printable(row['kernel'])}"]
    return [*tile, *order, *kernel, *unusual_params(row, of_problem=False)]


def unusual_params(row: Row, *, of_problem: bool) -> list[str]:
    """The problem's or the configuration's params, where they differ from their defaults."""
    # A store may be another release's, and a user's op or kernel has params of its own.
    known = params_of(OPS[row["op"]]) if row["op"] in OPS else by_name(*COMMON)
    known = {REPEATS.name: REPEATS, **known}
    given = row["problem_params"] or [name for name in known if known[name].of_problem]
    return [
        f"{name}={as_text(value)}"
        for name, value in json.loads(row["params"]).items()
        if (name in given) == of_problem
        and value is not None
        and name not in (row.get("idle_params") or ())
        and (name not in known or value != known[name].default)
    ]
