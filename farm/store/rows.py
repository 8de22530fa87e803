"""The one place where an outcome becomes a row of results."""

import json
from typing import Any

from farm.base.source import digest
from farm.devices.device import Device
from farm.devices.trial import Trial
from farm.ops.case import Case
from farm.ops.outcome import Outcome
from farm.ops.tile_forms import tile_text

params_text = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode


def result_row(outcome: Outcome, device: Device, case: Case, **columns: Any) -> dict[str, Any]:
    """The row that `RunWriter.append` takes. `columns` are those that name it."""
    row = {
        **vars(outcome),
        **outcome.pipe_ratios,
        "device": device.name,
        "timing": "measured" if device.is_measured else "simulated",
        "time_error": device.time_error,
        "simulator_digest": device.simulator_digest,
        "profile_digest": device.digest,
        "dtype": case.dtype,
        "shape": case.shape,
        "tile": tile_text(case.tile),
        "loop_order": case.loop_order,
        "params": params_text(case.params),
        **columns,
    }
    del row["pipe_ratios"], row["unshipped"]
    if outcome.unshipped:
        row["unshipped_digest"] = digest(repr(sorted(outcome.unshipped.items())))
        warning = (
            f"it ran {', '.join(sorted(outcome.unshipped))} from the worker's own disk, so this "
            "row is never reused; load such files at the top of the kernel's file"
        )
        row["warnings"] = (*outcome.warnings, warning)
    return row


def trial_row(trial: Trial, device: Device, outcome: Outcome, worker: str | None) -> dict[str, Any]:
    row = result_row(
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
        source_digest=trial.kernel_on(device).digest,
        seed=trial.seed,
        rtol=trial.rtol,
        atol=trial.atol,
        worker=worker,
    )
    if trial.user:  # a reader of the store cannot look up the params of a user's own op
        row["as_written"] = trial.as_written
        row["problem_params"] = [name for name, its in trial.user.params.items() if its.of_problem]
    return row
