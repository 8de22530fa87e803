"""Two runs or stores trial by trial, or the values of one axis within one."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from farm.analysis.ranking.total_change import TotalChange, total_changes
from farm.base.display import displayed
from farm.base.errors import InputError, unknown_word
from farm.base.text import counted
from farm.runs.stored_rows import rows_of, select, unfinished, with_family
from farm.store.queries import FAULTS
from farm.store.standings import ORDER, USABLE, fastest, winners
from farm.store.step import Step, steps_of
from farm.store.store import Store

REGRESSIONS = ("failing", "missing", "slower")
VERDICTS = (*REGRESSIONS, "inconclusive", "faster", "fixed", "new", "same", "untimed")
AXES = ("loop_order", "kernel", "device")

_DESCRIPTION = (
    *("device", "op", "shape", "dtype", "kernel", "tile", "loop_order", "params", "timing"),
    *("problem_id", "problem_params", "as_written", "sweep"),
)

# Each trial is judged by its own check, or by the same check in an earlier run.
_TRIALS = """
SELECT * REPLACE (if(known_wrong, 'failed', stored_status) AS status,
                  if(known_wrong, failed_reason, reason) AS reason)
FROM (SELECT *, stored_status = 'unchecked' AND same_check_failed AND failed_ns < recorded_ns
                AS known_wrong FROM rows)
"""

# A problem with no winner keeps a row that says why. A baseline that only a later run disproved
# keeps its time, or the gate would pass the very run that found the failure.
_WINNERS = f"""
WITH others AS (
    SELECT * REPLACE (if(known_wrong, 'failed', status) AS status,
                      if(known_wrong, failed_reason, reason) AS reason)
    FROM (SELECT *, failed_ns <= if($is_baseline, max(recorded_ns) OVER (), failed_ns) known_wrong
          FROM rows) ANTI JOIN (FROM rows WHERE eligible) USING (problem_id)
    WHERE failed_ns IS NOT NULL OR status NOT IN {USABLE})
FROM {winners("rows")} UNION ALL BY NAME (
    SELECT DISTINCT ON (problem_id) * FROM others
    ORDER BY status NOT IN {USABLE}, status = 'invalid', {ORDER})
"""

# Rounding keeps a change of exactly the threshold from counting as more.
_PAIRS = f"""
SELECT CASE
    WHEN b.status IS NULL THEN 'missing'
    WHEN a.status IS NULL THEN if($by_totals AND b.status = 'failed', 'failing', 'new')
    WHEN a.status IN {USABLE} AND b.status NOT IN {USABLE} THEN 'failing'
    WHEN a.status = 'invalid' AND b.status IN {FAULTS} THEN 'failing'
    WHEN b.status NOT IN {USABLE} THEN 'untimed'
    WHEN a.status = 'failed' AND b.status = 'unchecked' THEN 'inconclusive'
    WHEN a.status NOT IN {USABLE} THEN 'fixed'
    WHEN $within AND a.trial_id = b.trial_id THEN 'same'
    WHEN a.timing = 'measured' AND greatest(a.runtime_us, b.runtime_us)
         <= least(a.runtime_us, b.runtime_us) * (1 + greatest(a.noise, b.noise))
         THEN 'inconclusive'
    WHEN round(100 * (b.runtime_us / a.runtime_us - 1), 9) > $threshold THEN 'slower'
    WHEN round(100 * (a.runtime_us / b.runtime_us - 1), 9) > $threshold THEN 'faster'
    ELSE 'same' END AS verdict,
    if(a.status IN {USABLE}, a.runtime_us, NULL) AS a_us,
    if(b.status IN {USABLE}, b.runtime_us, NULL) AS b_us,
    b_us / a_us AS ratio, greatest(a.noise, b.noise) AS noise,
    a.status AS a_status, b.status AS b_status, a.trial_id AS a_trial_id, b.trial_id AS b_trial_id,
    b.reason, a.profile_digest <> b.profile_digest AS other_profile,
    {", ".join(f"if(b.status IS NULL, a.{name}, b.{name}) AS {name}" for name in _DESCRIPTION)}
FROM a FULL JOIN b ON a.{{key}} = b.{{key}} AND a.timing IS NOT DISTINCT FROM b.timing
ORDER BY list_position({list(VERDICTS)}, verdict), abs(ln(nullif(ratio, 0))) DESC,
         a_trial_id, b_trial_id
"""

_MEANS = """
SELECT {scope}, count(*) AS compared, geomean(ratio) AS geometric_mean,
       min(ratio) AS min_ratio, max(ratio) AS max_ratio,
       count(*) FILTER (verdict = 'slower') AS slower,
       count(*) FILTER (verdict = 'inconclusive') AS inconclusive
