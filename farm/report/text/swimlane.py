"""A cube and a vector core's pipes against time, in plain characters."""

from collections.abc import Iterator

import numpy as np

from farm.analysis.explain.timeline import Timeline
from farm.base.text import wrapped

MAX_COLUMNS = 120
CLOSE_UP_INSTRUCTIONS = 40
_LABEL_WIDTH = 14


def swimlane_lines(timeline: Timeline, width: int) -> Iterator[str]:
    """The last core of each kind to finish, with a close-up if instructions blur together."""
    finished, cubes = timeline.timing.cores["finished"], timeline.program.cube_cores
    kinds = [kind for kind in (range(cubes), range(cubes, len(finished))) if kind]
    cores = [kind[finished[kind.start : kind.stop].argmax()] for kind in kinds]
    events = timeline.events[np.isin(timeline.events["core"], cores)]
    columns = max(20, min(width - _LABEL_WIDTH - 2, MAX_COLUMNS))
    part = "" if timeline.known_until == timeline.timing.cycles else ", cut short"
    names = " and ".join(map(timeline.program.core_name, cores))
    yield from wrapped(f"Timeline of {names}, the last to finish{part}", width)
    yield from _panel(timeline, cores, events, np.linspace(0, timeline.known_until, columns + 1))
    if len(events) > 4 * CLOSE_UP_INSTRUCTIONS:
        first, last = np.sort(events["start"])[len(events) // 2 :][[0, CLOSE_UP_INSTRUCTIONS]]
        yield "Close-up of the middle"
        yield from _panel(
            timeline, cores, events, np.linspace(first, max(last, first + 1), columns + 1)
        )
    yield from wrapped("Busy: # over 90%, = over 50%, - over 10%, . less", width, "  ")


def _panel(
    timeline: Timeline, cores: list[int], events: np.ndarray, edges: np.ndarray
) -> Iterator[str]:
    for core in cores:
        for pipe, name in timeline.pipes(core).items():
            of_pipe = events[(events["core"] == core) & (events["pipe"] == pipe)]
            marks = map(_mark, busy_shares(of_pipe, edges))
            yield f"  {name}".ljust(_LABEL_WIDTH) + f"|{''.join(marks)}|"
    first, last = (f"{cycles / timeline.clock_mhz:,.2f} us" for cycles in edges[[0, -1]])
    yield " " * _LABEL_WIDTH + first + f" {last}".rjust(len(edges) + 1 - len(first))


def busy_shares(events: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The share of each interval that one pipe's events cover. They are in order, and disjoint."""
    if not len(events):
        return np.zeros(len(edges) - 1)
    durations = events["end"] - events["start"]
    after = durations.cumsum()
    times = np.column_stack([events["start"], events["end"]]).ravel()
    busy_so_far = np.column_stack([after - durations, after]).ravel()
    return np.asarray(np.diff(np.interp(edges, times, busy_so_far)) / np.diff(edges))


def _mark(share: float) -> str:
    levels = ((0.9, "#"), (0.5, "="), (0.1, "-"), (1e-6, "."))
    return next((mark for least, mark in levels if share > least), " ")
