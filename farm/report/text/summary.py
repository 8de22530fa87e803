"""The summary of a run, as a page of text. It starts with what went wrong, and ends on its answer:
a step's total, a leaderboard or each problem's best trial."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from farm.base.text import and_more, counted, wrapped
from farm.kernels.trust import trust_text
from farm.report.rates import with_rates
from farm.report.step import job_remarks
from farm.report.text import setbacks, winners
from farm.report.text.layout import cell
from farm.report.text.leaderboard import cause_lines, leaderboard_hints, leaderboard_lines
from farm.report.text.problems import MAX_TIES, problem_lines, profile_lines
from farm.report.text.step import steps_lines, totals_lines
from farm.runs.naming import Row, short_id
from farm.store.queries import FAULTS, Summary

_FEW_PROBLEMS = 3  # so few are shown in full anyway
_MOST_MEASURED = 10  # trials in the profiles of a few problems together, or in each of many
_MOST_NOTES = 6


def ties_shown(everything: bool) -> tuple[int, int]:
    """The ties that `summarise` has to find for `summary_lines`."""
    return 0 if everything else _FEW_PROBLEMS, MAX_TIES


def headlines(summary: Summary) -> list[str]:
    run, not_built = summary.run, summary.not_built
    tally = {status: number - not_built.get(status, 0) for status, number in run.counts.items()}
    tally["refused by the vendor's compiler"] = sum(not_built.values())
    counts = [f"{number:,} {status}" for status, number in tally.items() if number]
    size = counted(run.planned, "trial")
    if not run.finished:
        size = f"{run.state}, {sum(run.counts.values()):,} of {size}"
    if run.reused:
        size += f" ({run.reused:,} reused)"
    verdict = ". No trial was legal." if run.counts["invalid"] == run.planned else ""
    return [f"Run {run.run_id} of {cell(run.job)}: {size}", ", ".join(counts) + verdict]


def summary_lines(summary: Summary, width: int, everything: bool = False) -> Iterator[str]:
    """A screen or two; or with `everything`, each problem, failure and candidate in full."""
    for line in headlines(summary):
        yield from wrapped(line, width)
    yield from totals_lines(summary.steps, width)
    notes = job_remarks(summary)
    most_notes = len(notes) if everything else _MOST_NOTES
    for note in (*notes[:most_notes], *and_more(len(notes), most_notes, "... {} of the notes.")):
        yield from ("", *wrapped(note, width))
    yield from setbacks.refusal_lines(summary, width, everything)
    yield from setbacks.failure_lines(summary, width, everything)
    yield from cause_lines(summary, width, everything)
    problems = winners.by_cost(summary.problems)
    listed = problems if everything else not_answered_elsewhere(summary, problems)
    is_in_full = everything or len(listed) <= _FEW_PROBLEMS
    if not is_in_full or len(listed) < len(problems):
        # A problem in full has its remarks under it.
        unremarked = problems.filter(~_is_among(listed)) if is_in_full else problems
        yield from setbacks.warning_lines(summary, unremarked, width)
    yield from _guide(summary, listed, width, everything, is_in_full)
    yield from _problems(summary, listed, width, everything, is_in_full)
    yield from leaderboard_lines(summary, width, everything)
    yield from steps_lines(summary.steps, width, everything)
    if len(failures := setbacks.failures_of(summary)) and len(problems["trial_id"].drop_null()):
        counts = [f"{n:,} {name}" for name in FAULTS if (n := _count(failures["status"], name))]
        yield from ("", f"Not every trial worked ({', '.join(counts)}): see Failures above.")


def _count(column: pa.ChunkedArray, value: str) -> int:
    return pc.sum(pc.equal(column, value)).as_py() or 0


def _is_among(problems: pa.Table) -> pc.Expression:
    return pc.field("trial_id").isin(problems["trial_id"].combine_chunks())


def not_answered_elsewhere(summary: Summary, problems: pa.Table) -> pa.Table:
    """A step lists its problems, and a leaderboard stands for those of its candidates."""
    if summary.steps:
        return problems.slice(0, 0)
    if not len(board := summary.leaderboard):
        return problems
    of_candidate = pc.field("kernel").isin(board["kernel"].unique())
    unsolved = pc.field("kernel").is_null() & pc.field("op").isin(board["op"].unique())
    return problems.filter(~(of_candidate | unsolved))


def rows_of(summary: Summary, problems: pa.Table) -> list[Row]:
    return setbacks.with_candidates(summary, with_rates(replace(summary, problems=problems)))


def _problems(
    summary: Summary, problems: pa.Table, width: int, everything: bool, is_in_full: bool
) -> Iterator[str]:
    is_measured = pc.field("timing") == "measured"
    simulated, measured = problems.filter(~is_measured), problems.filter(is_measured)
    for part in (simulated, measured):
        if not len(part):
            continue
        # A measured problem's profile is what such a job is run for, so a few always get theirs.
        if is_in_full or (part is measured and len(part) <= _FEW_PROBLEMS):
            rows = rows_of(summary, part)
            profiled = [row for row in rows if part is measured and row["trial_id"]]
            others = [row for row in rows if not (part is measured and row["trial_id"])]
            fastest = _MOST_MEASURED // (1 if everything else len(rows))
            yield from problem_lines(others, summary.ties, width, trust=everything)
            yield from profile_lines(profiled, summary.measurements, width, fastest)
        elif len(part["trial_id"].drop_null()):  # with no winner at all, the causes are the answer
            yield ""
            yield from winners.winner_lines(rows_of(summary, winners.first_rows(part)), part, width)
    if not summary.steps:
        yield from winners.device_lines(simulated, width)


def _guide(
    summary: Summary, problems: pa.Table, width: int, everything: bool, is_in_full: bool
) -> Iterator[str]:
    """How far to trust the answer that follows, and the commands that lead on from it."""
    won = problems.filter(pc.field("trial_id").is_valid())
    simulated = won.filter(pc.field("timing") != "measured")
    texts = [trust_line(simulated)] if len(simulated) and not everything else []
    if errors := sorted(simulated.filter(pc.field("ties") > 0)["time_error"].unique().to_pylist()):
        error = " to ".join(f"{100 * end:.3g}%" for end in sorted({errors[0], errors[-1]}))
        tie = "~ ties with the best" if is_in_full else "Ties are"
        texts.append(f"{tie} within the model's error of {error}: on a board, either may win.")
    if not is_in_full:
        if unchecked := _count(won["status"], "unchecked"):
            texts.append(f"The values of {counted(unchecked, 'winner')} are unchecked.")
        if unsolved := len(problems) - len(won):
            texts.append(f"No winner for {unsolved:,} of {counted(len(problems), 'problem')}.")
    hints = leaderboard_hints(summary) or [*map(_explain_hint, simulated.slice(0, 1).to_pylist())]
    is_whole = is_in_full and not summary.steps and not len(summary.leaderboard)
    is_whole &= max(len(summary.failures), len(summary.refusals), len(summary.notes)) <= 1
    if not everything and not is_whole:
        hints.append(f"To see everything: farm summary {summary.run.run_id} --all")
    if texts or hints:
        yield ""
    yield from (line for text in (*texts, *hints) for line in wrapped(text, width))


def _explain_hint(costliest: Row) -> str:
    command = f"farm explain {short_id(costliest['trial_id'])}"
    if costliest["op"] == "script":  # explain does not run a script again
        command = "farm run --explain SCRIPT"
    return f"To see where a trial's time goes: {command}"


def trust_line(won: pa.Table) -> str:
    """One range for all these winners, which is the widest of their kinds' ranges."""
    known = won.filter(pc.field("board_error").is_valid())
    if len(won) == 1 or not len(known):
        [first] = won.slice(0, 1).to_pylist()
        return f"Trust: {trust_text(first, first['runtime_us'])}."
    widest = {
        "board_low": None if known["board_low"].null_count else pc.min(known["board_low"]).as_py(),
        "board_high": pc.max(known["board_high"]).as_py(),
        "board_error": pc.max(known["board_error"]).as_py(),
    }
    text = trust_text(widest)
    if len(known["board_low"].unique()) > 1:
        text = text.replace("this kind", "each kind")
    if unknown := len(won) - len(known):
        text += f"; no board data is on record for {unknown:,} of the {len(won):,} winners"
    return f"Trust: {text}."
