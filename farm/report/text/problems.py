"""Problems in full: each one's best trial with its rate, its warnings and what ties with it."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from farm.base.text import wrapped
from farm.devices import REAL_DEVICES, real_device
from farm.kernels.trust import trust_text
from farm.report.rates import rate_text
from farm.report.text.layout import aligned, cell
from farm.report.text.profiler import profiler_lines
from farm.report.text.setbacks import remarks
from farm.report.text.winners import figures, is_tuned
from farm.runs.naming import (
    Row,
    configuration,
    problem_title,
    shape_text,
    short_id,
    sweep_names,
    unusual_params,
)

MAX_TIES = 2  # listed per problem
_FIGURES = ("time us", "spread", "ties", "bound", "abs err")


def problem_lines(rows: Sequence[Row], ties: pa.Table, width: int, trust: bool) -> Iterator[str]:
    """A table for each op, device and set of params, which with `trust` has its own range."""
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        title = ", ".join(
            [f"{row['op']} on {row['device']}", *unusual_params(row, of_problem=True)]
        )
        groups.setdefault((title, row["timing"]), []).append(row)
    ties_of: dict[str, list[Row]] = {}
    for tie in ties.to_pylist():
        ties_of.setdefault(tie["best_trial_id"], []).append(tie)
    for (title, timing), group in groups.items():
        yield ""
        yield from wrapped(f"Best {title} ({timing} time)", width)
        yield from _best_table(group, ties_of, width)
        if trust and timing != "measured" and (won := [row for row in group if row["trial_id"]]):
            yield from wrapped(_trust(won), width)


def _trust(winners: list[Row]) -> str:
    """These rows are of one op and device, but only some may be like a board's."""
    known = [row for row in winners if row["board_error"] is not None]
    if len(winners) == 1 or not known:
        return f"Trust: {trust_text(winners[0], winners[0]['runtime_us'])}."
    names: dict[str, list[str]] = {}
    for row in known:
        names.setdefault(trust_text(row), []).append(f"{shape_text(row)} {row['dtype']}")
    if len(names) > 1:
        texts = [f"for {', '.join(problems)}, {text}" for text, problems in names.items()]
    else:
        texts = list(names)
    if unknown := [f"{shape_text(r)} {r['dtype']}" for r in winners if r["board_error"] is None]:
        texts.append(f"no board data is on record for {', '.join(unknown)}")
    return f"Trust: {'; '.join(texts)}."


def profile_lines(
    problems: Sequence[Row], measurements: pa.Table, width: int, fastest: int
) -> Iterator[str]:
    """Each measured problem's `fastest` trials, and the fastest of each other kernel."""
    if problems:
        yield ""
        yield "* has the lowest median. ~ ties with it within the noise: either may win."
    for row in problems:
        of_trial = measurements.filter(pc.field("best_trial_id") == row["trial_id"])
        yield ""
        title = problem_title(row)
        yield from wrapped(f"Profile of {title} (measured time)", width)
        yield from profiler_lines(of_trial.to_pylist(), _measured_configuration, width, fastest)
        if rate := rate_text(row):
            yield f"    The fastest reaches {rate}."
        yield from _remarks(row, width)


def _measured_configuration(row: Row) -> str:
    kernels = real_device(row["device"]).specs if row["device"] in REAL_DEVICES else {}
    kernel = kernels.get(row["op"], {}).get(row["kernel"])
    tile = [] if row["tile"] == "[]" else [row["tile"]]
    order = [row["loop_order"]] if kernel is None or kernel.takes_order else []
    return " ".join([cell(row["kernel"]), *tile, *order, *unusual_params(row, of_problem=False)])


def _best_table(rows: Sequence[Row], ties_of: dict[str, list[Row]], width: int) -> Iterator[str]:
    """Per problem: the figures, the best configuration, and the closest that tie with it."""
    cells = [[shape_text(r), r["dtype"], *(figures(r)[name] for name in _FIGURES)] for r in rows]
    first, *rest = aligned([["shape", "dtype", *_FIGURES], *cells], right={2, 3, 4, 6})
    yield first
    for row, line in zip(rows, rest, strict=True):
        yield line
        if names := sweep_names(row):
            yield from wrapped(f"for {names}", width, "  ", "  ")
        if row["trial_id"] and not row["is_one_program"]:
            yield from _marked("*", row, "", width)
        if rate := rate_text(row):
            yield f"    {rate}"
        if is_tuned(row):
            written = f"{row['baseline_us']:,.2f} us"
            yield f"    {row['gain']:,.2f}x the speed of the kernel as written ({written})"
        yield from _remarks(row, width)
        for tie in ties_of.get(row["trial_id"], [])[:MAX_TIES]:
            yield from _marked("~", tie, f" ({tie['slowdown'] - 1:+.1%})", width)


def _marked(mark: str, row: Row, suffix: str, width: int) -> list[str]:
    text = f"{mark} {short_id(row['trial_id'])} {configuration(row)}{suffix}"
    return wrapped(text, width, "  ", "  ")


def _remarks(problem: Row, width: int) -> Iterator[str]:
    for remark in remarks(problem):
        yield from wrapped(remark, width, "    ", "  ")
