"""Walks a Program with vector clocks, so that it sees what is ordered, not what happens to be."""

import numpy as np

from farm.device_sim import isa
from farm.device_sim.compiled import compiled, entry_point, inlined, spliced
from farm.device_sim.hazards import state as s
from farm.device_sim.hazards.shadow import access
from farm.device_sim.stepper import (
    AWAY,
    RELEASED,
    WAITING,
    Pointer,
    advance,
    barrier_is_open,
    core_number,
    operand_count,
    pipe_of,
    row_of,
    value,
)


@compiled
def _join(into: np.ndarray, row: int, known: np.ndarray, known_row: int) -> None:
    for agent in range(into.shape[1]):
        into[row, agent] = max(into[row, agent], known[known_row, agent])


@inlined
def _drain(state: s.State, core: int) -> None:
    for pipe in range(1, isa.PIPE_COUNT):
        _join(state.clocks, core * isa.PIPE_COUNT, state.clocks, core * isa.PIPE_COUNT + pipe)


@inlined
def _new_event(state: s.State, core: int, pipe: int, address: int) -> int:
    """An instruction knows all that the scalar pipe knew when it issued it."""
    agent = core * isa.PIPE_COUNT + pipe
    _join(state.clocks, agent, state.clocks, core * isa.PIPE_COUNT + isa.SCALAR)
    state.clocks[agent, agent] += 1
    state.event_count[0] += 1
    event = state.event_count[0]
    state.events[event, s.AGENT], state.events[event, s.EPOCH] = agent, state.clocks[agent, agent]
    state.events[event, s.ADDRESS] = address
    return event


@spliced
def _work(state: s.State, row: Pointer, views: np.ndarray, core: int, address: int) -> int:
    registers, count = row_of(state.registers, core), operand_count(row)
    event = _new_event(state, core, pipe_of(row), address)
    agent, locks = state.events[event, s.AGENT], len(state.lock_clocks) // len(state.addresses)
    state.events[event, s.TILE] = views[row[2], isa.TENSOR]
    state.events[event, s.IS_ATOMIC] = row[0] == isa.STORE and row[5] & isa.ATOMIC != 0
    for releasing in (False, True):
        for operand in range(count):
            lock = value(views[row[2 + operand], isa.LOCK_ID], registers)
            if not 0 <= lock < locks:
                return isa.OUT_OF_BOUNDS
            if lock != isa.NO_LOCK and releasing:
                _join(state.lock_clocks, core * locks + lock, state.clocks, agent)
            elif lock != isa.NO_LOCK:
                _join(state.clocks, agent, state.lock_clocks, core * locks + lock)
    indexed = row[0] <= isa.STORE and count == 3  # which rows it touches depends on values
    accumulates = row[0] == isa.MMAD and value(row[5], registers) != 0
    for step in range(0 if accumulates else 1, count + 1):
        view = row_of(views, row[2 + step % count])  # the sources, and last the destination
        if not (indexed and view[isa.MEMORY] == isa.GM):
            fault = access(state, view, core, event, step == count)
            if fault != isa.FINISHED:
                return fault
    return isa.FINISHED


@compiled
def _barrier(state: s.State, row: Pointer, core: int) -> int:
    """The last to arrive learns what all the others know, and tells them."""
    scope, arriving = row[1], state.barriers[core, row[1]] == AWAY
    if arriving:
        _drain(state, core)
    if not barrier_is_open(state.barriers, core, scope, row[2]):
        return WAITING
    for telling in (False, True):
        for other in range(len(state.addresses) if arriving else 0):
            if state.barriers[other, scope] == RELEASED:
                a, b = (other, core) if telling else (core, other)
                _join(state.clocks, a * isa.PIPE_COUNT, state.clocks, b * isa.PIPE_COUNT)
    return isa.FINISHED


