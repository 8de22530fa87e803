"""Finds the bugs that a board can hide, because a lucky schedule gives the right values."""

import numpy as np

from farm.device_sim import isa, limits
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.hazards import state as s
from farm.device_sim.hazards.engine import walk
from farm.device_sim.program import KernelFault, Program

__all__ = ["check_hazards"]

MAX_INSTRUCTIONS = 20_000_000  # the checker keeps 28 B for each
_MOST_REPEATS = 100_000  # pairs of writes to one place; the next counts as a fault

_MESSAGES = {
    s.UNWRITTEN: "{we} reads {what}, which was never written",
    s.OVERWRITTEN: "{we} reads {what}, overwritten through the overlapping {tile} at {there}",
    s.READ_RACE: "a race: {we} reads {what}, which {they} writes at {there}, {unordered}",
    s.WRITE_RACE: "a race: {we} writes {what}, which {they} reads at {there}, {unordered}",
    s.DOUBLE_WRITE: "{clash}: {we} writes {what}, and so does {they} at {there}, {unordered}",
    s.DOUBLE_SET: "{we} sets a flag that is still set from {there}, which can hang the core",
}


class Hazard(KernelFault):
    """A bug that lets the kernel run to its end, and perhaps even give the right values."""


def check_hazards(program: Program) -> None:
    """Raise KernelFault for the first hazard. One check serves all inputs."""
    _walked(program, most_repeats=0)


def hazard_warnings(program: Program, *, tolerant: bool = False) -> tuple[str, ...]:
    """Check a Program without loops. Cores that store equal values in one place get a warning.

    If `tolerant`, the first hazard of any other kind is a warning too.
    """
    try:
        state = _walked(program, _MOST_REPEATS)
        if not len(repeats := state.repeats[: state.repeat_count[0]]):
            return blind_spots(program)
        from farm.device_sim.hazards.repeats import first_unequal

        unequal = first_unequal(program, state.events[repeats[:, :2], s.ADDRESS])
        event, *state.verdict[:] = repeats[unequal or 0].tolist()
        message = _describe(program, state, s.DOUBLE_WRITE, event)
        if unequal is not None:
            raise Hazard(message)
        found = f"{message}; the values are equal, so only time is lost"
    except Hazard as hazard:
        if not tolerant:
            raise
        found = f"{hazard}; later hazards were not looked for"
    return (found, *blind_spots(program))


def _walked(program: Program, most_repeats: int) -> s.State:
    if program.estimated_instructions > MAX_INSTRUCTIONS:
        what = "instructions to check for hazards"
        raise limits.too_long(program.estimated_instructions, MAX_INSTRUCTIONS, what)
    max_events, fault = 2 * len(program.code), s.TOO_MANY_EVENTS
    while fault == s.TOO_MANY_EVENTS:  # loops are symbolic, so their length is not known yet
        state, code = s.start_state(program, max_events, most_repeats)
        fault, core = walk(state, code, program.views)
        max_events *= 16
    if fault in _MESSAGES:
        raise Hazard(_describe(program, state, fault, state.event_count[0]))
    if fault != isa.FINISHED:
        raise program.fault(fault, core, int(state.addresses[core]))
    return state


def blind_spots(program: Program) -> tuple[str, ...]:
    """Warnings for what `check_hazards` leaves out."""
    return tuple(
        f"{program.tensors[number].name} is too large to be checked for hazards; "
        "a smaller shape would show them"
        for number, fits in s.shadowed_tensors(program).items()
        if not fits
    )


def _describe(program: Program, state: s.State, fault: int, event: int) -> str:
    ours, theirs = state.events[[event, state.verdict[s.OTHER_EVENT]]].tolist()
    core, pipe = divmod(ours[s.AGENT], isa.PIPE_COUNT)
    other_core, other_pipe = divmod(theirs[s.AGENT], isa.PIPE_COUNT)
    same_core = core == other_core
    return f"{program.place(ours[s.ADDRESS])}: " + _MESSAGES[fault].format(
        we=f"{isa.PIPES[pipe]} of {program.core_name(core)}",
        they=isa.PIPES[other_pipe] + ("" if same_core else f" of {program.core_name(other_core)}"),
        there=program.place(theirs[s.ADDRESS]),
        what="" if fault == s.DOUBLE_SET else _element(program, state),
        tile=f"tile {program.allocations[theirs[s.TILE]].name}" if fault == s.OVERWRITTEN else "",
        clash="a race" if same_core else "two cores write one element",
        unordered=f"with no {'mutex or flag' if same_core else 'signal or barrier'} between them",
    )


def _element(program: Program, state: s.State) -> str:
    memory, number, byte = state.verdict[s.MEMORY :].tolist()
    if memory != isa.GM:
        return f"tile {program.allocations[number].name} ({isa.MEMORIES[memory].upper()} {byte:#x})"
    tensor = program.tensors[number]
    index = np.unravel_index(byte // DTYPES[tensor.dtype].size_bytes, tensor.shape)
    return f"{tensor.name}{[int(i) for i in index]}"
