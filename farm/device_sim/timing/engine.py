"""The schedule: when each instruction starts and ends, on every pipe of every core.

A core runs until its next load from global memory; then the core whose load is earliest goes on.
So loads reach L2 and HBM in time order, and nothing else needs an event queue.
"""

import numpy as np

from farm.device_sim import isa, stepper
from farm.device_sim.compiled import Record, compiled, entry_point, inlined, spliced
from farm.device_sim.regions import resolve
from farm.device_sim.stepper import WAITING, Pointer, advance, row_of, value
from farm.device_sim.timing.compute import buffer_copy_cycles, mmad_cost, reduce_cost, vector_cost
from farm.device_sim.timing.memory import time_copy
from farm.device_sim.timing.state import BLOCKED, DONE, NEVER, RUNNING, State


@inlined
def _lock(row: Pointer, views: np.ndarray, operand: int, registers: Pointer) -> int:
    return value(row_of(views, row[isa.DESTINATION + operand])[isa.LOCK_ID], registers)


@inlined
def _occupy(
    state: State, number: int, pipe: int, start: float, cycles: float, latency: float
) -> float:
    """Put an instruction on a pipe. Its latency delays its result, but not the pipe's next one."""
    core, shared = state.cores[number], state.shared[0]
    idle_from = core.done[pipe]
    end = max(start + cycles + latency, idle_from)
    core.stalled[pipe] += max(0.0, start - max(idle_from, core.free[isa.SCALAR]))
    core.busy[pipe] += end - max(start, idle_from)
    core.free[pipe], core.done[pipe] = start + cycles, end
    shared.instructions += 1
    if shared.events < len(state.events):
        event = state.events[shared.events]
        event.start, event.end = max(start, idle_from), end
        event.core, event.pipe, event.address = number, pipe, core.address
        shared.events += 1
    return end


@inlined
def _pipe_done(core: Record, pipe: int) -> float:
    return max(core.done[pipe], core.free[pipe], core.free[isa.SCALAR])


@inlined
def _drained(core: Record) -> float:
    """When all of a core's pipes have finished the work that they have so far."""
    time = 0.0
    for pipe in range(isa.PIPE_COUNT):
        time = max(time, _pipe_done(core, pipe))
    return time


@compiled
def _synchronise(
    state: State, profile: Record, code: np.ndarray, number: int, cube_cores: int
) -> int:
    """Run an ordering instruction, or END. Returns WAITING if the core's turn is over."""
    core, registers = state.cores[number], row_of(state.registers, number)
    row = row_of(code, core.address)
    opcode, pipe, flag = row[isa.OPCODE], row[isa.PIPE], row[isa.FLAG]
    if opcode == isa.SET_FLAG:
        state.flags[number, flag] = _pipe_done(core, pipe)
    elif opcode == isa.WAIT_FLAG:
        if state.flags[number, flag] == NEVER:
            return isa.DEADLOCK
        core.free[pipe] = max(core.free[pipe], state.flags[number, flag])
        state.flags[number, flag] = NEVER
    elif opcode == isa.LOCK:
        lock = state.locks[number, flag]
        core.free[pipe] = max(core.free[pipe], lock.written, lock.read)
    elif opcode == isa.UNLOCK:
        lock = state.locks[number, flag]
        lock.written, lock.writer = max(lock.written, _pipe_done(core, pipe)), isa.SCALAR
    elif opcode == isa.DRAIN:
        if pipe == isa.ALL_PIPES:
            core.free[isa.SCALAR] = _drained(core)
        else:
            core.free[pipe] = _pipe_done(core, pipe)
    elif opcode == isa.TASK:
        cycles = profile.task_dispatch_cycles + profile.task_resolve_cycles
        if row[isa.DRAINS]:
            core.free[isa.SCALAR] = _drained(core)
        core.free[isa.SCALAR] += cycles
        core.task_cycles += cycles
    elif opcode == isa.BLOCK:
        block, drained = value(row[isa.BLOCK_NUMBER], registers), _drained(core)
        launched = profile.launch_cycles + block * profile.block_launch_cycles
        core.task_cycles += max(0.0, launched - drained)
        core.free[isa.SCALAR] = max(drained, launched)
    elif opcode == isa.SIGNAL:
        target = stepper.signal_target(row, registers, cube_cores, len(state.cores))
        if target < 0:
            return isa.OUT_OF_BOUNDS
        signal, waiter = state.signals[target, flag], state.cores[target]
        if signal.sets - signal.waits == isa.SIGNAL_DEPTH:
            return isa.SIGNAL_OVERFLOW
        arrives = _pipe_done(core, pipe) + profile.cross_core_cycles
        signal.arrivals[signal.sets % isa.SIGNAL_DEPTH] = arrives
        signal.sets += 1
        if waiter.status == BLOCKED and code[waiter.address, isa.OPCODE] == isa.WAIT_SIGNAL:
            waiter.status, state.wake[target] = RUNNING, 0.0
    elif opcode == isa.WAIT_SIGNAL:
        signal = state.signals[number, flag]
        if signal.waits == signal.sets:
            core.status = BLOCKED
            return WAITING
        core.free[pipe] = max(core.free[pipe], signal.arrivals[signal.waits % isa.SIGNAL_DEPTH])
        signal.waits += 1
    elif opcode == isa.BARRIER:
        core.status = BLOCKED
        state.barrier_arrivals[row[isa.SCOPE]] += 1
        if state.barrier_arrivals[row[isa.SCOPE]] == row[isa.PARTICIPANTS]:
            _release_barrier(state, profile, code, row[isa.SCOPE])
        return WAITING
    elif opcode == isa.END:
        core.status, core.finished = DONE, _drained(core)
        return WAITING
    return isa.FINISHED


