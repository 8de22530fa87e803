"""One core's pipes against time, in plain characters."""

from collections.abc import Iterator

import numpy as np

from farm.analysis.explain.timeline import Timeline
from farm.base.text import wrapped

MAX_COLUMNS = 120
CLOSE_UP_INSTRUCTIONS = 40
_LABEL_WIDTH = 14


def swimlane_lines(timeline: Timeline, width: int) -> Iterator[str]:
    """The core that finishes last, with a close-up if its instructions blur together."""
    core = int(timeline.timing.cores["finished"].argmax())
    events = timeline.events[timeline.events["core"] == core]
    columns = max(20, min(width - _LABEL_WIDTH - 2, MAX_COLUMNS))
    part = "" if timeline.known_until == timeline.timing.cycles else ", cut short"
    name = timeline.program.core_name(core)
    yield from wrapped(f"Timeline of {name}, the last to finish{part}", width)
    yield from _panel(timeline, core, events, np.linspace(0, timeline.known_until, columns + 1))
    if len(events) > 4 * CLOSE_UP_INSTRUCTIONS:
        starts = np.sort(events["start"])[len(events) // 2 :]
        yield "Close-up of the middle"
        edges = np.linspace(starts[0], starts[CLOSE_UP_INSTRUCTIONS], columns + 1)
        yield from _panel(timeline, core, events, edges)
    yield from wrapped("Busy: # over 90%, = over 50%, - over 10%, . less", width, "  ")


def _panel(timeline: Timeline, core: int, events: np.ndarray, edges: np.ndarray) -> Iterator[str]:
    for pipe, name in timeline.pipes(core).items():
        marks = map(_mark, busy_shares(events[events["pipe"] == pipe], edges))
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
