"""Gives chosen trials to the vendor's compilers, and leaves out those that they refuse."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Self

import pyarrow as pa
import pyarrow.compute as pc

from farm.base.errors import FarmError
from farm.base.text import counted, first_few, in_one_line, printable
from farm.board.compilers import PYPTO, TOOLCHAINS, TRITON
from farm.board.compilers.asking import LIMIT_S, Answer, Judges
from farm.board.compilers.environments import find
from farm.board.exports.buildable import without
from farm.board.exports.format import params_in
from farm.frontends.languages import PRO, TENSOR_LEVEL
from farm.runs.naming import Row, is_users, short_id
from farm.runs.progress import Pace, Progress
from farm.runs.stored_rows import select
from farm.store.folder import WriteError
from farm.store.schema import COMPILED_CODE

if TYPE_CHECKING:
    from farm.analysis.ranking.ranked_run import RankedRun

STAGE = "compiling"
# A family whose trials are refused one after the other has a fault that no tile mends.
MOST_REFUSALS = 24

_REFUSED = """
SELECT * EXCLUDE (refusal, compiler) REPLACE (
    eligible AND refusal IS NULL AS eligible, if(refusal IS NULL, status, 'invalid') AS status,
    coalesce(refusal, reason) AS reason, coalesce(compiler, refused_by) AS refused_by)
FROM rows LEFT JOIN (SELECT DISTINCT ON ({key}) * FROM refusals) USING ({key})
"""
_RECONSIDERED = """
SELECT * EXCLUDE (again) REPLACE (
    if(again, value_status, status) AS status,
    if(again, runtime_us IS NOT NULL AND failed_ns IS NULL, eligible) AS eligible)
FROM (SELECT *, list_contains($compilers, refused_by) AS again FROM rows)
"""
_LEFT_OUT = """
SELECT count(*) AS trials, first(trial_id ORDER BY runtime_us) AS trial_id,
       first(reason ORDER BY runtime_us) AS reason
FROM rows WHERE refused_by IS NOT NULL AND NOT eligible GROUP BY refused_by ORDER BY refused_by
"""


@dataclass(frozen=True)
class Verdict:
    row: Row
    compiled: bool | None  # None if no compiler gave one; the reason then says why
    compiler: str | None
    reason: str | None
    remarks: Sequence[str] = ()


class Compiling:
    """The compiles of one command. A trial is judged once, however often it is chosen."""

    def __init__(self, run: "RankedRun", limit_s: float = LIMIT_S) -> None:
        self._run, self._limit_s, self._pace = run, limit_s, Pace()
        self.compiler = cache(lambda name: find(TOOLCHAINS[name]) if name in TOOLCHAINS else None)
        self._judges: dict[str, Judges] = {}
        self._done = self._total = 0
        self.verdicts: dict[str, Verdict] = {}  # by trial id
        self.refusals = Counter[str]()  # by family
        self.local_notes: list[str] = []

    def __enter__(self) -> Self:
        self._stack = ExitStack()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def reconsidered(self, rows: pa.Table, even_by_the_same: bool = False) -> pa.Table:
        """The rows, in which a trial is eligible again if another release refused it."""
        again = []
        for refuser in rows["refused_by"].unique().drop_null().to_pylist():
            name = next(n for n, each in TOOLCHAINS.items() if refuser.startswith(each.packages[0]))
            if (at_hand := self.compiler(name)) and (even_by_the_same or at_hand.name != refuser):
                again.append(refuser)
        return select(_RECONSIDERED, {"compilers": again}, rows=rows) if again else rows

    def refused_among(self, rows: Sequence[Row]) -> list[Verdict]:
        """Judge the rows that have not been, and store the verdicts."""
        unique = {row["trial_id"]: row for row in rows}
        self._judge([row for row in unique.values() if row["trial_id"] not in self.verdicts])
        refused = []
        for trial_id, row in unique.items():
            verdict = self.verdicts[trial_id]
            if verdict.compiled is False:
                refused.append(verdict)
            elif verdict.compiled is None and row["refused_by"]:  # that stands until it is built
                refused.append(Verdict(row, False, row["refused_by"], None))
        self.refusals.update(verdict.row["family"] for verdict in refused)
        return refused

    def _judge(self, rows: Sequence[Row]) -> None:
        answers: dict[str, list[tuple[str | None, Answer]]] = {row["trial_id"]: [] for row in rows}
        by_language: dict[str, list[Row]] = {}
        for row in rows:
            for language in _languages_of(row):
                by_language.setdefault(language, []).append(row)
        for language, own in sorted(by_language.items()):
            compiler = self.compiler(language)
            for trial_id, answer in self._answers(language, own):
                answers[trial_id].append((compiler.name if compiler else None, answer))
        verdicts = [_verdict(row, answers[row["trial_id"]]) for row in rows]
        self._store([verdict for verdict in verdicts if verdict.compiled is not None])
        self.verdicts |= {verdict.row["trial_id"]: verdict for verdict in verdicts}

    def _answers(self, language: str, rows: Sequence[Row]) -> Iterator[tuple[str, Answer]]:
        if not (compiler := self.compiler(language)):
            yield from ((row["trial_id"], Answer(None, _why_none(language))) for row in rows)
            return
        from farm.board.compilers.requests import requests_of  # it loads all that writes a script

        if language not in self._judges:
            judges = Judges(compiler, self._limit_s, self._run.running.workers)
            self._judges[language] = self._stack.enter_context(judges)
        asked = []
        for trial_id, made in requests_of(language, rows, self._run.job, self._run.chip).items():
            if isinstance(made, FarmError):
                yield trial_id, Answer(None, in_one_line(str(made)))
            else:
                asked += [(trial_id, request) for request in made]
        self._total += len(asked)
        found = {}
        for number, answer in self._judges[language].as_answered([each for _, each in asked]):
            found[number], self._done = answer, self._done + 1
            if show := self._run.running.progress:
                show(self._pace.of(Progress(stage=STAGE, total=self._total, done=self._done)))
        yield from ((trial_id, found[number]) for number, (trial_id, _) in enumerate(asked))

    def _store(self, verdicts: Sequence[Verdict]) -> None:
        by_run: dict[str, list[Row]] = {}
        for each in verdicts:
            record = {name: each.row[name] for name in COMPILED_CODE}
            record |= {"compiled": each.compiled, "compiler": each.compiler, "reason": each.reason}
            by_run.setdefault(each.row["run_id"], []).append(record)
        try:
            for run_id, records in by_run.items():
                self._run.store.record_compilations(run_id, records)
        except WriteError as error:
            note = f"the compiler's verdicts are not kept: {error}"
            self.local_notes += [note] * (note not in self.local_notes)

    def has_given_up(self, family: str) -> bool:
        return self.refusals[family] >= MOST_REFUSALS

    def notes(self, trial_ids: Collection[str]) -> list[str]:
        """What became of these trials, apart from their refusals."""
        verdicts = [self.verdicts[trial_id] for trial_id in dict.fromkeys(trial_ids)]
        built = Counter(each.compiler for each in verdicts if each.compiled)
        notes = [f"{name} compiled {counted(count, 'trial')}" for name, count in built.items()]
        remarks = ((each.compiler, text) for each in verdicts for text in each.remarks)
        notes += [f"{name}: {text}" for name, text in dict.fromkeys(remarks)]
        unjudged: dict[str | None, list[str]] = {}
        for each in (each for each in verdicts if each.compiled is None):
            unjudged.setdefault(each.reason, []).append(short_id(each.row["trial_id"]))
        for reason, ids in unjudged.items():
            some = f"trial {first_few(ids, 1)}"
            what = "nothing was" if len(ids) == len(verdicts) else f"{some} could not be"
            notes.append(printable(f"{what} compiled: {reason}"))
        return notes


def _languages_of(row: Row) -> list[str]:
    """The packages of a trial's kernels. A launcher may have several."""
    params = params_in(row)
    if not is_users(row):
        return [TRITON.name if params.get("target") == TRITON.name else PYPTO.name]
    if launches := json.loads(row["launches"] or "[]"):
        return sorted({each["language"] for each in launches} - {"torch", ""})
    return [TENSOR_LEVEL.package if params["dispatch"] == TENSOR_LEVEL.dispatch else PRO.package]


