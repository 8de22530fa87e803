"""A job may share no trial with its kernel's last run, and would then miss an edit between them.

So one trial of that run, the *witness*, is traced again. It gets no row.
"""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from farm.base.errors import InputError
from farm.devices.trial import Trial
from farm.jobs.block import Block
from farm.jobs.job import Job
from farm.ops.outcome import Outcome
from farm.store.rows import row_outcome
from farm.store.writer import RunWriter

_IDS = ("trial_id", "problem_id", "base_trial_id", "fingerprint")
_TRIAL_COLUMNS = (*_IDS, "sweep", "device", "op", "kernel", "seed", "rtol", "atol")


def witnesses(job: Job, devices: Collection[str], writer: RunWriter) -> list[Trial]:
    """One for each user's kernel, if its last run has a trial that this job can rebuild."""
    blocks = [block for block in job.blocks if not block.like.is_built_in]
    profiles = {name: job.devices[name].digest for name in devices}
    found: dict[tuple[str, str], Trial] = {}
    for row in writer.last_traced_rows({block.like.digest for block in blocks}):
        if profiles.get(row["device"]) == row["profile_digest"]:
            for trial in _rebuilt(row, blocks):
                found.setdefault((trial.op, trial.kernel), trial)
    return list(found.values())


def _rebuilt(row: Mapping[str, Any], blocks: Collection[Block]) -> Iterator[Trial]:
    stored = json.loads(row["params"])
    for block in blocks:
        kernel = block.like
        names = (kernel.op.name, kernel.name, kernel.digest, kernel.params.keys())
        if names != (row["op"], row["kernel"], row["source_digest"], stored.keys()):
            continue
        given = {name: value for name, value in stored.items() if value is not None}
        with suppress(InputError):
            tile = json.loads(row["tile"])
            case = kernel.case(row["shape"], row["dtype"], tile, row["loop_order"], **given)
            yield Trial(
                **{name: row[name] for name in _TRIAL_COLUMNS},
                case=replace(case, params={**case.params, **dict.fromkeys(stored.keys() - given)}),
                timeout_s=block.timeout_s,
                user=kernel,
                stored=row_outcome(row),
            )


def shows_change(witness: Trial, today: Outcome) -> bool:
    """An outcome that lacks a digest, as a timeout does, shows nothing."""
    assert witness.stored
    traces = (witness.stored.trace_digest, today.trace_digest)
    checks = (witness.stored.check_digest, today.check_digest)
    return any(before and after and before != after for before, after in (traces, checks))
