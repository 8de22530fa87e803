"""The trial that a stored row's configuration would be on another shape."""

import json
from collections.abc import Hashable
from functools import cache

from farm.base.errors import InputError
from farm.devices.trial import Trial
from farm.jobs import where
from farm.jobs.block import Block
from farm.jobs.expansion import trials_of
from farm.jobs.job import Job
from farm.jobs.settings import setting_of
from farm.ops.case import Shape
from farm.runs.naming import Row
from farm.runs.stored_trials import case_of

_param_names = cache(lambda params: tuple(json.loads(params)))


class MovedTrials:
    def __init__(self, job: Job) -> None:
        self.job = job
        self._blocks: dict[tuple[str, str, str], list[Block]] = {}  # by op, device and kernel
        for block in job.blocks:
            for device in block.devices:
                for kernel in block.kernels:
                    self._blocks.setdefault((block.op.name, device, kernel), []).append(block)
        self._homes: dict[Hashable, tuple[Block | None, bool]] = {}

    def trial(self, row: Row, shape: Shape) -> Trial | None:
        """None if the op has no such problem, or the job no longer has the row's kernel."""
        block, _ = self._home(row)
        return self._trial_in(block, row, shape) if block else None

    def is_excluded(self, row: Row, trial: Trial) -> bool:
        """Whether the `where` of the row's sweep leaves this trial of its configuration out."""
        block, _ = self._home(row)
        assert block
        return not (
            trial.as_written or where.keeps_one(block, trial.device, trial.kernel, trial.case)
        )

    def is_current(self, row: Row) -> bool:
        """Whether the row was made by today's simulator, kernel and chip profile."""
        return self._home(row)[1]

    def _home(self, row: Row) -> tuple[Block | None, bool]:
        """The block that the row came from. All rows with one kernel and sweep share it."""
        names = (row["op"], row["device"], row["kernel"])
        tolerances = (row["rtol"], row["atol"])
        key = (names, row["sweep"], tolerances, len(row["shape"]), _param_names(row["params"]))
        if key not in self._homes:
            homes = [
                (block, trial.fingerprint == row["fingerprint"])
                for block in self._blocks.get(names, ())
                if (block.rank, block.rtol, block.atol) == (len(row["shape"]), *tolerances)
                and (trial := self._trial_in(block, row, tuple(row["shape"])))
            ]
            homes.sort(key=lambda home: (not home[1], home[0].label != row["sweep"]))
            self._homes[key] = homes[0] if homes else (None, False)
        return self._homes[key]

    def _trial_in(self, block: Block, row: Row, shape: Shape) -> Trial | None:
        try:
            case = case_of(row, block.like, shape)
        except InputError:
            return None
        setting = setting_of(block.like, case)
        choice = (row["device"], shape, setting, row["kernel"], case.tile, case.loop_order)
        [trial] = trials_of(block, [choice], self.job.seed)
        return trial