FROM trials WHERE ratio > 0 GROUP BY ALL ORDER BY {order}
"""

# These notes say what the verdicts do not. Each key selects the pairs that its note counts.
_CAVEATS = {
    "a_status = 'passed' AND b_status = 'unchecked' AND NOT $within": (
        "B did not check the values of {} that passed in A"
    ),
    f"verdict = 'new' AND b_status IN {FAULTS}": "{} that A lacks failed in B, which is not gated",
    "timing = 'measured' AND ratio > 0 AND noise IS NULL": (
        "the noise of {} is unknown after a single call, so the threshold alone decides"
    ),
    "timing = 'measured' AND other_profile AND NOT $within": (
        "B measured {} with other hardware or libraries than A"
    ),
    """verdict = 'missing' AND problem_id IN (SELECT problem_id FROM trials WHERE verdict = 'new')
       AND NOT $by_totals""": (
        "B lacks {} of problems where it has new ones; "
        "--best compares across renamed kernels and other tiles"
    ),
}


@dataclass(frozen=True, kw_only=True)
class _Side:
    title: str
    rows: pa.Table
    source: tuple[Path, str | None]  # the store and the run
    notes: list[str]
    steps: tuple[Step, ...]


@displayed
@dataclass(frozen=True, kw_only=True)
class Comparison:
    a: str  # what was compared, in words
    b: str
    threshold: float  # percent
    best: bool
    by: str | None
    trials: pa.Table  # a row for each pair, the worst news first
    means: pa.Table  # of B's time over A's: per kind of timing, and with `by` per op and value
    counts: Mapping[str, int]  # pairs by verdict; every verdict is a key
    notes: tuple[str, ...] = ()  # what the verdicts do not cover
    totals: tuple[TotalChange, ...] = ()  # if both are steps
    by_totals: bool = False  # the steps' problems differ, so their trials' times gate nothing

    @property
    def ok(self) -> bool:
        """Nothing is slower, failing or missing. A comparison `by` an axis gates nothing."""
        if self.by_totals:
            is_worse = any(change.verdict in REGRESSIONS for change in self.totals)
            return not (is_worse or self.counts["failing"])
        return self.by is not None or not any(self.counts[name] for name in REGRESSIONS)


def compare(
    a: str | Path | None = None,
    b: str | Path | None = None,
    *,
    store: str | Path | None = None,
    threshold: float = 5.0,
    best: bool = False,
    by: str | None = None,
) -> Comparison:
    """Compare `b` (latest) with the baseline `a`, or the values of the axis `by` within `a`.

    Each is a run of `store`, a store's folder, or FOLDER:RUN. `threshold` is in percent.
    """
    if not 0 <= threshold < math.inf:
        raise InputError(f"the threshold is a percentage, 0 or more; got {threshold}")
    if by is None:
        if a is None:
            raise InputError("name the baseline, as in `farm compare latest~1 latest`, or use --by")
        first, second = _side(a, store), _side("latest" if b is None else b, store)
        _check_comparable(first, second)
        notes = [*first.notes, *second.notes]
        if first.source == second.source:
            notes = ["A and B are the same results; the run before the latest is latest~1"]
        key = "problem_id" if best else "trial_id"
        a_rows, b_rows = (
            select(_WINNERS, {"is_baseline": side is first}, rows=side.rows)
            if best
            else select(_TRIALS, rows=side.rows)
            for side in (first, second)
        )
        scope = order = "timing"
    else:
        by = by.strip().lower().replace("-", "_")
        if by not in AXES:
            raise InputError(unknown_word("axis", by, AXES))
        if b is not None:
            raise InputError("--by compares within one run or store; name only one")
        first = second = _side("latest" if a is None else a, store)
        key, notes = "peers", first.notes
        a_rows, b_rows = _peers(first.title, first.rows, by, best)
        scope, order = f"timing, op, {by}", f"timing, op, geometric_mean, {by}"
    totals = () if by else total_changes(first.steps, second.steps, threshold)
    by_totals = not all(change.has_same_problems for change in totals)
    if by_totals:
        notes += _unpaired(first, second, totals)
    elif any(change.a.rows["count"] != change.b.rows["count"] for change in totals):
        notes.append("The steps' counts differ, which moves their totals but is not judged")
    modes = {"within": by is not None, "by_totals": by_totals}
    trials = select(_PAIRS.format(key=key), {"threshold": threshold, **modes}, a=a_rows, b=b_rows)
    found = {each["values"]: each["counts"] for each in trials["verdict"].value_counts().tolist()}
    tallies = ", ".join(f"count(*) FILTER ({condition})" for condition in _CAVEATS)
    counts = select(f"SELECT [{tallies}] FROM trials", modes, trials=trials)
    for note, count in zip(_CAVEATS.values(), counts[0][0].as_py(), strict=True):
        if count:
            notes.append(note.format(counted(count, "problem" if best and not by else "trial")))
    return Comparison(
        a=first.title,
        b=second.title,
        threshold=threshold,
        best=best,
        by=by,
        trials=trials.drop_columns("other_profile"),
        means=select(_MEANS.format(scope=scope, order=order), trials=trials),
        counts={verdict: found.get(verdict, 0) for verdict in VERDICTS},
        notes=tuple(notes),
        totals=totals,
        by_totals=by_totals,
    )


def _unpaired(a: _Side, b: _Side, totals: Sequence[TotalChange]) -> list[str]:
    paired = {step.device for change in totals for step in (change.a, change.b)}
    return [
        f"only {name} has a step on {step.device}, which is not judged"
        for name, side in (("A", a), ("B", b))
        for step in side.steps
        if step.device not in paired
    ]


def _side(name: str | Path, default: str | Path | None) -> _Side:
    text = os.path.expanduser(name)
    folder, _, run = text.rpartition(":")
    run_id = None
    if _is_store(text):
        store, title = Store(text), f"store {text}"
    elif _is_store(folder):
        store = Store(folder)
        run_id = store.resolve_run(run)
        title = f"run {run_id} of {folder}"
    elif folder or "/" in text or os.path.isdir(text):
        raise InputError(f"{folder or text} is not a store: it has no store.json")
    else:
        store = Store(default)
        try:
            run_id = store.resolve_run(text)
        except InputError as error:
            if text.strip().lower().startswith("latest"):
                raise
            raise InputError(f"{error}. Nor is {text!r} a folder") from None
        title = f"run {run_id}"
    rows = rows_of(store, run_id)
    steps = steps_of(store, run_id) if run_id else _steps_of_store(store)
    # A gate must not pass because part of its baseline is gone, or `latest` means an older run.
    for file in store.damaged:
        in_doubt = file.parent.name == "runs" and "latest" in run.lower()
        if in_doubt or file.name.startswith(run_id or ""):
            raise InputError(f"cannot compare {title}: {file} is damaged; restore or delete it")
    notes = unfinished(run_id, rows) if run_id else []
    if wrong := sum(step.disproved for step in steps):
        notes.append(
            f"the total of {title} counts {counted(wrong, 'winner')} now known to be wrong"
        )
    source = (store.path.resolve(), run_id)
    return _Side(title=title, rows=rows, source=source, notes=notes, steps=steps)


def _steps_of_store(store: Store) -> tuple[Step, ...]:
    """A store that holds only one job has that job's latest step."""
    jobs = store.query("SELECT DISTINCT job_text FROM stored.runs WHERE export_of IS NULL")
    return steps_of(store, store.resolve_run()) if len(jobs) == 1 else ()


