"""From stored rows back to the kernels, cases and chip profiles that they came from."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import itemgetter
from pathlib import Path

from farm.base.errors import InputError
from farm.base.yaml_file import Keys, YamlFile, parse_yaml
from farm.device_sim import Profile
from farm.devices.trial import Trial
from farm.jobs.held_code import HeldJobFile, stands_for
from farm.jobs.job import inheriting, load_limit_s, recorded_profile
from farm.jobs.model import JobModel, SweepModel
from farm.jobs.sweep import with_shapes
from farm.jobs.user_files import is_reference
from farm.jobs.user_kernels import UserKernels
from farm.jobs.values import choose, items
from farm.kernels import swept_of
from farm.kernels.kernel import Kernel
from farm.ops import OPS
from farm.ops.case import Case
from farm.runs.naming import Row
from farm.runs.stored_sources import Parts, changed_files, references, stored_parts
from farm.store.schema import COMPILED_CODE
from farm.store.standings import refusals_of
from farm.store.store import Store
from farm.user_code.inspector import Inspector
from farm.user_code.sources import Reference

_IDS = ("trial_id", "problem_id", "base_trial_id", "fingerprint")
_TRIAL_COLUMNS = (*_IDS, "sweep", "device", "op", "kernel", "seed", "rtol", "atol")

_NAMED = """
SELECT r.*, job_path, job_text
FROM (SELECT * FROM {rows} WHERE starts_with(trial_id, ?) ORDER BY trial_id LIMIT 6) r
LEFT JOIN stored.runs USING (run_id) ORDER BY trial_id
"""
_USERS_KERNELS = """
SELECT DISTINCT op, kernel, source_digest FROM stored.results WHERE contains(kernel, '.py:')
"""


def named_row(store: Store, trial: str, run: str | None = None) -> Row:
    """The newest row of the trial with this id or prefix, or its row in `run`, with its job."""
    if not (prefix := trial.strip().lower()):
        rows = []
    elif run is None:
        rows = store.query(_NAMED.format(rows="results"), [prefix]).to_pylist()
    else:
        sql = _NAMED.format(rows="history")
        rows = store.examine(store.resolve_run(run), lambda ask: ask(sql, [prefix])).to_pylist()
    if not rows:
        raise InputError(
            f"no trial's id starts with {trial!r} in {f'run {run} of ' * bool(run)}the store "
            f"{store.path}; `farm summary` shows the winners' ids, and --store names another store"
        )
    if len(rows) > 1:
        ids = ", ".join(row["trial_id"] for row in rows[:5]) + ", ..." * (len(rows) > 5)
        raise InputError(f"{trial!r} could be any of the trials {ids}")
    return rows[0]


def compilers_refusal(store: Store, row: Row) -> str | None:
    """The stored verdict of the vendor's compiler on the row's code, if that is a refusal."""
    code = f"(SELECT {', '.join(f'?::VARCHAR AS {name}' for name in COMPILED_CODE)})"
    refusals = store.query(refusals_of(code), [row[name] for name in COMPILED_CODE])
    return next(iter(refusals["refusal"].to_pylist()), None)


@dataclass
class StoredJob:
    """A run's job. Only the users' kernels that are asked for are loaded, from the source that the
    run stored. Today's files stand in where the store has none."""

    path: Path
    text: str
    _store: Store
    _run_id: str
    _kernels: dict[tuple[str, str], dict[int, Kernel]] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, store: Store, run: Row) -> "StoredJob":
        return cls(Path(run["job_path"] or "job.yaml"), run["job_text"] or "", store, run["run_id"])

    @classmethod
    def of_run(cls, store: Store, run_id: str) -> "StoredJob":
        [run] = store.query("FROM stored.runs WHERE run_id = ?", [run_id]).to_pylist()
        return cls.of(store, run)

    def profile(self, device: str) -> Profile:
        return recorded_profile(self.path, self.text, device)

    def derived(self, text: str) -> YamlFile:
        """Another job in this one's place, whose kernels and ops are those that the run stored."""
        return HeldJobFile(**vars(parse_yaml(self.path, text)), references=self._references)

    def with_text(self, text: str) -> "StoredJob":
        """The job of a run that was `derived` from this one."""
        return StoredJob(self.path, text, self._store, self._run_id)

    def holds_source(self, row: Row) -> bool:
        return bool(self._parts.get((row["op"], row["kernel"])))

    def changed_files(self, row: Row) -> list[str]:
        """Those of the stored files of the row's kernel and op that have been edited or removed."""
        return changed_files(self._parts.get((row["op"], row["kernel"]), {}))

    def kernels(self, op: str, name: str) -> dict[int, Kernel]:
        """A user's kernel as each sweep that names it has it, by the sweep's index."""
        self.load([{"op": op, "kernel": name}])
        return self._kernels[op, name]

    def users_trials(self, rows: Sequence[Row]) -> dict[str, Trial]:
        """By id, for rows of users' kernels. Raises InputError if one no longer fits its kernel."""
        self.load(rows)
        return {row["trial_id"]: self._trial(row) for row in rows}

    def _trial(self, row: Row) -> Trial:
        sweeps = self._model.sweeps
        kernels = self._kernels[row["op"], row["kernel"]]
        for index in sorted(kernels, key=lambda index: sweeps[index].name != row["sweep"]):
            if trial := users_trial(
                row, kernels[index], sweeps[index].timeout or self._model.timeout
            ):
                return trial
        raise InputError("its kernel's parameters have changed since; submit the job again")

    def load(self, rows: Sequence[Row]) -> None:
        """Load these rows' kernels together, since each call has a process to start."""
        with Inspector(load_limit_s(self._model)) as inspector:
            users = UserKernels(self._file, inspector)
            for op_name, name in map(itemgetter("op", "kernel"), rows):
                if (op_name, name) in self._kernels:
                    continue
                op = users.op(op_name) if is_reference(op_name) else OPS[op_name]
                self._kernels[op_name, name] = {
                    index: users.kernel(keys, place, name, op, with_shapes(sweep, op))
                    for index, keys, place, sweep in self._naming(op_name, name)
                }

    def _naming(self, op: str, kernel: str) -> Iterator[tuple[int, Keys, Keys, SweepModel]]:
        """The sweeps of this op that name the kernel or have a pattern for it, and where."""
        file = self._file
        for index, (keys, sweep) in enumerate(items(file, ("sweeps",), self._model.sweeps)):
            is_own = is_reference(sweep.op)
            has_op = stands_for(file, sweep.op, op) if is_own else choose("op", OPS, sweep.op) == op
            if not has_op or sweep.kernel is None:
                continue
            for place, item in items(file, (*keys, "kernel"), sweep.kernel):
                if is_reference(item) and stands_for(file, item, kernel):
                    yield index, keys, place, inheriting(sweep, self._model)
                    break

    @cached_property
    def _file(self) -> YamlFile:
        return self.derived(self.text)

    @cached_property
    def _model(self) -> JobModel:
        return self._file.validate(JobModel)

    @cached_property
    def _parts(self) -> dict[tuple[str, str], Parts]:
        """By op and kernel."""
        rows = self._store.examine(self._run_id, lambda ask: ask(_USERS_KERNELS)).to_pylist()
        found = stored_parts(self._store, [row["source_digest"] for row in rows], self.path)
        return {(row["op"], row["kernel"]): found.get(row["source_digest"], {}) for row in rows}

    @property
    def _references(self) -> dict[str, Reference]:
        return {
            name: reference
            for (op, kernel), parts in self._parts.items()
            for name, reference in references({"op": op, "kernel": kernel}, parts).items()
        }


