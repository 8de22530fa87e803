"""Walks a Program with vector clocks, which show the orders that hold under every schedule."""

import numpy as np

from farm.device_sim import isa, stepper
from farm.device_sim.compiled import compiled, entry_point, inlined
from farm.device_sim.hazards import state as s
from farm.device_sim.hazards.shadow import access
from farm.device_sim.stepper import AWAY, RELEASED, WAITING, Pointer, row_of, value


@compiled
def _join(clocks: np.ndarray, clock: int, other: int) -> None:
    """Whatever is ordered before `other` is from now on ordered before `clock` too."""
    ours, theirs = clocks[clock], clocks[other]
    for agent in range(len(ours)):
        ours[agent] = max(ours[agent], theirs[agent])


@inlined
def _drain(clocks: np.ndarray, core: int) -> None:
    for pipe in range(1, isa.PIPE_COUNT):
        _join(clocks, core * isa.PIPE_COUNT, core * isa.PIPE_COUNT + pipe)


@inlined
def _new_event(state: s.State, core: int, pipe: int) -> int:
    """An instruction comes after all that the scalar pipe had waited for when it issued it."""
    agent = core * isa.PIPE_COUNT + pipe
    _join(state.clocks, agent, core * isa.PIPE_COUNT + isa.SCALAR)
    state.clocks[agent, agent] += 1
    state.event_count[0] += 1
    event = state.event_count[0]
    state.events[event, s.AGENT], state.events[event, s.EPOCH] = agent, state.clocks[agent, agent]
    state.events[event, s.ADDRESS] = state.addresses[core]
    return event


@compiled
def _barrier(barriers: np.ndarray, clocks: np.ndarray, row: Pointer, core: int) -> int:
    """The last core to arrive joins the clocks of all the others, and gives them the result."""
    scope = row[isa.SCOPE]
    arriving = barriers[core, scope] == AWAY
    if arriving:
        _drain(clocks, core)
    if not stepper.barrier_is_open(barriers, core, row):
        return WAITING
    for giving in (False, True):
        for other in range(len(barriers) if arriving else 0):
            if barriers[other, scope] == RELEASED:
                a, b = (other, core) if giving else (core, other)
                _join(clocks, a * isa.PIPE_COUNT, b * isa.PIPE_COUNT)
    return isa.FINISHED


@inlined
def _latch(state: s.State, row: Pointer, core: int, registers: Pointer) -> int:
    fault = stepper.pass_latch(state.latches, row, registers)
    if fault != isa.FINISHED:
        return fault
    clock, scalar = state.latch_clocks[value(row[isa.LATCH], registers)], core * isa.PIPE_COUNT
    if row[isa.OPCODE] == isa.AWAIT:
        _join(state.clocks, scalar, clock)
    else:
        for pipe in range(isa.PIPE_COUNT):
            _join(state.clocks, clock, scalar + pipe)
    return isa.FINISHED


