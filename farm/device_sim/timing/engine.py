"""The schedule: when each instruction starts and ends, on every pipe of every core.

A core runs until its next load from global memory; then the core whose load is earliest goes on.
So loads reach L2 and HBM in time order, and nothing else needs an event queue.
"""

import numpy as np

from farm.device_sim import isa
from farm.device_sim.compiled import compiled, entry_point, inlined, spliced
from farm.device_sim.stepper import (
    COUNT,
    HIGHEST,
    LOWEST,
    Pointer,
    advance,
    core_number,
    pipe_of,
    resolve,
    row_of,
    value,
)
from farm.device_sim.timing.compute import buffer_copy_cycles, mmad_cost, reduce_cost, vector_cost
from farm.device_sim.timing.memory import Record, transfer
from farm.device_sim.timing.state import BLOCKED, DONE, NEVER, RUNNING, State

WRITTEN, READ, WRITER = range(3)
SETS, WAITS = range(2)


@inlined
def _lock(views: np.ndarray, view: int, registers: Pointer) -> int:
    return (
        isa.NO_LOCK if view == isa.NO_VIEW else value(row_of(views, view)[isa.LOCK_ID], registers)
    )


@inlined
def _occupy(
    state: State, number: int, pipe: int, address: int, start: float, cycles: float, latency: float
) -> float:
    """Put an instruction on a pipe. Its latency delays its result, but not the pipe's next one."""
    core, chip = state.cores[number], state.chip[0]
    idle_from = core.done[pipe]
    end = max(start + cycles + latency, idle_from)
    core.stalled[pipe] += max(0.0, start - max(idle_from, core.free[isa.SCALAR]))
    core.busy[pipe] += end - max(start, idle_from)
    core.free[pipe], core.done[pipe] = start + cycles, end
    chip.instructions += 1
    if chip.events < len(state.events):
        event = state.events[chip.events]
        event.start, event.end = max(start, idle_from), end
        event.core, event.pipe, event.address = number, pipe, address
        chip.events += 1
    return end


@inlined
def _issue(core: Record, cycles: float) -> None:
    core.free[isa.SCALAR] += cycles
    core.busy[isa.SCALAR] += cycles


@inlined
def _drained(core: Record) -> float:
    time = core.free[isa.SCALAR]
    for pipe in range(isa.PIPE_COUNT):
        time = max(time, core.done[pipe], core.free[pipe])
    return time


@inlined
def _pipe_done(core: Record, pipe: int) -> float:
    return max(core.done[pipe], core.free[pipe], core.free[isa.SCALAR])


