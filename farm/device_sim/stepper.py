"""The scalar half of a core, which every engine runs alike: registers, loops and waits."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from farm.device_sim import integers, isa
from farm.device_sim.compiled import AS_PYTHON, inlined, spliced
from farm.device_sim.plain_memory import PlainPointer

Pointer = Any  # to int64, indexed without bounds checks or negative wrap-around
WAITING = -1  # is returned in place of a fault when a core must wait for another
YIELDING = -2  # the same, when it could go on and lets the others have a turn first
AWAY, ARRIVED, RELEASED = range(3)  # where a core stands at a barrier


def _pointer(context: Any, address: Any, element: Any) -> Any:
    """A pointer to elements of a NumPy type, from an address."""
    result = types.CPointer(element.instance_type)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(types.int64, element), generate


at: Any = PlainPointer if AS_PYTHON else intrinsic(_pointer)


@inlined
def row_of(table: np.ndarray, row: int) -> Pointer:
    if AS_PYTHON:
        return table[row]
    return at(np.int64(table.ctypes.data) + row * table.strides[0], np.int64)


@inlined
def value(operand: int, registers: Pointer) -> int:
    return registers[operand >> 1] if operand & 1 else operand >> 1


@inlined
def run_scalar(row: Pointer, registers: Pointer, address: int) -> int:
    """Run the scalar instruction at `address`, and return the address of the next instruction."""
    opcode, target, a = row[isa.OPCODE], row[isa.RESULT], value(row[isa.A], registers)
    address += 1
    if opcode == isa.SKIP_UNLESS:
        return address if a else row[isa.SKIP_JUMP]
    b = value(row[isa.B], registers)
    if opcode == isa.ROTATE:
        result = registers[target] + 1 if registers[target] + 1 < a else 0
    elif opcode == isa.REPEAT:
        result = registers[target] + a
        if result < b:
            address = row[isa.LOOP_JUMP]
    elif opcode == isa.LOOP:
        result = a
        if a >= b:
            address = row[isa.LOOP_JUMP]
    elif opcode == isa.MULTIPLY_ADD:
        result = a * b + value(row[isa.C], registers)
    elif opcode == isa.ADD:
        result = a + b
    elif opcode == isa.MULTIPLY:
        result = a * b
    elif opcode == isa.SUBTRACT:
        result = a - b
    elif opcode == isa.MINIMUM:
        result = min(a, b)
    elif opcode == isa.EQUAL:
        result = 1 if a == b else 0
    elif opcode == isa.LESS:
        result = 1 if a < b else 0
    elif opcode == isa.MODULO:
        result = a & (b - 1) if b & (b - 1) == 0 else a % b
    elif opcode == isa.DIVIDE:
        result = a // b
    elif opcode == isa.LOOKUP:
        result = at(a, np.int32)[b] if 0 <= b < value(row[isa.C], registers) else -1
    elif opcode == isa.APPLY:
        result = integers.apply(row[isa.C] >> 1, a, b)
    elif opcode == isa.RECALL:
        result = at(a, np.int64)[b] if b < value(row[isa.C], registers) else 0
    else:
        result = a
    registers[target] = result
    return address


@inlined
def advance(code: np.ndarray, registers: Pointer, address: int) -> int:
    """Run scalar instructions from `address`; return that of the next device instruction."""
    while True:
        row = row_of(code, address)
        if row[isa.OPCODE] >= isa.FIRST_DEVICE_OPCODE:
            return address
        address = run_scalar(row, registers, address)


@inlined
def core_number(kind: int, index: int, cube_cores: int, cores: int) -> int:
    """The engines' number for a core, or -1 if it was not launched."""
    if kind == isa.VECTOR_KIND:
        return cube_cores + index if 0 <= index < cores - cube_cores else -1
    return index if 0 <= index < cube_cores else -1


@inlined
def owner_of(view: Pointer, registers: Pointer, core: int, cube_cores: int, cores: int) -> int:
    index = value(view[isa.OWNER], registers)
    kind = isa.VECTOR_KIND if view[isa.MEMORY] == isa.UB else isa.CUBE_KIND
    return core if index == isa.OWN_CORE else core_number(kind, index, cube_cores, cores)


