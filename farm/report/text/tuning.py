"""What each autotuner of a script chose, and why it dropped the other configs."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from farm.base.text import and_more, counted, wrapped
from farm.frontends.session import Tried, Tuning
from farm.report.text.layout import aligned, cell

_MOST_KEYS_IN_FULL = 4  # for each kernel; further keys get a line each
_MOST_KEYS = 24
_MOST_CONFIGS = 32  # of each verdict
_FOLDERS = re.compile(rf"(?<!\S){re.escape(os.sep)}\S*{re.escape(os.sep)}(?=\S+:\d)")


def tuning_lines(tunings: Mapping[str, Sequence[Tuning]], width: int) -> Iterator[str]:
    for kernel, by_key in tunings.items():
        for tuning in by_key[:_MOST_KEYS_IN_FULL]:
            yield ""
            yield from wrapped(f"Autotuning of {kernel} for {tuning.key}", width, "", "  ")
            yield from _table(tuning.trials, width)
        if others := by_key[_MOST_KEYS_IN_FULL:_MOST_KEYS]:
            yield from ("", *wrapped(f"Autotuning of {kernel} for other keys", width))
        for tuning in others:
            yield from wrapped(f"{tuning.key}: {_in_brief(tuning.trials)}", width, "  ", "  ")
        if len(by_key) > _MOST_KEYS:
            yield f"  and {counted(len(by_key) - _MOST_KEYS, 'more key')}"


def _by_verdict(trials: Sequence[Tried]) -> dict[str, list[Tried]]:
    """Those that run come first, from the fastest."""
    timed = sorted((t for t in trials if t.runtime_us), key=lambda trial: trial.runtime_us or 0)
    groups = {"chosen": timed[:1], "slower": timed[1:]}
    dropped: dict[str, list[Tried]] = {}
    for trial in trials:
        if not trial.runtime_us:
            dropped.setdefault(trial.reason, []).append(trial)
    for trial in chain.from_iterable(dropped.values()):
        groups.setdefault(trial.verdict, []).append(trial)
    return groups


def _table(trials: Sequence[Tried], width: int) -> Iterator[str]:
    """A row for each config. Those dropped for one reason stand together, with it below them."""
    groups = _by_verdict(trials)
    rows, reasons = [["", "config", "simulated us", "verdict"]], {}
    for verdict, group in groups.items():
        for trial in group[:_MOST_CONFIGS]:
            time = f"{trial.runtime_us:,.2f}" if trial.runtime_us else "-"
            rows.append(["", cell(trial.config), time, _remark(trial, verdict, groups["chosen"])])
            if not trial.runtime_us:
                reasons[len(rows) - 1] = _FOLDERS.sub("", trial.reason)
        rows += [["", more, "", verdict] for more in and_more(len(group), _MOST_CONFIGS)]
    for row, line in enumerate(aligned(rows, right={2})):
        yield line
        if (reason := reasons.get(row)) and reason != reasons.get(row + 1):
            yield from wrapped(reason, width, " " * 6)


def _remark(trial: Tried, verdict: str, chosen: list[Tried]) -> str:
    if verdict == "slower":
        ratio = (trial.runtime_us or 0) / (chosen[0].runtime_us or 1)
        verdict = "as fast" if ratio == 1 else f"slower, {ratio:.2f}×"
    return f"{verdict}; single-buffered" if trial.is_single_buffered else verdict


def _in_brief(trials: Sequence[Tried]) -> str:
    groups = _by_verdict(trials)
    choice = [f"{t.config}, at {t.runtime_us:,.2f} simulated us" for t in groups.pop("chosen")]
    counts = +Counter({verdict: len(group) for verdict, group in groups.items()})
    return "; ".join([*choice, *(f"{verdict}: {count}" for verdict, count in counts.items())])