def _why_none(language: str) -> str:
    if language not in TOOLCHAINS:
        return f"the farm knows of no compiler for {language} that runs without an NPU"
    title = TOOLCHAINS[language].title
    return f"{title} is not installed; `farm compilers install {language}` does that"


def _verdict(row: Row, answers: Sequence[tuple[str | None, Answer]]) -> Verdict:
    """One refused launch decides it, and otherwise every launch must have been built."""
    remarks = [text for _, answer in answers for text in answer.remarks]
    for outcome in (False, None):
        for compiler, answer in answers:
            if answer.compiled is outcome:
                return Verdict(row, outcome, compiler, answer.reason)
    compilers = "; ".join(dict.fromkeys(name for name, _ in answers if name))
    return Verdict(row, True, compilers, None, remarks)


def without_refused(rows: pa.Table, refused: Sequence[Verdict], key: Sequence[str]) -> pa.Table:
    """The rows as a store now gives them, with all that match a refused one in the `key`."""
    columns = {name: [each.row[name] for each in refused] for name in key}
    columns["compiler"] = [each.compiler for each in refused]
    columns["refusal"] = [
        f"{each.compiler} refuses it: {each.reason}" if each.reason else each.row["reason"]
        for each in refused
    ]
    sql = _REFUSED.format(key=", ".join(key))
    return select(sql, rows=rows, refusals=pa.table(columns)).select(rows.column_names)


def only_built(rows: pa.Table, families: Collection[str], compiling: Compiling) -> pa.Table:
    """In these families, only the trials that were compiled stay eligible."""
    built = {trial_id for trial_id, each in compiling.verdicts.items() if each.compiled}
    of_families = rows.filter(pc.is_in(rows["family"], pa.array(families, pa.string())))
    return without(
        rows, [each for each in of_families["trial_id"].to_pylist() if each not in built]
    )


def refusal_notes(rows: pa.Table) -> list[str]:
    if rows["refused_by"].null_count == len(rows):
        return []
    return [
        printable(
            f"{counted(each['trials'], 'trial')} left out, such as {short_id(each['trial_id'])}, "
            f"since {each['reason']}"
        )
        for each in select(_LEFT_OUT, rows=rows).to_pylist()
    ]