def _is_store(folder: str) -> bool:
    return bool(folder) and os.path.isfile(os.path.join(folder, "store.json"))


def _check_comparable(a: _Side, b: _Side) -> None:
    kinds = f"SELECT DISTINCT timing FROM ({_TRIALS}) WHERE status IN {USABLE}"
    a_kinds, b_kinds = (set(select(kinds, rows=side.rows)["timing"].to_pylist()) for side in (a, b))
    if not a_kinds:
        raise InputError(f"{a.title} has no passed or unchecked trial, so it is no baseline")
    if b_kinds and not a_kinds & b_kinds:
        raise InputError(
            f"{a.title} has {a_kinds.pop()} times and {b.title} has {b_kinds.pop()} ones, which "
            "are never compared; `farm validate` holds the simulator against a board"
        )


def _peers(name: str, rows: pa.Table, axis: str, best: bool) -> tuple[pa.Table, pa.Table]:
    """The fastest of each group that differs in `axis` alone, and all the groups' trials."""
    values = select(f"SELECT DISTINCT {axis} FROM rows WHERE eligible", rows=rows)[axis]
    if len(values) < 2:
        only = f"only {values[0].as_py()!r}" if len(values) else "no usable trial"
        raise InputError(f"{name} has no two usable trials that differ in {axis}: it has {only}")
    fixed = ["device"] if best else [*AXES, "tile", "params"]
    same = ", ".join(["family", "timing", *(column for column in fixed if column != axis)])
    rows = select(
        f"SELECT *, json_array({same})::VARCHAR AS peers FROM rows WHERE eligible",
        rows=with_family(rows, lambda row: row["shape"]),
    )
    if best:
        rows = select(f"FROM {winners('rows', per=f'peers, {axis}')}", rows=rows)
    rows = select("FROM rows QUALIFY count(*) OVER (PARTITION BY peers) > 1", rows=rows)
    if not len(rows):
        raise InputError(
            f"{name} has no two usable trials {'of one problem ' * best}that differ in {axis}"
            + ("" if best else " alone; --best compares each value's winner")
            + ". Simulated and measured times are never compared" * (axis == "device")
        )
    return select(f"FROM {fastest('rows', per='peers')}", rows=rows), rows
