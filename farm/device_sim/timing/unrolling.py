"""Replays a loop that has been run before, without working out its steps again.

Some of a loop's registers steer it: they decide its jumps, and its steps' locks and costs. The rest
only lead to addresses. When cores enter a loop twice with equal steering registers, the steps of
that run are written out, settled, after the end of the plan. Later runs follow that copy. Each step
in it is still scheduled, so no time changes.
"""

import numpy as np

from farm.device_sim import isa
from farm.device_sim.compiled import Record, compiled, inlined
from farm.device_sim.stepper import Pointer, row_of, run_scalar
from farm.device_sim.timing import plan
from farm.device_sim.timing.costs import mixed, settle
from farm.device_sim.timing.state import REMEMBERED_COSTS, REMEMBERED_RUNS, State, Unrolling

# The columns of a step that enters a loop. Its steering registers are a slice of a shared list.
_IS_STUDIED, _IS_HOPELESS, _FIRST, _STOP = range(1, 5)
_NO_COPY = 0


@inlined
def enter_loop(
    state: State, profile: Record, steps: np.ndarray, views: np.ndarray, place: int,
    registers: Pointer,
) -> int:  # fmt: skip
    """Where a core goes on: at the loop that follows `place`, or at a copy of this run of it."""
    unrolling, entry = state.unrolling, row_of(steps, place)
    if not entry[_IS_STUDIED]:
        _list_steering(unrolling, steps, place)
    key = mixed(-1, entry[plan.ADDRESS])
    for number in range(entry[_FIRST], entry[_STOP]):
        key = mixed(key, registers[unrolling.steering[number]])
    run = unrolling.runs[key & (REMEMBERED_RUNS - 1)]
    if run.copy == _NO_COPY:
        if run.key == key and not entry[_IS_HOPELESS]:
            run.copy = _unroll(state, profile, steps, views, place, registers)
            entry[_IS_HOPELESS] = run.copy == _NO_COPY
        run.key = key
    return run.copy if run.key == key and run.copy != _NO_COPY else place + 1


@inlined
def _mark(unrolling: Unrolling, register: int, place: int) -> None:
    """Add a register to those that steer the loop at `place`."""
    if unrolling.steers[register] != place + 1:
        unrolling.steers[register] = place + 1
        used = unrolling.used[0]
        unrolling.steering[min(used.steering, len(unrolling.steering) - 1)] = register
        used.steering += 1


@compiled
def _list_steering(unrolling: Unrolling, steps: np.ndarray, place: int) -> None:
    entry, used = row_of(steps, place), unrolling.used[0]
    first, listed = used.steering, -1
    while listed != used.steering:
        listed = used.steering
        for inside in range(row_of(steps, place + 1)[isa.LOOP_JUMP] - 1, place, -1):
            step = row_of(steps, inside)
            if plan.does_work(step):
                for operand in range(step[plan.OPERAND_COUNT]):
                    _mark(unrolling, step[plan.LOCK_REGISTERS + operand], place)
                for number in range(step[plan.WATCHED_COUNT]):
                    _mark(unrolling, step[plan.WATCHED + number], place)
            elif _steers(unrolling, step, place):
                if step[isa.OPCODE] != isa.SKIP_UNLESS:
                    _mark(unrolling, step[isa.RESULT], place)
                for column in plan.scalar_columns(step):
                    if step[column] & 1:
                        _mark(unrolling, step[column] >> 1, place)
    entry[_IS_STUDIED], entry[_IS_HOPELESS] = True, used.steering > len(unrolling.steering)
    if not entry[_IS_HOPELESS]:
        entry[_FIRST], entry[_STOP] = first, used.steering


@inlined
def _steers(unrolling: Unrolling, step: Pointer, place: int) -> bool:
    """Whether a step is a jump, or sets a steering register."""
    if step[isa.OPCODE] < isa.LOOP:
        return unrolling.steers[step[isa.RESULT]] == place + 1
    return step[isa.OPCODE] < isa.FIRST_DEVICE_OPCODE


@inlined
def _write_scalar(step: Pointer, opcode: int, result: int, a: int, b: int) -> None:
    step[isa.OPCODE], step[isa.RESULT], step[isa.A], step[isa.B] = opcode, result, a, b
    step[plan.IS_SETTLED] = False


@compiled
def _unroll(
    state: State, profile: Record, steps: np.ndarray, views: np.ndarray, place: int,
    registers: Pointer,
) -> int:  # fmt: skip
    """Write out a run of a loop, and return its first step. The core's registers stay as they are.

    Returns _NO_COPY if there is no room, or if a step cannot be settled for good.
    """
    unrolling, entry = state.unrolling, row_of(steps, place)
    used, ahead = unrolling.used[0], row_of(unrolling.registers, 0)
    for number in range(entry[_FIRST], entry[_STOP]):
        register = unrolling.steering[number]
        ahead[register], unrolling.steers[register] = registers[register], place + 1
    start = free = used.steps
    room = len(steps) - (entry[_STOP] - entry[_FIRST]) - 1
    inside, after = place + 1, row_of(steps, place + 1)[isa.LOOP_JUMP]
    while inside != after:
        if free >= room:
            return _NO_COPY
        step, copy = row_of(steps, inside), row_of(steps, free)
        if _steers(unrolling, step, place):
            inside = run_scalar(step, ahead, inside)
            continue
        inside += 1
        if step[isa.OPCODE] == plan.ENTER_LOOP:
            continue
        if plan.does_work(step):
            is_sound = settle(state, profile, step, views, ahead)
            is_full = used.pinned_costs >= REMEMBERED_COSTS // 2
            if not is_sound or is_full or step[plan.WATCHED_COUNT] == plan.NEVER_REUSED:
                return _NO_COPY
            cost = state.costs[step[plan.COST]]
            used.pinned_costs, cost.is_pinned = used.pinned_costs + 1 - cost.is_pinned, True
        for column in range(plan.SETTLED_WIDTH):
            copy[column] = step[column]
        copy[plan.IS_SETTLED] = plan.does_work(step)
        for column in plan.scalar_columns(step):
            if step[column] & 1 and unrolling.steers[step[column] >> 1] == place + 1:
                copy[column] = 2 * ahead[step[column] >> 1]
        free += 1
    # The copy ends by setting the steering registers as the loop would, and jumping past it.
    for number in range(entry[_FIRST], entry[_STOP]):
        register = unrolling.steering[number]
        if ahead[register] != registers[register]:
            _write_scalar(row_of(steps, free), isa.MOVE, register, 2 * ahead[register], 0)
            free += 1
    _write_scalar(row_of(steps, free), isa.SKIP_UNLESS, 0, 0, after)
    used.steps = free + 1
    return start
