"""The one place where an outcome becomes a row of results, and a row an outcome again."""

import json
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from farm.devices.device import Device
from farm.devices.trial import Trial
from farm.ops.case import Case
from farm.ops.outcome import PIPE_RATIO_COLUMNS, Outcome
from farm.ops.tile_forms import tile_text

params_text = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode


def result_row(outcome: Outcome, device: Device, case: Case, **columns: Any) -> dict[str, Any]:
    """The row that `RunWriter.append` takes. `columns` are those that name it."""
    op, dispatch = outcome.trusted_as or (columns.get("op", ""), case.params.get("dispatch", ""))
    trust = device.trust(op, dispatch, case, outcome.min_bytes)
    row = {
        **vars(outcome),
        **outcome.pipe_ratios,
        "dtype": case.dtype,
        "shape": case.shape,
        "tile": tile_text(case.tile),
        "loop_order": case.loop_order,
        "params": params_text(case.params),
        "device": device.name,
        "timing": "measured" if device.is_measured else "simulated",
        **(vars(trust) if trust else {"time_error": device.time_error}),
        "simulator_digest": device.simulator_digest,
        "profile_digest": device.digest,
        **columns,
    }
    del row["pipe_ratios"], row["trusted_as"]
    return row


def trial_row(trial: Trial, device: Device, outcome: Outcome, worker: str | None) -> dict[str, Any]:
    user = trial.user
    return result_row(
        outcome,
        device,
        trial.case,
        sweep=trial.sweep,
        trial_id=trial.trial_id,
        base_trial_id=trial.base_trial_id,
        problem_id=trial.problem_id,
        fingerprint=trial.fingerprint,
        op=trial.op,
        kernel=trial.kernel,
        seed=trial.seed,
        rtol=trial.rtol,
        atol=trial.atol,
        worker=worker,
        source_digest=trial.kernel_on(device).digest,
        is_candidate=user and user.is_candidate,
        as_written=trial.as_written if user else None,
        # A reader of the store cannot look up the params of a user's own op.
        problem_params=user and [name for name, param in user.params.items() if param.of_problem],
    )


def row_outcome(row: Mapping[str, Any]) -> Outcome:
    """The outcome that a stored row was made from."""
    stored = {field.name: row[field.name] for field in fields(Outcome) if field.name in row}
    ratios = {name: row[name] for name in PIPE_RATIO_COLUMNS if row[name] is not None}
    return replace(Outcome(**stored), warnings=tuple(row["warnings"] or ()), pipe_ratios=ratios)
