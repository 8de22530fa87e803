"""The schedule: when each instruction starts and ends, on every pipe of every core.

A core runs until its next load from global memory; then the core whose load is earliest goes on.
So loads reach L2 and HBM in time order, and nothing else needs an event queue.
"""

import numpy as np

from farm.device_sim import isa, stepper
from farm.device_sim.compiled import Record, entry_point, inlined
from farm.device_sim.stepper import WAITING, Pointer, advance, row_of, value
from farm.device_sim.timing import plan
from farm.device_sim.timing.costs import settle
from farm.device_sim.timing.memory import time_copy
from farm.device_sim.timing.state import AWAITING, BLOCKED, DONE, NEVER, RUNNING, State
from farm.device_sim.timing.turns import earliest, wake_at
from farm.device_sim.timing.unrolling import enter_loop


@inlined
def _occupy(
    state: State, number: int, step: Pointer, start: float, cycles: float, latency: float
) -> float:
    """Put an instruction on a pipe. Its latency delays its result, but not the pipe's next one."""
    core, shared, pipe = state.cores[number], state.shared[0], step[plan.PIPE]
    idle_from = core.done[pipe]
    end = max(start + cycles + latency, idle_from)
    core.stalled[pipe] += max(0.0, start - max(idle_from, core.free[isa.SCALAR]))
    core.busy[pipe] += end - max(start, idle_from)
    core.free[pipe], core.done[pipe] = start + cycles, end
    shared.instructions += 1
    if shared.events < len(state.events):
        event = state.events[shared.events]
        event.start, event.end = max(start, idle_from), end
        event.core, event.pipe, event.address = number, pipe, step[plan.ADDRESS]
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


@inlined
def _stop(state: State, number: int, status: int) -> None:
    state.cores[number].status = status
    wake_at(state.turns, number, NEVER)


@inlined
def _start_task(state: State, profile: Record, number: int, row: Pointer, turn: float) -> int:
    """PyPTO's scheduler hands out its tasks in the order of asking.

    Those that are ready from the start leave one queue, one at a time. One that follows another
    is sent by the thread which saw that other end, so the threads share those among them.
    """
    core, shared = state.cores[number], state.shared[0]
    asked = handed = core.free[isa.SCALAR]
    if row[isa.DRAINS]:
        asked = _drained(core)
        if asked > turn:
            wake_at(state.turns, number, asked)
            return WAITING
        start = max(asked, shared.scheduler_free)
        held = profile.schedule_cycles / (profile.scheduler_threads if row[isa.FOLLOWS] else 1)
        handed, shared.scheduler_free = start + profile.schedule_cycles, start + held
        shared.scheduler_busy += held
    core.free[isa.SCALAR] = handed + profile.task_dispatch_cycles + profile.task_resolve_cycles
    core.task_cycles += core.free[isa.SCALAR] - asked
    return isa.FINISHED


@inlined
def _latch(state: State, profile: Record, steps: np.ndarray, number: int) -> int:
    core, registers = state.cores[number], row_of(state.registers, number)
    row = row_of(steps, core.step)
    fault = stepper.pass_latch(state.latch_counts, row, registers)
    latch, drained = value(row[isa.LATCH], registers), _drained(core)
    if fault == WAITING:
        core.awaited = latch
        _stop(state, number, AWAITING)
    if fault != isa.FINISHED:
        return fault
    if row[isa.OPCODE] == isa.AWAIT:
        core.barrier_cycles += max(0.0, state.latch_times[latch] - drained)
        core.free[isa.SCALAR] = max(core.free[isa.SCALAR], state.latch_times[latch])
        return isa.FINISHED
    state.latch_times[latch] = max(state.latch_times[latch], drained + profile.cross_core_cycles)
    for other in range(len(state.cores) if state.latch_counts[latch] == isa.OPEN else 0):
        if state.cores[other].status == AWAITING and state.cores[other].awaited == latch:
            state.cores[other].status = RUNNING
            wake_at(state.turns, other, 0.0)
    return isa.FINISHED


