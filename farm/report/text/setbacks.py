"""What went wrong in a run, as text: its refusals, its failures and its winners' warnings."""

import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from farm.base.text import and_more, counted, first_few, printable, wrapped
from farm.report.text.layout import cell
from farm.runs.naming import Row, configuration, problem_title, shape_text, short_id
from farm.store.queries import Summary

_MOST_KINDS = 5  # of failures, of warnings, and of refusals where nothing else is to be shown
_MOST_RULES = 2  # that get an example beside a table of winners
_NUMBERS = re.compile(r"(?:-?\b(?:\d[\d,.x]*(?:e[-+]?\d+)?|nan\b|inf\b),? ?)+")
_PLACE = re.compile(r"(?<!\S)\S+:\d+|\bline \d+")


def gist(reason: str | None) -> str:
    """Its first line, and of an overflow not the list of buffers."""
    return (reason or "").partition("\n")[0].partition(" Alive at this line:")[0]


def _kind(text: str | None) -> str:
    """Equal for messages that name the same places, and whose gists differ only in numbers."""
    return "\n".join([_NUMBERS.sub("0", gist(text)), *_PLACE.findall(text or "")])


def has_devices(summary: Summary) -> bool:
    return len(summary.problems["device"].unique()) > 1


def refusal_lines(summary: Summary, width: int, everything: bool) -> Iterator[str]:
    # The leaderboard shows the candidates' own.
    refusals = [row for row in summary.refusals.to_pylist() if row["trials"] > row["of_candidates"]]
    if not refusals:
        return
    has_winners = len(summary.problems["trial_id"].drop_null()) > 0
    most = len(refusals) if everything else _MOST_RULES if has_winners else _MOST_KINDS
    counts = [f"{cell(row['rule'])}: {counted(row['trials'], 'trial')}" for row in refusals]
    yield from ("", "Refused by the device's rules")
    for count, refusal in zip(counts[:most], refusals, strict=False):
        where = f" this on {cell(refusal['example_device'])}" * has_devices(summary)
        yield from wrapped(f"{count}, such as{where}", width, "  ", hanging="  ")
        example = gist(refusal["example"]) if has_winners and not everything else refusal["example"]
        yield from wrapped(cell(example), width, "    ")
    yield from wrapped("; ".join(counts[most:]), width, "  ")


def failures_of(summary: Summary) -> pa.Table:
    """The leaderboard shows the candidates' own."""
    return summary.failures.filter(pc.invert(summary.failures["is_candidate"].fill_null(False)))


def failure_lines(summary: Summary, width: int, everything: bool) -> Iterator[str]:
    if not len(failures := failures_of(summary)):
        return
    kinds = [(at, 1) for at in range(len(failures))] if everything else _kinds(failures)
    shown = kinds if everything else kinds[:_MOST_KINDS]
    yield from ("", "Failures")
    rows = failures.take([first for first, _ in shown]).to_pylist()
    for row, (_, trials) in zip(rows, shown, strict=True):
        what = f"{row['status']} {row['trial_id']}: {problem_title(row)}, {configuration(row)}"
        yield from wrapped(what, width, "  ", hanging="  ")
        for line in (row["reason"] or "").splitlines():
            yield from wrapped(line, width, "    ")
        yield from and_more(trials, 1, "    ... {} like it")
    yield from and_more(len(failures), sum(n for _, n in shown), "  ... {}, of other kinds")


def _kinds(failures: pa.Table) -> list[tuple[int, int]]:
    """The first row of each kind of failure, and how many rows are of that kind."""
    reasons = failures["reason"].unique()
    kind = pa.array(map(_kind, reasons.to_pylist())).take(pc.index_in(failures["reason"], reasons))
    alike = failures.select(["status", "op", "kernel"]).append_column("kind", kind)
    numbered = alike.append_column("at", pa.array(range(len(alike))))
    kinds = numbered.group_by(alike.column_names).aggregate([("at", "min"), ("at", "count")])
    return sorted(zip(kinds["at_min"].to_pylist(), kinds["at_count"].to_pylist(), strict=True))


def with_candidates(summary: Summary, problems: pa.Table) -> list[Row]:
    """Each problem has `as_candidate`, which is its winner's place on a leaderboard, or None."""

    def key(row: Row) -> tuple[str, str, str]:
        return row["device"], row["op"], row["kernel"]

    places = {key(row): row for row in summary.leaderboard.to_pylist()}
    return [{**row, "as_candidate": places.get(key(row))} for row in problems.to_pylist()]


def remarks(problem: Row) -> list[str]:
    """The warnings of a problem's winner, and why no faster trial won."""
    found = [f"warning: {warning}" for warning in problem["warnings"] or ()]
    if (candidate := problem.get("as_candidate")) and not candidate["rank"]:
        place = f"{shape_text(candidate)} {candidate['dtype']}"
        found.append(f"warning: this candidate has no rank, for {candidate['cause']} on {place}")
    if idle := problem["idle_params"]:
        names = printable(", ".join(idle))
        found.append(f"no winner among the values of {names}: the model gives all the same time")
    if problem["left_out"]:
        count = counted(problem["left_out"], "faster trial" if problem["trial_id"] else "trial")
        failure = f"{short_id(problem['failed_trial_id'])} failed in run {problem['failed_run_id']}"
        found.append(f"left out as wrong: {count}; {failure}")
    return found


def warning_lines(summary: Summary, problems: pa.Table, width: int) -> Iterator[str]:
    """Each kind of remark on these problems once, even if no table has room for their rows."""
    has_remark = (
        (pc.list_value_length(pc.field("warnings")) > 0)
        | pc.field("idle_params").is_valid()
        | (pc.field("left_out") > 0)
    )
    remarked = problems if len(summary.leaderboard) else problems.filter(has_remark)
    kinds: dict[str, tuple[str, list[str]]] = {}  # the first such remark, and the problems of all
    names_devices = has_devices(summary)
    for row in with_candidates(summary, remarked):
        where = f" on {printable(row['device'])}" * names_devices
        for remark in remarks(row):
            _, names = kinds.setdefault(_kind(remark), (remark, []))
            names.append(f"{row['op']} {shape_text(row)} {row['dtype']}{where}")
    if kinds:
        yield from ("", "About the winners")
    for remark, names in list(kinds.values())[:_MOST_KINDS]:
        yield from wrapped(f"{remark} (of {first_few(names, 1)})", width, "  ", "  ")
    yield from and_more(len(kinds), _MOST_KINDS, "  ... {}")
