"""Runs what the timetables of a run's families ask for, side by side and round by round."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Generic, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from farm.analysis.ranking.job_text import without_place
from farm.analysis.ranking.moved_trials import MovedTrials
from farm.analysis.ranking.ranked_run import RankedRun
from farm.analysis.ranking.running import kept_if_possible
from farm.analysis.ranking.timetable import Timetable, Want
from farm.base.errors import InputError
from farm.base.text import counted
from farm.base.yaml_file import YamlFile
from farm.devices.device import Device
from farm.jobs.job import Job, any_hardware, job_of
from farm.runs.driver import OnProgress, in_driver
from farm.runs.follow_up import FollowUp
from farm.runs.stored_rows import rows_of, select
from farm.runs.submit import in_turns
from farm.store.standings import USABLE
from farm.store.store import Store
from farm.workers.placement import Placement

T = TypeVar("T")

# A plan yields what it wants of its timetable, which has the answers when the plan goes on.
Rounds = Generator[Sequence[Want], None, T]
Plan = Callable[[str, Timetable], Rounds[T]]  # it is given the family's name, and is picklable

# The trials run as the run's own did, unless that was too short to repay the start of Ray.
_IS_SMALL = """
SELECT bool_and(worker = 'local') OR max(recorded_ns) - min(recorded_ns) < 10e9 FROM stored.results
"""
_BEST_FIRST = f"""
SELECT *, min(run_id) OVER (PARTITION BY family) AS source_id FROM rows
ORDER BY source_id, family, runtime_us / min(runtime_us) FILTER (status IN {USABLE})
         OVER (PARTITION BY problem_id), shape, trial_id
