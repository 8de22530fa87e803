"""The one place where outcomes become rows of results.

Rows are built a column at a time, which costs a fraction of making a dict for each.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter
from typing import Any

from farm.devices.device import Device
from farm.devices.packing import PACKED_OUTCOME_NAMES, Packed, packed_outcome, unpacked_outcome
from farm.devices.trial import Trial
from farm.ops.case import Case
from farm.ops.outcome import Outcome
from farm.ops.tile_forms import tile_text

Columns = dict[str, Sequence[Any]]

params_text = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode

_tile_text = lru_cache(maxsize=1 << 16)(tile_text)
_OF_CASE = ("dtype", "shape", "tile", "loop_order", "params")
_OF_TRIAL = (
    *("sweep", "trial_id", "base_trial_id", "problem_id", "fingerprint", "op", "kernel", "seed"),
    *("rtol", "atol", "case", "device", "user"),
)


def result_row(outcome: Outcome, device: Device, case: Case, **columns: Any) -> dict[str, Any]:
    """The row that `RunWriter.append` takes. `columns` are those that name it."""
    own = _outcome_columns([packed_outcome(outcome)]) | _case_columns([case])
    return _only_row(own) | _device_cells(device, columns.get("op", ""), case) | columns


def trial_columns(
    trials: Sequence[Trial],
    devices: Mapping[str, Device],
    outcomes: Sequence[Packed],
    workers: Sequence[str | None],
) -> Columns:
    """The rows of one or more trials, as `RunWriter.extend` takes them."""

    def kernel_cells(trial: Trial) -> dict[str, Any]:
        device = devices[trial.device]
        # A reader of the store cannot look up the params of a user's own op.
        given = trial.user and [
            name for name, param in trial.user.params.items() if param.of_problem
        ]
        digested = trial.kernel_on(device).digest
        cells = _device_cells(device, trial.op, trial.case)
        return cells | {"source_digest": digested, "problem_params": given}

    own = _transposed(_OF_TRIAL, map(attrgetter(*_OF_TRIAL), trials))
    cases, users = own.pop("case"), map(id, own.pop("user"))
    dispatches = [case.params.get("dispatch") for case in cases]
    kernels = zip(own["device"], own["op"], own["kernel"], users, dispatches, strict=True)
    cells = _once_for_each(list(kernels), trials, kernel_cells)
    return {
        **own,
        **_outcome_columns(outcomes),
        **_case_columns(cases),
        **_transposed(list(cells[0]), map(dict.values, cells)),
        "as_written": [trial.as_written if trial.user else None for trial in trials],
        "worker": workers,
    }


def _device_cells(device: Device, op: str, case: Case) -> dict[str, Any]:
    trust = device.trust(op, case.params.get("dispatch", ""))
    return {
        "device": device.name,
        "timing": "measured" if device.is_measured else "simulated",
        "time_error": trust.time_error if trust else device.time_error,
        "board_error": trust and trust.board_error,
        "simulator_digest": device.simulator_digest,
        "profile_digest": device.digest,
    }


def _case_columns(cases: Sequence[Case]) -> Columns:
    columns = _transposed(_OF_CASE, map(attrgetter(*_OF_CASE), cases))
    params = columns["params"]  # the trials of a setting share one mapping
    columns["params"] = _once_for_each(list(map(id, params)), params, params_text)
    columns["tile"] = list(map(_tile_text, columns["tile"]))
    return columns


def _outcome_columns(outcomes: Sequence[Packed]) -> Columns:
    return _transposed(PACKED_OUTCOME_NAMES, outcomes)


def row_outcome(row: Mapping[str, Any]) -> Outcome:
    """The outcome that a stored row was made from."""
    outcome = unpacked_outcome(tuple(row[name] for name in PACKED_OUTCOME_NAMES))
    return replace(outcome, warnings=tuple(outcome.warnings or ()))


def _transposed(names: Sequence[str], rows: Iterable[Iterable[Any]]) -> Columns:
    return dict(zip(names, zip(*rows, strict=True), strict=True))


def _once_for_each(keys: list[Any], items: Sequence[Any], make: Callable[[Any], Any]) -> list[Any]:
    """`make` of each item. Items with equal keys share one call."""
    made = {key: make(item) for key, item in dict(zip(keys, items, strict=True)).items()}
    return [made[key] for key in keys]


def _only_row(columns: Columns) -> dict[str, Any]:
    return {name: value for name, [value] in columns.items()}