@spliced
def _release_barrier(state: State, profile: Record, code: np.ndarray, scope: int) -> None:
    """One pass finds when the last core is ready, and a second lets them all go on from then."""
    latest = 0.0
    for releasing in (False, True):
        for number in range(len(state.cores)):
            core = state.cores[number]
            row = row_of(code, core.address)
            at_barrier = core.status == BLOCKED and row[isa.OPCODE] == isa.BARRIER
            if not at_barrier or row[isa.SCOPE] != scope:
                continue
            if releasing:
                core.status, core.address = RUNNING, core.address + 1
                core.free[isa.SCALAR] = state.wake[number] = latest
            else:
                latest = max(latest, _drained(core) + profile.cross_core_cycles)
    state.barrier_arrivals[scope] = 0


@spliced
def _work(
    state: State, profile: Record, row: Pointer, views: np.ndarray, number: int, turn: float
) -> int:
    """Run a copy or a computation. A load that would start after `turn` is left WAITING."""
    core, opcode, pipe = state.cores[number], row[isa.OPCODE], stepper.pipe_of(row)
    locks, registers = state.locks[number], row_of(state.registers, number)
    start = max(core.free[pipe], core.free[isa.SCALAR] + profile.issue_cycles)
    # A read waits for its slot's last write. A write waits for the last read as well.
    operands = stepper.operand_count(row)
    for operand in range(operands):
        lock = _lock(row, views, operand, registers)
        if not 0 <= lock < len(locks):
            return isa.OUT_OF_BOUNDS
        start = max(start, locks[lock].written if operand else locks[lock].read)
    slot = locks[_lock(row, views, 0, registers)]
    to, source = row_of(views, row[isa.DESTINATION]), row_of(views, row[isa.SOURCE])
    # Loads, and most products, finish in order, so a write need not wait for its own pipe's last.
    in_order = opcode == isa.LOAD
    if opcode == isa.MMAD:
        cycles, instructions, in_order = mmad_cost(profile, to, source, registers)
    if not in_order or slot.writer != pipe:
        start = max(start, slot.written)

    if opcode == isa.MMAD:
        latency = profile.mmad_start_cycles
    elif opcode == isa.TRANSFER:
        cycles, instructions = buffer_copy_cycles(profile, to, registers), 1
        latency = profile.mte1_start_cycles
    elif opcode == isa.VECTOR:
        cycles, instructions = vector_cost(profile, row, views, registers, state.regions)
        latency = profile.vector_start_cycles
    elif opcode == isa.REDUCE:
        cycles, instructions = reduce_cost(profile, source, row[isa.AXIS], registers)
        latency = profile.vector_start_cycles
    else:
        is_store, indexed = opcode == isa.STORE, row[isa.ROW_INDICES] != isa.NO_VIEW
        if not is_store and start > turn:
            state.wake[number] = start
            return WAITING
        remote, local = (to, source) if is_store else (source, to)
        place, local_place = state.regions[0], state.regions[1]
        resolve(remote, registers, place)
        resolve(local, registers, local_place)
        if indexed:
            place.rows, place.count = local_place.rows, local_place.count
        cycles, latency, instructions = 0.0, 0.0, 0
        if place.count > 0:
            elements = state.tensors[remote[isa.TENSOR]].elements
            if place.lowest < 0 or place.highest >= elements:
                return isa.OUT_OF_BOUNDS
            cycles, latency, instructions = time_copy(
                state, profile, number, remote, local[isa.MEMORY], indexed, is_store, start
            )
    issue_cycles = instructions * profile.issue_cycles
    core.free[isa.SCALAR] += issue_cycles
    core.busy[isa.SCALAR] += issue_cycles
    cycles = max(cycles, core.free[isa.SCALAR] - start)  # it cannot end before it is all issued
    end = _occupy(state, number, pipe, start, cycles, latency)
    slot.written, slot.writer = end, pipe
    for operand in range(1, operands):
        source_slot = locks[_lock(row, views, operand, registers)]
        source_slot.read = max(source_slot.read, end)
    # Operands with no lock share this one, which must never make them wait.
    locks[isa.NO_LOCK].written = locks[isa.NO_LOCK].read = 0.0
    return isa.FINISHED


@inlined
def _earliest(wake: np.ndarray) -> tuple[int, float]:
    number, earliest = 0, NEVER
    for other in range(len(wake)):
        if wake[other] < earliest:
            number, earliest = other, wake[other]
    return number, earliest


@entry_point
def schedule(
    state: State, constants: np.ndarray, code: np.ndarray, views: np.ndarray, cube_cores: int
) -> tuple[int, int]:
    """Run every core to its end. Returns a fault, and the core that met it."""
    profile = constants[0]
    while True:
        number, turn = _earliest(state.wake)
        if turn == NEVER:
            break
        core, registers = state.cores[number], row_of(state.registers, number)
        state.wake[number], address = NEVER, core.address
        while True:  # until the core blocks, ends, or reaches a load that must wait its turn
            address = core.address = advance(code, registers, address)
            row = row_of(code, address)
            if row[isa.OPCODE] <= isa.LAST_WORK_OPCODE:
                fault = _work(state, profile, row, views, number, turn)
            else:
                fault = _synchronise(state, profile, code, number, cube_cores)
            if fault == WAITING:
                break
            if fault != isa.FINISHED:
                return fault, number
            address += 1
    for number in range(len(state.cores)):
        if state.cores[number].status != DONE:
            return isa.DEADLOCK, number
    return isa.FINISHED, 0
