"""A timeline as Chrome trace JSON, which Perfetto opens: a process per core, a thread per pipe."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from farm.analysis.explain.timeline import Timeline
from farm.base.output import write
from farm.device_sim import isa

MAX_SLICES = 200_000

_OPCODE_NAMES = {isa.LOAD: "load", isa.STORE: "store", isa.TRANSFER: "copy", isa.MMAD: "mmad"}


def write_trace(timeline: Timeline, path: Path, title: str) -> str:
    """Write the file, and return a sentence on what it holds."""
    events, until = timeline.events, timeline.known_until
    if len(events) > MAX_SLICES:
        until = float(np.partition(events["start"], MAX_SLICES)[MAX_SLICES])
        events = events[events["start"] < until]
    total = timeline.instructions
    cut = len(events) < total
    holds = f"all {total:,} instructions"
    if cut:
        holds = (
            f"only the first {len(events):,} of {total:,} instructions: "
            f"it is cut at {until / timeline.clock_mhz:,.2f} us"
        )
    about = {"title": title, "timing": "simulated", "cut": cut, "holds": holds}
    records = _records(timeline, events, until if cut else None)
    lines = ",\n".join(map(json.JSONEncoder(separators=(",", ":")).encode, records))
    ending = f'"displayTimeUnit":"ns","otherData":{json.dumps(about)}'
    write(path, f'{{"traceEvents":[\n{lines}\n],{ending}}}\n')
    return f"The trace {path} holds {holds}."


def _records(
    timeline: Timeline, events: np.ndarray, cut_at: float | None
) -> Iterator[dict[str, Any]]:
    program = timeline.program

    def ns(cycles: float) -> int:
        return round(cycles * 1e3 / timeline.clock_mhz)

    def lane(core: int, pipe: int) -> dict[str, int]:
        # Readers give id 0 a meaning of its own, and some take thread ids to be global.
        return {"pid": core + 1, "tid": 10_000 + 10 * core + pipe}

    def span(name: str, core: int, pipe: int, start: float, end: float) -> dict[str, Any]:
        # Both ends are rounded to the reader's resolution, so that neighbours never overlap.
        times = {"ts": ns(start) / 1e3, "dur": (ns(end) - ns(start)) / 1e3}
        return {"name": name, "cat": "simulated", "ph": "X", **times, **lane(core, pipe)}

    def label(what: str, core: int, pipe: int, **args: object) -> dict[str, Any]:
        return {"name": what, "cat": "__metadata", "ph": "M", "ts": 0, **lane(core, pipe)} | {
            "args": args
        }

    for number, core in enumerate(timeline.timing.cores):
        yield label("process_name", number, isa.SCALAR, name=program.core_name(number))
        yield label("process_sort_index", number, isa.SCALAR, sort_index=number)
        for pipe, name in ({isa.SCALAR: "core"} | timeline.pipes(number)).items():
            yield label("thread_name", number, pipe, name=name)
        busy = {"scalar_busy_us": ns(core["busy"][isa.SCALAR]) / 1e3}
        yield span("launch", number, isa.SCALAR, 0, core["launched"]) | {"args": {}}
        yield span("run", number, isa.SCALAR, core["launched"], core["finished"]) | {"args": busy}
    described = {
        address: (_instruction_name(program.code[address]), {"source": program.place(address)})
        for address in np.unique(events["address"]).tolist()
    }
    for start, end, number, pipe, address in events[
        ["start", "end", "core", "pipe", "address"]
    ].tolist():
        name, args = described[address]
        yield span(name, number, pipe, start, end) | {"args": args}
    if cut_at is not None:
        mark = {"name": "the trace is cut here", "cat": "simulated", "ph": "I", "s": "g"}
        yield mark | {"ts": ns(cut_at) / 1e3, **lane(0, isa.SCALAR), "args": {}}


def _instruction_name(row: np.ndarray) -> str:
    opcode = int(row[0])
    if opcode == isa.TRANSFER and row[isa.MODE] & isa.STANDS_IN:
        return "routine"
    if opcode in _OPCODE_NAMES:
        return _OPCODE_NAMES[opcode]
    return "reduce " * (opcode == isa.REDUCE) + isa.FUNCTION_NAMES[int(row[1])]