@compiled
def _order(state: s.State, row: Pointer, core: int, registers: Pointer) -> int:
    opcode, pipe, flag, counts = row[isa.OPCODE], row[isa.PIPE], row[isa.FLAG], state.signal_counts
    if opcode == isa.BARRIER:
        return _barrier(state.barriers, state.clocks, row, core)
    if opcode >= isa.ARRIVE:
        return _latch(state, row, core, registers)
    if opcode in (isa.BLOCK, isa.TASK, isa.DRAIN):
        drains = row[isa.DRAINS] != 0 if opcode == isa.TASK else pipe == isa.ALL_PIPES
        if drains or opcode == isa.BLOCK:
            _drain(state.clocks, core)
        if opcode == isa.BLOCK:
            state.block_starts[core] = state.event_count[0] + 1
        return isa.FINISHED
    if opcode == isa.WAIT_SIGNAL and counts[core, flag, s.SETS] == counts[core, flag, s.WAITS]:
        return WAITING
    event, agent = _new_event(state, core, pipe), core * isa.PIPE_COUNT + pipe
    if opcode == isa.LOCK:
        _join(state.clocks, agent, state.lock_clocks[core, flag])
    elif opcode == isa.UNLOCK:
        _join(state.clocks, state.lock_clocks[core, flag], agent)
    elif opcode == isa.SET_FLAG:
        state.verdict[s.OTHER_EVENT] = state.flag_setters[core, flag]
        if state.flag_setters[core, flag]:
            return s.DOUBLE_SET
        state.flag_setters[core, flag] = event
        _join(state.clocks, state.flag_clocks[core, flag], agent)
    elif opcode == isa.WAIT_FLAG:
        if not state.flag_setters[core, flag]:
            return isa.DEADLOCK
        state.flag_setters[core, flag] = 0
        _join(state.clocks, agent, state.flag_clocks[core, flag])
    elif opcode == isa.SIGNAL:
        target = stepper.signal_target(row, registers, state.cube_cores, len(state.addresses))
        if target < 0:
            return isa.OUT_OF_BOUNDS
        sets = counts[target, flag, s.SETS]
        if sets - counts[target, flag, s.WAITS] == isa.SIGNAL_DEPTH:
            return WAITING  # this is no fault yet, as the target may just not have had its turn
        _join(state.clocks, state.signal_clocks[target, flag, sets % isa.SIGNAL_DEPTH], agent)
        counts[target, flag, s.SETS] += 1
    else:
        waits = counts[core, flag, s.WAITS]
        _join(state.clocks, agent, state.signal_clocks[core, flag, waits % isa.SIGNAL_DEPTH])
        counts[core, flag, s.WAITS] += 1
    return isa.FINISHED


@inlined
def _step(state: s.State, row: Pointer, views: np.ndarray, core: int, registers: Pointer) -> int:
    if state.event_count[0] + 1 == len(state.events):
        return s.TOO_MANY_EVENTS
    if row[isa.OPCODE] > isa.LAST_WORK_OPCODE:
        return _order(state, row, core, registers)
    opcode, count = row[isa.OPCODE], stepper.operand_count(row)
    event = _new_event(state, core, stepper.pipe_of(row))
    agent = state.events[event, s.AGENT]
    state.events[event, s.TILE] = views[row[isa.DESTINATION], isa.TENSOR]
    state.events[event, s.IS_ATOMIC] = opcode == isa.STORE and row[isa.MODE] & isa.ATOMIC != 0
    is_lenient = stepper.stands_in(row) and row[isa.MODE] & isa.MAY_BE_UNWRITTEN != 0
    state.events[event, s.MAY_BE_UNWRITTEN] = is_lenient
    for releasing in (False, True):
        for operand in range(count):
            lock = value(views[row[isa.DESTINATION + operand], isa.LOCK_ID], registers)
            if not 0 <= lock < state.lock_clocks.shape[1]:
                return isa.OUT_OF_BOUNDS
            if lock != isa.NO_LOCK and releasing:
                _join(state.clocks, state.lock_clocks[core, lock], agent)
            elif lock != isa.NO_LOCK:
                _join(state.clocks, agent, state.lock_clocks[core, lock])
    # The rows that a gather or scatter touches depend on values, which this engine does not have.
    indexed = opcode <= isa.STORE and row[isa.ROW_INDICES] != isa.NO_VIEW
    accumulates = opcode == isa.MMAD and value(row[isa.ACCUMULATE], registers) != 0
    for step in range(0 if accumulates else 1, count + 1):  # the destination is written last
        view = row_of(views, row[isa.DESTINATION + step % count])
        if not (indexed and view[isa.MEMORY] == isa.GM):
            fault = access(state, view, core, event, step == count)
            if fault != isa.FINISHED:
                return fault
    return isa.FINISHED


@entry_point
def walk(state: s.State, code: np.ndarray, views: np.ndarray) -> tuple[int, int]:
    return stepper.take_turns(_step, state, code, views, 0)
