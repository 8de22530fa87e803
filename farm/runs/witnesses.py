"""A job may share no trial with its kernel's last run, and would then miss an edit between them.

So one trial of that run, the *witness*, is traced again. It gets no row.
"""

from collections.abc import Collection
from dataclasses import replace

from farm.devices.trial import Trial
from farm.jobs.block import Block
from farm.jobs.job import Job
from farm.ops.outcome import Outcome
from farm.runs.stored_trials import users_trial
from farm.store.rows import row_outcome
from farm.store.writer import RunWriter


def witnesses(job: Job, devices: Collection[str], writer: RunWriter) -> list[Trial]:
    """One for each user's kernel, if its last run has a trial that this job can rebuild."""
    blocks: dict[tuple[str, str, str], list[Block]] = {}
    for block in job.blocks:
        if not (kernel := block.like).is_built_in:
            blocks.setdefault((kernel.op.name, kernel.name, kernel.digest), []).append(block)
    profiles = {name: job.devices[name].digest for name in devices}
    found: dict[tuple[str, str, str], Trial] = {}
    for row in writer.last_traced_rows({digest for _, _, digest in blocks}):
        if profiles.get(row["device"]) == row["profile_digest"]:
            for block in blocks.get(key := (row["op"], row["kernel"], row["source_digest"]), ()):
                if trial := users_trial(row, block.like, block.timeout_s):
                    found.setdefault(key, replace(trial, stored=row_outcome(row)))
    return list(found.values())


def shows_change(witness: Trial, today: Outcome) -> bool:
    """An outcome that lacks a digest, as a timeout does, shows nothing."""
    assert witness.stored
    traces = (witness.stored.trace_digest, today.trace_digest)
    checks = (witness.stored.check_digest, today.check_digest)
    return any(before and after and before != after for before, after in (traces, checks))