@compiled
def _synchronise(
    state: State, chip_is: Record, code: np.ndarray, number: int, address: int, cube_cores: int
) -> int:
    """Run an ordering instruction. It may leave the core BLOCKED."""
    core, registers, row = (
        state.cores[number],
        row_of(state.registers, number),
        row_of(code, address),
    )
    opcode, pipe, flag = row[0], row[1], row[2]
    if opcode == isa.SET_FLAG:
        state.flags[number, flag] = _pipe_done(core, pipe)
    elif opcode == isa.WAIT_FLAG:
        if state.flags[number, flag] == NEVER:
            return isa.DEADLOCK
        core.free[pipe] = max(core.free[pipe], state.flags[number, flag])
        state.flags[number, flag] = NEVER
    elif opcode == isa.LOCK:
        held = max(state.locks[number, flag, WRITTEN], state.locks[number, flag, READ])
        core.free[pipe] = max(core.free[pipe], held)
    elif opcode == isa.UNLOCK:
        held = max(state.locks[number, flag, WRITTEN], _pipe_done(core, pipe))
        state.locks[number, flag, WRITTEN], state.locks[number, flag, WRITER] = held, isa.SCALAR
    elif opcode == isa.DRAIN:
        if pipe == isa.ALL_PIPES:
            core.free[isa.SCALAR] = _drained(core)
        else:
            core.free[pipe] = _pipe_done(core, pipe)
    elif opcode == isa.TASK:
        cycles = chip_is.task_dispatch_cycles + chip_is.task_resolve_cycles
        if row[1]:
            core.free[isa.SCALAR] = _drained(core)
        core.free[isa.SCALAR] += cycles
        core.task_cycles += cycles
    elif opcode == isa.BLOCK:
        launched = chip_is.launch_cycles + value(row[2], registers) * chip_is.block_launch_cycles
        core.task_cycles += max(0.0, launched - _drained(core))
        core.free[isa.SCALAR] = max(_drained(core), launched)
    elif opcode == isa.SIGNAL:
        target = core_number(row[3], value(row[4], registers), cube_cores, len(state.cores))
        if target < 0:
            return isa.OUT_OF_BOUNDS
        sets = state.signal_counts[target, flag, SETS]
        if sets - state.signal_counts[target, flag, WAITS] == isa.SIGNAL_DEPTH:
            return isa.SIGNAL_OVERFLOW
        arrives = _pipe_done(core, pipe) + chip_is.cross_core_cycles
        state.signal_times[target, flag, sets % isa.SIGNAL_DEPTH] = arrives
        state.signal_counts[target, flag, SETS] += 1
        waiter = state.cores[target]
        if waiter.status == BLOCKED and code[waiter.address, 0] == isa.WAIT_SIGNAL:
            waiter.status, state.wake[target] = RUNNING, 0.0
    elif opcode == isa.WAIT_SIGNAL:
        waits = state.signal_counts[number, flag, WAITS]
        if waits == state.signal_counts[number, flag, SETS]:
            core.status = BLOCKED
        else:
            arrives = state.signal_times[number, flag, waits % isa.SIGNAL_DEPTH]
            core.free[pipe] = max(core.free[pipe], arrives)
            state.signal_counts[number, flag, WAITS] += 1
    elif opcode == isa.BARRIER:
        core.status = BLOCKED
        state.barrier_arrivals[row[1]] += 1
    return isa.FINISHED


@compiled
def _release_barrier(state: State, chip_is: Record, code: np.ndarray, scope: int) -> None:
    latest = 0.0
    for releasing in (False, True):
        for number in range(len(state.cores)):
            core = state.cores[number]
            row = row_of(code, core.address)
            if core.status != BLOCKED or row[0] != isa.BARRIER or row[1] != scope:
                continue
            if releasing:
                core.status, core.address = RUNNING, core.address + 1
                core.free[isa.SCALAR] = state.wake[number] = latest
            else:
                latest = max(latest, _drained(core) + chip_is.cross_core_cycles)
    state.barrier_arrivals[scope] = 0