@inlined
def _synchronise(
    state: State, profile: Record, steps: np.ndarray, number: int, cube_cores: int, turn: float
) -> int:
    """Run an ordering instruction, or END. Returns WAITING if the core's turn is over."""
    core, registers = state.cores[number], row_of(state.registers, number)
    row = row_of(steps, core.step)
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
        return _start_task(state, profile, number, row, turn)
    elif isa.ARRIVE <= opcode <= isa.AWAIT:
        return _latch(state, profile, steps, number)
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
        if waiter.status == BLOCKED and steps[waiter.step, isa.OPCODE] == isa.WAIT_SIGNAL:
            waiter.status = RUNNING
            wake_at(state.turns, target, 0.0)
    elif opcode == isa.WAIT_SIGNAL:
        signal = state.signals[number, flag]
        if signal.waits == signal.sets:
            _stop(state, number, BLOCKED)
            return WAITING
        core.free[pipe] = max(core.free[pipe], signal.arrivals[signal.waits % isa.SIGNAL_DEPTH])
        signal.waits += 1
    elif opcode == isa.BARRIER:
        _stop(state, number, BLOCKED)
        state.barrier_arrivals[row[isa.SCOPE]] += 1
        if state.barrier_arrivals[row[isa.SCOPE]] == row[isa.PARTICIPANTS]:
            _release_barrier(state, profile, steps, row[isa.SCOPE])
        return WAITING
    elif opcode == isa.END:
        _stop(state, number, DONE)
        core.finished = _drained(core)
        return WAITING
    return isa.FINISHED


@inlined
def _release_barrier(state: State, profile: Record, steps: np.ndarray, scope: int) -> None:
    """One pass finds when the last core is ready, and a second lets them all go on from then."""
    latest = 0.0
    for releasing in (False, True):
        for number in range(len(state.cores)):
            core = state.cores[number]
            row = row_of(steps, core.step)
            at_barrier = core.status == BLOCKED and row[isa.OPCODE] == isa.BARRIER
            if not at_barrier or row[isa.SCOPE] != scope:
                continue
            if releasing:
                core.barrier_cycles += latest - _drained(core)
                core.status, core.step, core.free[isa.SCALAR] = RUNNING, core.step + 1, latest
                wake_at(state.turns, number, latest)
            else:
                latest = max(latest, _drained(core) + profile.cross_core_cycles)
    state.barrier_arrivals[scope] = 0


@inlined
def _earliest_start(state: State, profile: Record, step: Pointer, number: int) -> float:
    """When a step is issued, its pipe is free, and its slots are ready."""
    core, locks, pipe = state.cores[number], state.locks[number], step[plan.PIPE]
    # A read waits for its slot's last write. A write waits for the last read as well.
    slot = locks[step[plan.LOCKS]]
    start = max(slot.read, core.free[isa.SCALAR] + profile.issue_cycles)
    for operand in range(1, isa.MOST_OPERANDS):  # a loop of a fixed length is unrolled
        if operand > 1 and operand == step[plan.OPERAND_COUNT]:
            break
        start = max(start, locks[step[plan.LOCKS + operand]].written)
    # Loads, and most products, finish in order, so a write need not wait for its own pipe's last.
    if slot.writer != pipe or not state.costs[step[plan.COST]].in_order:
        start = max(start, slot.written)
    return max(start, core.free[pipe])


@inlined
def _run(
    state: State, number: int, step: Pointer, start: float, cycles: float, latency: float
) -> None:
    """Issue a step, put it on its pipe, and note when its slots will be ready."""
    core, locks = state.cores[number], state.locks[number]
    issue_cycles = state.costs[step[plan.COST]].issue_cycles
    core.free[isa.SCALAR] += issue_cycles
    core.busy[isa.SCALAR] += issue_cycles
    cycles = max(cycles, core.free[isa.SCALAR] - start)  # it cannot end before it is all issued
    end = _occupy(state, number, step, start, cycles, latency)
    slot = locks[step[plan.LOCKS]]
    slot.written, slot.writer = end, step[plan.PIPE]
    for operand in range(1, isa.MOST_OPERANDS):
        if operand > 1 and operand == step[plan.OPERAND_COUNT]:
            break
        source_slot = locks[step[plan.LOCKS + operand]]
        source_slot.read = max(source_slot.read, end)
    # Operands with no lock share this one, which must never make them wait.
    locks[isa.NO_LOCK].written = locks[isa.NO_LOCK].read = 0.0


