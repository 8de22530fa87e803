"""The table of a script's kernels, with the times of their launches."""

import os
from collections.abc import Iterator

import pyarrow as pa

from farm.base.text import and_more, wrapped
from farm.report.text.layout import aligned, cell
from farm.runs.scripts import ScriptRun

_COLUMNS = "kernel device count failed min_us avg_us max_us total_us share bound timing"
_MOST_FINDINGS = 8  # for each kernel


def profile_table(run: ScriptRun) -> pa.Table:
    """A row per kernel, the costliest first."""
    total_us = sum(sum(kernel.times_us) for kernel in run.kernels.values())
    rows = []
    for kernel in sorted(run.kernels.values(), key=lambda kernel: -sum(kernel.times_us)):
        times, figures = kernel.times_us, [None] * 6
        if times:
            spent_us, [(bound, _)] = sum(times), kernel.bound_us.most_common(1)
            spread = [min(times), spent_us / len(times), max(times)]
            figures = [*spread, spent_us, spent_us / total_us, bound]  # type: ignore[list-item]
        rows.append(
            [kernel.kernel, kernel.device, len(times), kernel.failed, *figures, "simulated"]
        )
    return pa.table({name: [row[at] for row in rows] for at, name in enumerate(_COLUMNS.split())})


def profile_lines(run: ScriptRun) -> Iterator[str]:
    rows = profile_table(run).to_pylist()
    for device in dict.fromkeys(row["device"] for row in rows):
        yield from ("", f"Kernels on {cell(device)} (simulated time)")
        lines = [["kernel", "count", "min us", "avg us", "max us", "share", "bottleneck"]]
        for row in (row for row in rows if row["device"] == device):
            figures = ["-"] * 5
            if row["count"]:
                figures = [f"{row[name]:,.2f}" for name in ("min_us", "avg_us", "max_us")]
                figures += [f"{row['share']:.1%}", row["bound"]]
            count = f"{row['count']:,}" + f" (+{row['failed']} failed)" * bool(row["failed"])
            lines.append([cell(row["kernel"]), count, *figures])
        yield from aligned(lines, right={1, 2, 3, 4, 5})


def finding_lines(run: ScriptRun, width: int) -> Iterator[str]:
    """What each kernel's author can do something about: its buffers, and its scalar loops."""
    for kernel in run.kernels.values():
        findings = [
            f"{os.path.basename(file)}:{line}: a scalar loop runs {text}"
            for (file, line), text in kernel.notes
        ]
        findings[_MOST_FINDINGS:] = and_more(len(findings), _MOST_FINDINGS)
        if kernel.single_buffered:
            launches = len(kernel.times_us) + kernel.failed
            findings.insert(
                0,
                f"{kernel.single_buffered:,} of {launches:,} launches ran single-buffered, as the "
                "tiles fit only so; some compilers refuse that unless multibuffer=False",
            )
        if findings:
            yield from ("", cell(kernel.kernel))
            for finding in findings:
                yield from wrapped(finding, width, "  ", "  ")


def explained_lines(run: ScriptRun, width: int) -> Iterator[str]:
    """An explanation of each kernel's longest launch, if that was kept."""
    for kernel in run.kernels.values():
        if kernel.longest:
            from farm.analysis.explain.launches import explain_launch
            from farm.report.text.explanation import explanation_lines

            yield from (
                "",
                *explanation_lines(explain_launch(kernel.longest, kernel.kernel), width),
            )


def note_lines(run: ScriptRun, width: int) -> Iterator[str]:
    notes = ["A script's own wall clock measures this host, not the simulated device."]
    notes.append("Of a script's kernels, only plain Triton vector ones have any board data.")
    if run.ignored_options:
        notes.append(f"The model ignores these tuning options: {', '.join(run.ignored_options)}.")
    notes.append(f"Each launch is stored as a result of run {run.run_id}.")
    yield ""
    for note in notes if run.kernels else ["The script launched no kernel."]:
        yield from wrapped(note, width)
