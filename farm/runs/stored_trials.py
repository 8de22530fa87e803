"""From stored rows back to the kernels, cases and chip profiles that they came from."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from farm.base.errors import InputError
from farm.base.yaml_file import parse_yaml
from farm.device_sim import Profile
from farm.devices.trial import Trial
from farm.jobs.job import Job, any_hardware, job_of, recorded_profile
from farm.kernels import tiled_of
from farm.ops import OPS
from farm.ops.case import Case
from farm.runs.naming import Row
from farm.store.store import Store


@dataclass
class StoredJob:
    """A run's job. It is read again, with today's files, only when a user's kernel needs that."""

    path: Path
    text: str

    @classmethod
    def of(cls, run: Row) -> "StoredJob":
        return cls(Path(run["job_path"] or "job.yaml"), run["job_text"] or "")

    @classmethod
    def of_run(cls, store: Store, run_id: str) -> "StoredJob":
        return cls.of(store.query("FROM stored.runs WHERE run_id = ?", [run_id]).to_pylist()[0])

    def profile(self, device: str) -> Profile:
        return recorded_profile(self.path, self.text, device)

    def users_trials(self, rows: Sequence[Row]) -> dict[str, Trial]:
        """By id, for rows of users' kernels. Raises InputError if one is no longer in the job."""
        wanted = {row["trial_id"] for row in rows}
        searched = (trial for row in rows for trial in _as_searched(self.job, row))
        found = {trial.trial_id: trial for trial in searched if trial.trial_id in wanted}
        for trial in self.job.trials():
            if len(found) == len(wanted):
                break
            if trial.trial_id in wanted:
                found[trial.trial_id] = trial
        if len(found) < len(wanted):
            raise InputError("its kernel's parameters have changed since; submit the job again")
        return found

    @cached_property
    def job(self) -> Job:
        return job_of(parse_yaml(self.path, self.text), any_hardware)


def _as_searched(job: Job, row: Row) -> Iterator[Trial]:
    """The trial with the row's configuration, in each search that may have chosen it."""
    tile, stored = json.loads(row["tile"]), json.loads(row["params"])
    for search in job.searches:
        if (search.problem_id, search.kernel.name) == (row["problem_id"], row["kernel"]):
            kernel, problem = search.kernel, search.case()
            chosen = {
                n: value for n, value in stored.items() if n in kernel.choices and value is not None
            }
            params = {**problem.params, **{n: kernel.params[n].parse(v) for n, v in chosen.items()}}
            parsed = kernel.tile_form.parse(tile) if tile else ()
            case = replace(problem, params=params, tile=parsed, loop_order=row["loop_order"])
            yield from search.trials_of([case])


def built_in_case(row: Row) -> Case:
    """Params that are newer than the row take their defaults."""
    tile, params = json.loads(row["tile"]), json.loads(row["params"])
    return tiled_of(OPS[row["op"]]).case(
        row["shape"], row["dtype"], tile, row["loop_order"], **params
    )