@spliced
def _run_core(
    state: State, chip_is: Record, code: np.ndarray, views: np.ndarray, number: int, cube_cores: int
) -> int:
    """Run a core until it blocks, ends, or reaches a load that must wait its turn."""
    core, registers, locks = state.cores[number], row_of(state.registers, number), state.locks
    turn = state.wake[number]
    state.wake[number] = NEVER
    address = core.address
    while True:
        address = core.address = advance(code, registers, address)
        row = row_of(code, address)
        opcode = row[0]
        if opcode == isa.END:
            core.status, core.finished = DONE, _drained(core)
            return isa.FINISHED
        if opcode > isa.REDUCE:
            fault = _synchronise(state, chip_is, code, number, address, cube_cores)
            if opcode == isa.BARRIER and state.barrier_arrivals[row[1]] == row[2]:
                _release_barrier(state, chip_is, code, row[1])
                return fault
            if fault != isa.FINISHED or core.status == BLOCKED:
                return fault
            address += 1
            continue

        # A read waits for its slot's last write; a write, for the last read too.
        pipe = pipe_of(row)
        written, first = _lock(views, row[2], registers), _lock(views, row[3], registers)
        second = third = isa.NO_LOCK
        if opcode != isa.TRANSFER and opcode != isa.REDUCE:
            second = _lock(views, row[4], registers)
        if opcode == isa.VECTOR:
            third = _lock(views, row[5], registers)
        if max(written, first, second, third) >= locks.shape[1] or min(written, first, second) < 0:
            return isa.OUT_OF_BOUNDS
        start = max(core.free[pipe], core.free[isa.SCALAR] + chip_is.issue_cycles)
        start = max(start, locks[number, first, WRITTEN], locks[number, second, WRITTEN])
        start = max(start, locks[number, third, WRITTEN], locks[number, written, READ])
        to, source = row_of(views, row[2]), row_of(views, row[3])
        follows = opcode == isa.LOAD  # loads land in order
        if opcode == isa.MMAD:
            cycles, instructions, follows = mmad_cost(chip_is, to, source, registers)
        if not follows or locks[number, written, WRITER] != pipe:
            start = max(start, locks[number, written, WRITTEN])

        if opcode == isa.MMAD:
            latency = chip_is.mmad_start_cycles
        elif opcode == isa.TRANSFER:
            cycles, instructions = buffer_copy_cycles(chip_is, to, registers), 1
            latency = chip_is.mte1_start_cycles
        elif opcode == isa.VECTOR:
            cycles, instructions = vector_cost(chip_is, row, views, registers, state.resolved)
            latency = chip_is.vector_start_cycles
        elif opcode == isa.REDUCE:
            cycles, instructions = reduce_cost(chip_is, source, row[4], registers)
            latency = chip_is.vector_start_cycles
        else:
            is_store, indexed = opcode == isa.STORE, row[4] != isa.NO_VIEW
            if not is_store and start > turn:
                state.wake[number] = start
                return isa.FINISHED
            remote, local = (to, source) if is_store else (source, to)
            place, local_place = row_of(state.resolved, 0), row_of(state.resolved, 1)
            resolve(remote, registers, place)
            resolve(local, registers, local_place)
            if indexed:
                place[2], place[COUNT] = local_place[2], local_place[COUNT]
            cycles, latency, instructions = 0.0, 0.0, 0
            if place[COUNT] > 0:
                elements = state.tensors[remote[isa.TENSOR]].elements
                if place[LOWEST] < 0 or place[HIGHEST] >= elements:
                    return isa.OUT_OF_BOUNDS
                cycles, latency, instructions = transfer(
                    state, chip_is, number, remote, local[isa.MEMORY], indexed, is_store, start
                )
        _issue(core, instructions * chip_is.issue_cycles)
        cycles = max(cycles, core.free[isa.SCALAR] - start)  # its last piece has to be issued
        end = _occupy(state, number, pipe, address, start, cycles, latency)
        locks[number, written, WRITTEN], locks[number, written, WRITER] = end, pipe
        locks[number, first, READ] = max(locks[number, first, READ], end)
        locks[number, second, READ] = max(locks[number, second, READ], end)
        locks[number, third, READ] = max(locks[number, third, READ], end)
        locks[number, isa.NO_LOCK, WRITTEN] = locks[number, isa.NO_LOCK, READ] = 0.0
        address += 1


@entry_point
def schedule(
    state: State, constants: np.ndarray, code: np.ndarray, views: np.ndarray, cube_cores: int
) -> tuple[int, int]:
    """Run every core to its end. Returns a fault, and the core that met it."""
    chip_is, wake = constants[0], state.wake
    while True:
        number, earliest = 0, NEVER
        for other in range(len(wake)):
            if wake[other] < earliest:
                number, earliest = other, wake[other]
        if earliest == NEVER:
            break
        fault = _run_core(state, chip_is, code, views, number, cube_cores)
        if fault != isa.FINISHED:
            return fault, number
    for number in range(len(wake)):
        if state.cores[number].status != DONE:
            return isa.DEADLOCK, number
    return isa.FINISHED, 0