@inlined
def operand_count(row: Pointer) -> int:
    """How many views a copy or a computation names, from its destination on."""
    opcode, count = row[isa.OPCODE], 2
    most = isa.MOST_OPERANDS if opcode == isa.VECTOR else 2 if opcode == isa.REDUCE else 3
    while count < most and row[isa.DESTINATION + count] != isa.NO_VIEW:
        count += 1
    return count


@inlined
def stands_in(row: Pointer) -> bool:
    return row[isa.OPCODE] <= isa.TRANSFER and row[isa.MODE] & isa.STANDS_IN != 0


@inlined
def pipe_of(row: Pointer) -> int:
    opcode = row[isa.OPCODE]
    return isa.MAC if opcode == isa.MMAD else isa.VEC if opcode >= isa.VECTOR else row[isa.PIPE]


@inlined
def signal_target(row: Pointer, registers: Pointer, cube_cores: int, cores: int) -> int:
    index = value(row[isa.TARGET_CORE], registers)
    return core_number(row[isa.TARGET_KIND], index, cube_cores, cores)


@spliced
def take_turns(
    step: Any, state: Any, code: np.ndarray, views: np.ndarray, first: int
) -> tuple[int, int]:
    """Run each core in turn, from `first` on, until it ends or waits. Returns a fault and its core.

    This is for engines that have no clock. `step` runs one device instruction, and returns
    FINISHED, WAITING, YIELDING or a fault. `state` holds each core's registers and address.
    """
    addresses = state.addresses
    while True:
        waiting, moved = -1, False
        for turn in range(len(addresses)):
            core = (first + turn) % len(addresses)
            registers = row_of(state.registers, core)
            while True:
                address = addresses[core] = advance(code, registers, addresses[core])
                row = row_of(code, address)
                if row[isa.OPCODE] == isa.END:
                    break
                fault = step(state, row, views, core, registers)
                if fault in (WAITING, YIELDING):
                    waiting = core if waiting < 0 else waiting
                    moved |= fault == YIELDING
                    break
                if fault != isa.FINISHED:
                    return fault, core
                addresses[core], moved = address + 1, True
        if waiting < 0:
            return isa.FINISHED, 0
        if not moved:  # a signal waits only when its target has no room for another
            overflows = row_of(code, addresses[waiting])[isa.OPCODE] == isa.SIGNAL
            return isa.SIGNAL_OVERFLOW if overflows else isa.DEADLOCK, waiting


@inlined
def pass_latch(counts: np.ndarray, row: Pointer, registers: Pointer) -> int:
    """Run an ARRIVE or an AWAIT. Returns FINISHED, WAITING or a fault."""
    latch = value(row[isa.LATCH], registers)
    if not 0 <= latch < len(counts):
        return isa.OUT_OF_BOUNDS
    if row[isa.OPCODE] == isa.AWAIT:
        return isa.FINISHED if counts[latch] == isa.OPEN else WAITING
    if counts[latch] == isa.OPEN:
        return isa.SIGNAL_OVERFLOW
    is_last = counts[latch] + 1 == value(row[isa.ARRIVALS], registers)
    counts[latch] = isa.OPEN if is_last else counts[latch] + 1
    return isa.FINISHED


@inlined
def barrier_is_open(states: np.ndarray, core: int, row: Pointer) -> bool:
    """For engines that take turns. `states` is AWAY, ARRIVED or RELEASED by core and scope."""
    scope, participants = row[isa.SCOPE], row[isa.PARTICIPANTS]
    if states[core, scope] == AWAY:
        states[core, scope] = ARRIVED
        arrived = 0
        for other in range(len(states)):
            arrived += states[other, scope] == ARRIVED
        for other in range(len(states)):
            if arrived == participants and states[other, scope] == ARRIVED:
                states[other, scope] = RELEASED
    if states[core, scope] != RELEASED:
        return False
    states[core, scope] = AWAY
    return True
