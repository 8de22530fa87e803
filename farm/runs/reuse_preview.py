"""Which stored rows a submission would keep. Users' kernels are traced again to find that out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from farm.base.errors import FarmError
from farm.devices.trial import Trial
from farm.devices.workbench import would_reuse
from farm.jobs.job import Job
from farm.runs.submission import cost_s
from farm.store.rows import row_outcome
from farm.store.store import Store
from farm.user_code.inspector import Inspector

MAX_TRACED = 200  # a larger job with users' kernels is sampled


def is_sampled(trial: Trial, share: float) -> bool:
    """An id is a hash, so the ids below a bound are a fair sample."""
    return int(trial.trial_id[:8], 16) < share * 16**8


class ReusePreview:
    def __init__(self, job: Job, store: Store | None, inspector: Inspector) -> None:
        """Without a `store`, nothing is reused."""
        self._job, self._store, self._inspector = job, store, inspector
        self._share = MAX_TRACED / (job.expected_trials or 1)
        self._last_held: dict[tuple[str, str], bool] = {}  # by op and kernel
        self.tracing_s = 0.0  # what the workers will spend on the rows that they keep

    def rows(self, trials: Sequence[Trial], verify: bool) -> list[dict[str, Any]]:
        """Each has at least the columns that `Store.reusable_rows` gives."""
        if self._store is None:
            return []
        built_in = [trial.fingerprint for trial in trials if not trial.user]
        kept = self._store.reusable_rows(built_in, verify=verify, job=self._job.name).to_pylist()
        if users := {trial.fingerprint: trial for trial in trials if trial.user}:
            for row in self._store.traced_rows(list(users), verify=verify):
                trial = replace(users[row["fingerprint"]], stored=row_outcome(row))
                if self._holds(trial):
                    kept.append(row)
                    self.tracing_s += cost_s(self._job, trial, verify=False)
        return kept

    def _holds(self, trial: Trial) -> bool:
        """A trial outside the sample is taken to fare as the last one of its kernel did."""
        kernel, device = (trial.op, trial.kernel), self._job.devices[trial.device]
        if kernel not in self._last_held or is_sampled(trial, self._share):
            try:
                holds = self._inspector.call(trial.kernel, would_reuse, trial, device)
            except FarmError:  # running it will show the error
                holds = False
            self._last_held[kernel] = holds
        return self._last_held[kernel]
