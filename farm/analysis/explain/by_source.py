"""A user's kernel in its own terms: time by line and by tile setter, waits, and spills.

Each moment of the launch is shared equally among the instructions that are running then. So the
lines add up to the time in which anything runs, and one that keeps other cores idle pays in full.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from farm.analysis.explain.timeline import Timeline
from farm.device_sim import isa
from farm.device_sim.source_lines import Line
from farm.kernels.anatomy import Anatomy, ScalarLoop, Tiling

Record = dict[str, Any]
SourceReader = Callable[[Line], str]


@dataclass(frozen=True)
class BySource:
    """docs/explain.md describes the records. The costliest come first."""

    lines: tuple[Record, ...]
    setters: tuple[Record, ...]
    tasks: int  # that PyPTO's scheduler hands out
    waits: dict[str, float]
    spills: tuple[Record, ...]
    scalar_loops: tuple[Record, ...]


def by_source(timeline: Timeline, anatomy: Anatomy, text_of: SourceReader) -> BySource:
    timing, clock_mhz = timeline.timing, timeline.clock_mhz
    charged, events = _charged_cycles(timeline), timeline.events
    cycles = np.bincount(events["address"], charged, len(timeline.program.code))

    def described(line: Line, line_cycles: float) -> Record:
        return {
            **{"file": line[0], "line": line[1], "text": text_of(line).strip()},
            **{"time_us": line_cycles / clock_mhz, "share": line_cycles / timeline.known_until},
        }

    of_lines = _by_line(timeline, cycles)
    is_scalar = events["pipe"] == isa.SCALAR
    on_scalar = _by_line(timeline, np.bincount(events["address"], charged * is_scalar))
    loops: dict[Line, list[ScalarLoop]] = defaultdict(list)
    for loop in anatomy.blocking.scalar_loops if anatomy.blocking else ():
        loops[loop.line].append(loop)
    of_tilings: Counter[Tiling] = Counter()
    tasks: Counter[Tiling] = Counter()
    ends = [*(stretch.address for stretch in anatomy.stretches[1:]), len(cycles)]
    for stretch, end in zip(anatomy.stretches, ends, strict=False):
        if stretch.tiling:
            of_tilings[stretch.tiling] += cycles[stretch.address : end].sum().item()
            tasks[stretch.tiling] += stretch.tasks
    mean_cycles = {
        "launch_us": timing.launch_cycles,
        "idle_us": timeline.known_until - timing.launch_cycles - cycles.sum(),
        "barriers_us": timing.cores["barrier_cycles"].mean(),
        "scheduling_us": timing.cores["task_cycles"].mean(),
    }
    return BySource(
        lines=tuple(described(*pair) for pair in of_lines.most_common()),
        setters=tuple(
            described(tiling.line, line_cycles)
            | {"kind": tiling.kind, "tile": tiling.tile, "tasks": tasks[tiling]}
            for tiling, line_cycles in of_tilings.most_common()
        ),
        tasks=anatomy.tasks,
        waits={name: max(0.0, float(mean)) / clock_mhz for name, mean in mean_cycles.items()},
        spills=tuple(
            {"name": spill.name, "file": spill.line[0], "line": spill.line[1]}
            | {"bytes": spill.size_bytes, "why": spill.why}
            for spill in anatomy.spills
        ),
        scalar_loops=tuple(
            described(line, on_scalar[line])
            | {"why": " and ".join(loop.why for loop in loops[line])}
            | {"is_access": any(loop.is_access for loop in loops[line])}
            for line in sorted(loops, key=lambda line: -on_scalar[line])
        ),
    )


def _by_line(timeline: Timeline, cycles_by_address: np.ndarray) -> Counter[Line]:
    of_lines: Counter[Line] = Counter()
    for address in np.flatnonzero(cycles_by_address).tolist():
        of_lines[timeline.program.lines[address] or ("", 0)] += cycles_by_address[address].item()
    return of_lines


def _charged_cycles(timeline: Timeline) -> np.ndarray:
    """For each event."""
    events = timeline.events
    times = np.concatenate([events["start"], events["end"]]).clip(max=timeline.known_until)
    order = times.argsort(kind="stable")
    running = np.where(order < len(events), 1, -1).cumsum()[:-1]
    # What an instruction would have been charged by each of these times, had it always run.
    charged = np.zeros(len(times))
    charged[order[1:]] = (np.diff(times[order]) / np.maximum(running, 1)).cumsum()
    return charged[len(events) :] - charged[: len(events)]