def users_trial(row: Row, kernel: Kernel, timeout_s: float) -> Trial | None:
    """The row's trial, unless this kernel has other params than the row."""
    if (json.loads(row["params"]).keys() ^ kernel.params.keys()) - set(kernel.others_params):
        return None
    with suppress(InputError):
        return Trial(
            **{name: row[name] for name in _TRIAL_COLUMNS},
            case=case_of(row, kernel, row["shape"]),
            timeout_s=timeout_s,
            user=kernel,
            as_written=bool(row["as_written"]),
        )
    return None


def case_of(row: Row, kernel: Kernel, shape: Sequence[int]) -> Case:
    """The row's configuration on this shape. A null param stays null, which means as written."""
    stored, tile = json.loads(row["params"]), json.loads(row["tile"])
    given = {name: value for name, value in stored.items() if value is not None}
    case = kernel.case(shape, row["dtype"], tile, row["loop_order"], **given)
    return replace(case, params={**case.params, **dict.fromkeys(stored.keys() - given)})


def built_in_case(row: Row) -> Case:
    """Params that are newer than the row take their defaults."""
    tile, params = json.loads(row["tile"]), json.loads(row["params"])
    return swept_of(OPS[row["op"]]).case(
        row["shape"], row["dtype"], tile, row["loop_order"], **params
    )
