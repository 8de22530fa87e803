"""The part of an explanation that speaks of a user's source: lines, setters, waits and spills."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from farm.analysis.explain.explanation import Explanation
from farm.base.text import as_text, counted, printable, wrapped
from farm.report.text.layout import size_text, with_texts

MAX_LINES = 12
MAX_SPILLS = 6

Record = Mapping[str, Any]


def source_lines(found: Explanation, width: int) -> Iterator[str]:
    files = {record["file"] for record in (*found.lines, *found.setters, *found.spills)}
    assert found._timeline
    is_triton = found._timeline.program.dispatch == "blocks"
    launch_us = found._timeline.timing.runtime_us  # a launcher's own time is that of several

    def place(record: Record) -> str:
        return printable(
            f"{os.path.basename(record['file'])}:" * (len(files) > 1) + str(record["line"])
        )

    def timed(record: Record) -> list[str]:
        return [place(record), f"{record['time_us']:,.2f}", f"{record['share']:.0%}"]

    shown = found.lines[:MAX_LINES]
    rows = [[*timed(line), line["text"]] for line in shown]
    if rest := found.lines[MAX_LINES:]:
        time_us, share = (sum(line[name] for line in rest) for name in ("time_us", "share"))
        rows.append(["", f"{time_us:,.2f}", f"{share:.0%}", counted(len(rest), "other line")])
    for name, text in (("launch_us", "the launch"), ("idle_us", "no core has work under way")):
        time_us = found.waits[name]
        rows.append(["", f"{time_us:,.2f}", f"{time_us / (launch_us or 1):.0%}", f"({text})"])
    yield from _table(["line", "time us", "share", "source"], rows, width)
    if found.setters:
        rows = [
            [*timed(setter), f"{setter['tasks']:,}", f"{setter['kind']} {as_text(setter['tile'])}"]
            for setter in found.setters[:MAX_LINES]
        ]
        yield from _table(["setter", "time us", "share", "tasks", "tile"], rows, width)
    if found.scalar_loops:
        rows = [[*timed(loop), loop["why"]] for loop in found.scalar_loops[:MAX_LINES]]
        yield from _table(["line", "time us", "share", "falls back to a scalar loop"], rows, width)
    barriers_us, scheduling_us = found.waits["barriers_us"], found.waits["scheduling_us"]
    waits = (
        f"The mean core loses {barriers_us:,.2f} us at barriers and waiting for results, and "
        f"{scheduling_us:,.2f} us to scheduling."
    )
    if found.tasks:
        waits = f"The launch runs as {counted(found.tasks, 'task')}. {waits}"
    if is_triton:
        waits = f"The mean core waits {scheduling_us:,.2f} us for its next program to be started."
    if round(scheduling_us, 2) or not is_triton:
        yield from ("", *wrapped(waits, width))
    if found.spills:
        rows = [
            [place(spill), size_text(spill["bytes"]), f"{spill['name']}: {spill['why']}"]
            for spill in found.spills[:MAX_SPILLS]
        ]
        if rest := found.spills[MAX_SPILLS:]:
            size = size_text(sum(spill["bytes"] for spill in rest))
            rows.append(["", size, counted(len(rest), "other value")])
        title = "through a workspace, each time" if is_triton else "spilled to global memory"
        yield from _table(["line", "size", title], rows, width)


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], width: int) -> list[str]:
    return ["", *with_texts([header, *rows], range(len(header)), width)]