@compiled
def _order(state: s.State, row: Pointer, core: int, address: int) -> int:
    opcode, pipe, flag, cores = row[0], row[1], row[2], len(state.addresses)
    if opcode == isa.BARRIER:
        return _barrier(state, row, core)
    if opcode in (isa.BLOCK, isa.TASK, isa.DRAIN):
        if opcode == isa.BLOCK or row[1] == (1 if opcode == isa.TASK else isa.ALL_PIPES):
            _drain(state, core)
        if opcode == isa.BLOCK:
            state.block_starts[core] = state.event_count[0] + 1
        return isa.FINISHED
    counts, signals = state.signal_counts, state.signal_counts.shape[1]
    if opcode == isa.WAIT_SIGNAL and counts[core, flag, 0] == counts[core, flag, 1]:
        return WAITING
    event, agent = _new_event(state, core, pipe, address), core * isa.PIPE_COUNT + pipe
    if opcode == isa.LOCK:
        _join(
            state.clocks, agent, state.lock_clocks, core * (len(state.lock_clocks) // cores) + flag
        )
    elif opcode == isa.UNLOCK:
        _join(
            state.lock_clocks, core * (len(state.lock_clocks) // cores) + flag, state.clocks, agent
        )
    elif opcode == isa.SET_FLAG:
        state.verdict[s.OTHER_EVENT] = state.flag_setters[core, flag]
        if state.flag_setters[core, flag]:
            return s.DOUBLE_SET
        state.flag_setters[core, flag] = event
        _join(state.flag_clocks, core * state.flag_setters.shape[1] + flag, state.clocks, agent)
    elif opcode == isa.WAIT_FLAG:
        if not state.flag_setters[core, flag]:
            return isa.DEADLOCK
        state.flag_setters[core, flag] = 0
        _join(state.clocks, agent, state.flag_clocks, core * state.flag_setters.shape[1] + flag)
    elif opcode == isa.SIGNAL:
        target = core_number(
            row[3], value(row[4], row_of(state.registers, core)), state.cube_cores, cores
        )
        if target < 0:
            return isa.OUT_OF_BOUNDS
        if counts[target, flag, 0] - counts[target, flag, 1] == isa.SIGNAL_DEPTH:
            return WAITING  # only this walk's order has let it run so far ahead
        slot = (target * signals + flag) * isa.SIGNAL_DEPTH + counts[
            target, flag, 0
        ] % isa.SIGNAL_DEPTH
        _join(state.signal_clocks, slot, state.clocks, agent)
        counts[target, flag, 0] += 1
    else:
        slot = (core * signals + flag) * isa.SIGNAL_DEPTH + counts[core, flag, 1] % isa.SIGNAL_DEPTH
        _join(state.clocks, agent, state.signal_clocks, slot)
        counts[core, flag, 1] += 1
    return isa.FINISHED


@entry_point
def walk(state: s.State, code: np.ndarray, views: np.ndarray) -> tuple[int, int]:
    """Returns a fault, and the core that met it."""
    while True:
        waiting, moved = -1, False
        for core in range(len(state.addresses)):
            while True:
                address = advance(code, row_of(state.registers, core), state.addresses[core])
                state.addresses[core], row = address, row_of(code, address)
                if row[0] == isa.END:
                    break
                if state.event_count[0] + 1 == len(state.events):
                    return s.TOO_MANY_EVENTS, core
                if row[0] <= isa.REDUCE:
                    fault = _work(state, row, views, core, address)
                else:
                    fault = _order(state, row, core, address)
                if fault == WAITING:
                    waiting = core if waiting < 0 else waiting
                    break
                if fault != isa.FINISHED:
                    return fault, core
                state.addresses[core], moved = address + 1, True
        if waiting < 0:
            return isa.FINISHED, 0
        if not moved:
            overflows = code[state.addresses[waiting], 0] == isa.SIGNAL
            return isa.SIGNAL_OVERFLOW if overflows else isa.DEADLOCK, waiting
