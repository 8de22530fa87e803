"""The scalar half of a core, which every engine runs alike: registers, loops and views."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from farm.device_sim import isa
from farm.device_sim.compiled import inlined

Pointer = Any  # to int64, indexed without bounds checks or negative wrap-around

# A resolved view: extents, strides in elements, then these.
STRIDE = isa.RANK
FIRST, LOWEST, HIGHEST, COUNT = range(2 * isa.RANK, 2 * isa.RANK + 4)
RESOLVED_WIDTH = COUNT + 1
WAITING = -1  # in a fault's place: the core must wait for another
AWAY, ARRIVED, RELEASED = range(3)
_CONSTANT_ONE = 2  # as a scalar operand


def _pointer(context: Any, address: Any, element: Any) -> Any:
    """A pointer to elements of a NumPy type, from an address."""
    result = types.CPointer(element.instance_type)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(types.int64, element), generate


at: Any = intrinsic(_pointer)


@inlined
def row_of(table: np.ndarray, row: int) -> Pointer:
    return at(np.int64(table.ctypes.data) + row * table.strides[0], np.int64)


@inlined
def value(operand: int, registers: Pointer) -> int:
    return registers[operand >> 1] if operand & 1 else operand >> 1


@inlined
def advance(code: np.ndarray, registers: Pointer, address: int) -> int:
    """Run scalar instructions from `address`; return that of the next device instruction."""
    while True:
        row = row_of(code, address)
        opcode, target = row[0], row[1]
        if opcode >= isa.FIRST_DEVICE_OPCODE:
            return address
        address += 1
        a = value(row[2], registers)
        if opcode == isa.SKIP_UNLESS:
            if a == 0:
                address = row[3]
            continue
        b = value(row[3], registers)
        if opcode == isa.ROTATE:
            result = registers[target] + 1 if registers[target] + 1 < a else 0
        elif opcode == isa.REPEAT:
            result = registers[target] + a
            if result < b:
                address = row[4]
        elif opcode == isa.LOOP:
            result = a
            if a >= b:
                address = row[4]
        elif opcode == isa.MULTIPLY_ADD:
            result = a * b + value(row[4], registers)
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
        else:
            result = a
        registers[target] = result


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
    """How many views a copy or a computation names, from row[2] on."""
    most = 4 if row[0] == isa.VECTOR else 2 if row[0] == isa.REDUCE else 3
    count = 2
    while count < most and row[2 + count] != isa.NO_VIEW:
        count += 1
    return count


@inlined
def pipe_of(row: Pointer) -> int:
    return isa.MAC if row[0] == isa.MMAD else isa.VEC if row[0] >= isa.VECTOR else row[1]


@inlined
def barrier_is_open(states: np.ndarray, core: int, scope: int, participants: int) -> bool:
    """For engines that poll. `states` holds AWAY, ARRIVED or RELEASED for each core and scope."""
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


@inlined
def extent(view: Pointer, axis: int, registers: Pointer) -> int:
    return max(0, value(view[isa.EXTENTS + axis], registers))


@inlined
def resolve(view: Pointer, registers: Pointer, into: Pointer) -> None:
    """Work out a view's extents, strides and the range of elements that it touches."""
    lowest = highest = into[FIRST] = value(view[isa.OFFSET], registers)
    count = 1
    for axis in range(isa.RANK):
        if view[isa.EXTENTS + axis] == _CONSTANT_ONE:
            into[axis], into[STRIDE + axis] = 1, 0
            continue
        size = into[axis] = extent(view, axis, registers)
        stride = into[STRIDE + axis] = value(view[isa.STRIDES + axis], registers)
        lowest += min(0, (size - 1) * stride)
        highest += max(0, (size - 1) * stride)
        count *= size
    into[LOWEST], into[HIGHEST], into[COUNT] = lowest, highest, count


@inlined
def merge_axes(resolved: np.ndarray, operands: int) -> None:
    """Drop axes of size 1, and join neighbours that every operand walks as one.

    The operands share the first one's extents, which alone are updated.
    """
    extents = row_of(resolved, 0)
    kept = isa.RANK - 1
    for axis in range(isa.RANK - 2, -1, -1):
        size = extents[axis]
        if size == 1:
            continue
        extents[axis] = 1
        joins = extents[kept] > 1
        for operand in range(operands):
            view = row_of(resolved, operand)
            joins &= view[STRIDE + axis] == view[STRIDE + kept] * extents[kept]
        if joins:
            extents[kept] *= size
            continue
        if extents[kept] > 1:
            kept -= 1
        extents[kept] = size
        for operand in range(operands):
            view = row_of(resolved, operand)
            view[STRIDE + kept] = view[STRIDE + axis]