"""
# A trial that was timed by one follow-up and checked by another has the row with the verdict.
_MERGED = """
WITH added AS (
    SELECT DISTINCT ON (fingerprint) * FROM further JOIN asked USING (fingerprint)
    ORDER BY fingerprint, status NOT IN ('passed', 'failed'), NOT eligible, recorded_ns DESC
), names AS (SELECT family, any_value(sweeps ORDER BY shape) AS known FROM rows GROUP BY family)
FROM rows WHERE fingerprint NOT IN (FROM outdated UNION ALL SELECT fingerprint FROM added)
UNION ALL BY NAME
SELECT * EXCLUDE (known) REPLACE (known AS sweeps) FROM added JOIN names USING (family)
"""


@dataclass
class Filled(Generic[T]):
    results: dict[str, T] = field(default_factory=dict)  # what each family's plan returned
    asked: dict[str, str] = field(default_factory=dict)  # each further trial's family
    outdated: list[str] = field(default_factory=list)  # trials are named by their fingerprints
    run_ids: set[str] = field(default_factory=set)  # of the runs that hold the further trials


def filled(
    run: RankedRun, rows: pa.Table, plan: Plan[T], notes: list[str], replays_failures: bool = False
) -> tuple[dict[str, T], pa.Table]:
    """What the plan makes of each family of `rows`, and those rows with the further trials.

    Raises InputError if the job cannot be run again. `notes` gets what the user should know.
    """
    results, ordered, tables = dict[str, T](), select(_BEST_FIRST, rows=rows), list[pa.Table]()
    for source_id in ordered["source_id"].unique().to_pylist():
        of_source = ordered.filter(pc.field("source_id") == source_id).drop_columns("source_id")
        work = partial(_in_store, run, source_id, of_source, plan, replays_failures)
        try:
            (found, further), why_not_kept = kept_if_possible(run.store, run.run_id, work)
        except InputError as error:
            path = run.job(source_id).path
            reason = without_place(error, path)
            raise InputError(f"no further trial of {path} can be run: {reason}") from None
        results |= found.results
        run.jobs |= dict.fromkeys(found.run_ids, run.job(source_id))
        tables.append(_merged(of_source, further, found).cast(rows.schema))
        notes += _notes(found, why_not_kept)
    return results, pa.concat_tables(tables)


def _merged(rows: pa.Table, further: Sequence[pa.Table], found: Filled[T]) -> pa.Table:
    def texts(**columns: Sequence[str]) -> pa.Table:
        return pa.table({name: pa.array(values, pa.string()) for name, values in columns.items()})

    return select(
        _MERGED,
        rows=rows,
        further=pa.concat_tables(further or [rows.drop_columns("family")[:0]]),
        asked=texts(fingerprint=list(found.asked), family=list(found.asked.values())),
        outdated=texts(fingerprint=found.outdated),
    ).select(rows.column_names)


def _notes(found: Filled[T], why_not_kept: str | None) -> list[str]:
    notes = []
    if found.outdated:
        notes.append(
            f"the simulator, a kernel or a device has changed since {len(found.outdated):,} of "
            "the run's trials, so only their leaders were timed again; to search anew, submit "
            "the job again"
        )
    further = counted(len(found.asked), "further trial")
    if why_not_kept:
        notes.append(f"the {further} that this needed are not kept: {why_not_kept}")
    elif found.asked:
        notes.append(f"this needed {further}: see run {', '.join(sorted(found.run_ids))}")
    return notes


def _in_store(
    run: RankedRun, source_id: str, rows: pa.Table, plan: Plan[T], replays: bool, new_rows_to: Store
) -> tuple[Filled[T], list[pa.Table]]:
    [is_small] = run.store.examine(run.run_id, lambda ask: ask(_IS_SMALL))[0].to_pylist()
    running, stored = run.running, run.job(source_id)
    placement = Placement(running.workers, running.is_local(bool(is_small)))
    measures = "measured" in rows["timing"].unique().to_pylist()
    reuses_job = placement.is_local and not measures
    job = run.loaded_job(source_id) if reuses_job else stored.derived(stored.text)
    stores = (run.store.path, new_rows_to.path)
    work = _Work(job, measures, run.run_id, stores, placement, rows, plan, replays)
    found = work(running.progress) if placement.is_local else in_driver(work, running.progress)
    assert isinstance(found, Filled)
    tables = []
    for run_id in found.run_ids:
        table = rows_of(new_rows_to, run_id)
        tables.append(table if len(table) else rows_of(run.store, run_id))
    return found, tables


@dataclass(frozen=True)
class _Work(Generic[T]):
    """All rounds of one job's families, which may be sent to a driver."""

    job: Job | YamlFile
    measures: bool
    run_id: str
    stores: tuple[Path, Path]  # the run's, and the one for new rows
    placement: Placement
    rows: pa.Table
    plan: Plan[T]
    replays_failures: bool

    def __call__(self, progress: OnProgress | None) -> Filled[T]:
        job, found = self._loaded_job(), Filled[T]()
        trials, (store, new_rows_to) = MovedTrials(job), map(Store, self.stores)
        with FollowUp(job, self.run_id, store, new_rows_to, self.placement, progress) as follow_up:
            doubted = follow_up.earlier_runs if self.replays_failures else ()
            for devices in in_turns(job):
                names = [device.name for device in devices]
                batches = self.rows.filter(pc.field("device").isin(names)).to_batches(10_000)
                rows = (row for batch in batches for row in batch.to_pylist())
                tables = {
                    family: Timetable(list(of_family), trials, doubted)
                    for family, of_family in groupby(rows, itemgetter("family"))
                }
                self._play(tables, follow_up, devices, found)
        return found

    def _loaded_job(self) -> Job:
        if isinstance(self.job, Job):
            job = self.job
        elif self.measures or self.placement.address:
            job = self.placement.load(self.job)
        else:  # this machine need not have the job's real devices
            job = job_of(self.job, any_hardware)
        if gone := set(self.rows["device"].unique().to_pylist()) - job.devices.keys():
            raise InputError(f"none of its devices is named {min(gone)} now")
        return job

    def _play(
        self,
        tables: Mapping[str, Timetable],
        follow_up: FollowUp,
        devices: Sequence[Device],
        found: Filled[T],
    ) -> None:
        playing = {family: self._rounds(family, table) for family, table in tables.items()}
        while playing:
            asked = []
            for family, rounds in list(playing.items()):
                try:
                    wants = next(rounds)
                except StopIteration as end:
                    found.results[family] = end.value
                    found.outdated += tables[family].outdated
                    del playing[family]
                else:
                    requests = ((want, tables[family].request(want)) for want in wants)
                    asked += [(family, want, request) for want, request in requests if request]
            expected = sum(max(0, tables[family].trials_left) for family in playing) // 2
            answers = follow_up.answers([request for *_, request in asked], devices, expected)
            for (family, want, request), answer in zip(asked, answers, strict=True):
                tables[family].record(want, request, answer)
                found.asked[request.trial.fingerprint] = family
                found.run_ids.add(answer.run_id)

    def _rounds(self, family: str, table: Timetable) -> Rounds[T]:
        yield table.to_retime()
        return (yield from self.plan(family, table))
