"""Works out a step's locks and its cost, and remembers the cost for as long as it cannot change.

A cost must follow from the step alone, and from the registers that its plan watches.
"""

import numpy as np

from farm.device_sim import isa
from farm.device_sim.compiled import Record, compiled, inlined
from farm.device_sim.regions import COLUMNS, extent
from farm.device_sim.stepper import Pointer, row_of, stands_in
from farm.device_sim.timing import plan
from farm.device_sim.timing.compute import (
    buffer_copy_cycles,
    mmad_cost,
    reduce_cost,
    sort_cost,
    vector_cost,
)
from farm.device_sim.timing.memory import describe_copy
from farm.device_sim.timing.state import REMEMBERED_COSTS, State

_MIXER = 0x2545F4914F6CDD1D  # odd, so that multiplying by it loses no bit


@inlined
def mixed(key: int, number: int) -> int:
    """Add a number to a 64-bit hash. Like the farm's digests, such a key stands for its content."""
    key = (key ^ number) * _MIXER
    return key ^ (key >> 32 & 0xFFFFFFFF)


@inlined
def settle(
    state: State, profile: Record, step: Pointer, views: np.ndarray, registers: Pointer
) -> bool:
    """Fill in a step's locks and its cost. False if it names a lock that does not exist."""
    for operand in range(isa.MOST_OPERANDS):  # a loop of a fixed length is unrolled
        if operand == step[plan.OPERAND_COUNT]:
            break
        lock = registers[step[plan.LOCK_REGISTERS + operand]] + step[plan.LOCK_ADDENDS + operand]
        if not 0 <= lock < state.locks.shape[1]:
            return False
        step[plan.LOCKS + operand] = lock
    key = mixed(-1, step[plan.ADDRESS])
    for number in range(step[plan.WATCHED_COUNT]):
        key = mixed(key, registers[step[plan.WATCHED + number]])
    # Cores share one table, in which a new cost replaces an old one that is not pinned.
    place = key & (REMEMBERED_COSTS - 1)
    while state.costs[place].key != key and state.costs[place].is_pinned:
        place = (place + 1) & (REMEMBERED_COSTS - 1)
    cost, step[plan.COST] = state.costs[place], place
    if cost.key != key or step[plan.WATCHED_COUNT] == plan.NEVER_REUSED:
        cost.key = key
        _work_out(cost, profile, step, views, registers, state.regions, state.tensors)
    return True


@compiled
def _work_out(
    cost: Record, profile: Record, step: Pointer, views: np.ndarray, registers: Pointer,
    regions: np.ndarray, tensors: np.ndarray,
) -> None:  # fmt: skip
    opcode = step[isa.OPCODE]
    to, source = row_of(views, step[isa.DESTINATION]), row_of(views, step[isa.SOURCE])
    cost.in_order = opcode == isa.LOAD
    if opcode == isa.MMAD:
        cost.cycles, instructions, cost.in_order = mmad_cost(profile, to, source, registers)
        cost.latency = profile.mmad_start_cycles
    elif opcode == isa.TRANSFER and stands_in(step):
        cost.cycles = step[isa.MODE] >> isa.CYCLES_SHIFT & isa.MOST_CYCLES
        if step[isa.MODE] & isa.PER_COLUMN:
            cost.cycles *= extent(source, COLUMNS, registers)
        instructions = 1 if cost.cycles else 0
        cost.latency = instructions * profile.vector_start_cycles
    elif opcode == isa.VECTOR and step[isa.FUNCTION] >= isa.F_LARGEST:
        cost.cycles, instructions = sort_cost(profile, source, registers)
        cost.latency = profile.vector_start_cycles
    elif opcode == isa.TRANSFER:
        cost.cycles, instructions = buffer_copy_cycles(profile, to, registers), 1
        cost.latency = profile.mte1_start_cycles
    elif opcode == isa.VECTOR:
        cost.cycles, instructions = vector_cost(profile, step, views, registers, regions)
        cost.latency = profile.vector_start_cycles
    elif opcode == isa.REDUCE:
        axis, by_repeats = step[isa.AXIS], step[isa.BY_REPEATS]
        cost.cycles, instructions = reduce_cost(profile, source, axis, by_repeats, registers)
        cost.latency = profile.vector_start_cycles
    else:
        instructions = describe_copy(cost, profile, step, views, registers, regions, tensors)
    if profile.fuses_vector_steps and opcode >= isa.VECTOR:
        # A fused function runs its own loop, and hands each result straight to the next step.
        cost.cycles, cost.latency, instructions = cost.cycles * profile.fused_step_share, 0.0, 0
    cost.issue_cycles = instructions * profile.issue_cycles