@inlined
def _work_inside(state: State, profile: Record, steps: np.ndarray, number: int, place: int) -> int:
    """Run a step that needs no global memory, and such settled steps as follow it.

    Returns the place of the last. Most of a kernel's steps are run by this short loop.
    """
    step = row_of(steps, place)
    while True:
        cost, start = state.costs[step[plan.COST]], _earliest_start(state, profile, step, number)
        _run(state, number, step, start, cost.cycles, cost.latency)
        step = row_of(steps, place + 1)
        if not step[plan.IS_SETTLED] or step[isa.OPCODE] <= isa.STORE:
            return place
        place += 1


@inlined
def _load_or_store(
    state: State, profile: Record, step: Pointer, views: np.ndarray, number: int, turn: float
) -> int:
    """A load that would start after `turn` is left WAITING."""
    start, is_store = _earliest_start(state, profile, step, number), step[isa.OPCODE] == isa.STORE
    if not is_store and start > turn:
        wake_at(state.turns, number, start)
        return WAITING
    copy, cycles, latency = state.costs[step[plan.COST]], 0.0, 0.0
    if copy.size_bytes > 0:
        remote, indexed = (
            row_of(views, plan.remote_view(step)),
            step[isa.ROW_INDICES] != isa.NO_VIEW,
        )
        first = value(step[plan.FIRST_ELEMENT], row_of(state.registers, number))
        elements = state.tensors[remote[isa.TENSOR]].elements
        is_outside = first + copy.lowest < 0 or first + copy.highest >= elements
        if is_outside and not stepper.stands_in(step):  # a routine checks its own bounds
            return isa.OUT_OF_BOUNDS
        slot = state.locks[number, step[plan.LOCKS]]
        opens_slot = slot.written <= slot.read
        cycles, latency = time_copy(
            state, profile, number, copy, remote, first, indexed, is_store, opens_slot, start
        )
    _run(state, number, step, start, cycles, latency)
    return isa.FINISHED


@entry_point
def schedule(
    state: State, constants: np.ndarray, steps: np.ndarray, views: np.ndarray, cube_cores: int
) -> tuple[int, int]:
    """Run every core to its end. Returns a fault, and the core that met it."""
    profile = constants[0]
    for entry in range(len(state.turns)):
        state.turns[entry].time = NEVER
    for number in range(len(state.cores)):
        wake_at(state.turns, number, state.cores[number].launched)
    while True:
        number, turn = earliest(state.turns)
        if turn == NEVER:
            break
        core, registers = state.cores[number], row_of(state.registers, number)
        place = core.step
        while True:  # until the core blocks, ends, or reaches a load that must wait its turn
            place = core.step = advance(steps, registers, place)
            step, fault = row_of(steps, place), isa.FINISHED
            if step[isa.OPCODE] == plan.ENTER_LOOP:
                place = enter_loop(state, profile, steps, views, place, registers)
                continue
            if step[isa.OPCODE] > isa.LAST_WORK_OPCODE:
                fault = _synchronise(state, profile, steps, number, cube_cores, turn)
            elif not (step[plan.IS_SETTLED] or settle(state, profile, step, views, registers)):
                fault = isa.OUT_OF_BOUNDS
            elif step[isa.OPCODE] <= isa.STORE:
                fault = _load_or_store(state, profile, step, views, number, turn)
            else:
                place = _work_inside(state, profile, steps, number, place)
            if fault == WAITING:
                break
            if fault != isa.FINISHED:
                return fault, number
            place += 1
    for number in range(len(state.cores)):
        if state.cores[number].status != DONE:
            return isa.DEADLOCK, number
    return isa.FINISHED, 0
