"""When each pipe of each core was busy, as far as that was recorded."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from farm.device_sim import Profile, Program, isa
from farm.device_sim.timing import PIPE_NAMES, Timing, time_program

MAX_EVENTS = 4_000_000  # 32 B each


@dataclass(frozen=True, eq=False)
class Timeline:
    """Times are in cycles. Every instruction that starts before `known_until` is in `events`."""

    program: Program
    timing: Timing
    clock_mhz: float
    events: np.ndarray
    known_until: float
    instructions: int  # of the whole launch; this leaves out the timeless steps that were recorded

    def pipes(self, core: int) -> dict[int, str]:
        """The names of the pipes that ran an instruction. Issuing one does not count."""
        kind = isa.CUBE_KIND if core < self.program.cube_cores else isa.VECTOR_KIND
        is_used = self.timing.cores[core]["busy"] > 0
        is_used[isa.SCALAR] = core in self._cores_with_scalar_work
        return {
            pipe: name
            for (pipe_kind, pipe), name in PIPE_NAMES.items()
            if pipe_kind == kind and is_used[pipe]
        }

    @cached_property
    def _cores_with_scalar_work(self) -> set[int]:
        return set(np.unique(self.events["core"][self.events["pipe"] == isa.SCALAR]).tolist())


def record(program: Program, profile: Profile, *, warm: bool) -> Timeline:
    timing = time_program(program, profile, warm=warm, max_events=MAX_EVENTS)
    events, known_until = timing.events, timing.cycles
    is_timeless = _is_timeless(program)[events["address"]]
    instructions = timing.instructions - int(is_timeless.sum())
    if len(events := events[~is_timeless]) < instructions:
        known_until = _first_gap(timing)
        events = events[events["start"] < known_until]
    return Timeline(program, timing, profile.clock_mhz, events, known_until, instructions)


def _is_timeless(program: Program) -> np.ndarray:
    """For each address, whether its step only computes values or orders others."""
    modes = program.code[:, isa.MODE]
    stands_in = (program.code[:, isa.OPCODE] == isa.TRANSFER) & (modes & isa.STANDS_IN > 0)
    return np.asarray(stands_in & (modes >> isa.CYCLES_SHIFT & isa.MOST_CYCLES == 0))


def _first_gap(timing: Timing) -> float:
    """Recording stops in the order of simulation, so each pipe's record ends at its own time."""
    events, busy = timing.events, timing.cores["busy"]
    recorded, last_end = np.zeros(busy.shape), np.zeros(busy.shape)
    lanes = (events["core"], events["pipe"])
    np.add.at(recorded, lanes, events["end"] - events["start"])
    np.maximum.at(last_end, lanes, events["end"])
    unfinished = busy - recorded > 0.5
    unfinished[:, isa.SCALAR] = False
    # A pipe that has yet to start, such as a long sum's store, waits for the core's other pipes.
    others = np.maximum(last_end.max(axis=1), timing.cores["launched"])[:, None]
    return float(np.where(recorded > 0, last_end, others)[unfinished].min(initial=timing.cycles))
