"""Runs each core's instructions in program order, on real bytes."""

from typing import NamedTuple

import numpy as np

from farm.device_sim import dtypes, isa
from farm.device_sim.compiled import compiled, entry_point, inlined, spliced
from farm.device_sim.stepper import (
    COUNT,
    FIRST,
    HIGHEST,
    LOWEST,
    STRIDE,
    WAITING,
    Pointer,
    advance,
    at,
    barrier_is_open,
    core_number,
    operand_count,
    owner_of,
    resolve,
    row_of,
    value,
)
from farm.device_sim.values.cube import multiply_tiles
from farm.device_sim.values.tiles import (
    DTYPE,
    ELEMENT_BYTES,
    MEMORY,
    OPERAND_WIDTH,
    convert_tile,
    copy_tile,
    map_tile,
    reduce_tile,
)

# NaN as float32, float16 and bfloat16; out of any sum's reach as int32.
POISON = 0x7FFF
_SPARE = 4  # the first of two rows of `operands` that instructions do not fill


class Machine(NamedTuple):
    registers: np.ndarray
    addresses: np.ndarray  # per core: its next instruction, or -1 before it starts
    buffers: np.ndarray  # per core and buffer: host address, bytes
    tensors: np.ndarray  # per tensor: host address, bytes
    signals: np.ndarray  # per core and flag: sets not yet waited for
    barriers: np.ndarray  # per core and scope: away, arrived or released
    operands: np.ndarray
    scratch: int
    cube_cores: int


@entry_point
def poison(address: int, size_bytes: int) -> None:
    _poison(address, size_bytes)


@inlined
def _poison(address: int, size_bytes: int) -> None:
    for i in range(size_bytes // 2):
        at(address, np.uint16)[i] = POISON
    if size_bytes % 2:
        at(address, np.uint8)[size_bytes - 1] = POISON >> 8


@inlined
def _locate(machine: Machine, view: Pointer, core: int, registers: Pointer, into: Pointer) -> bool:
    """Resolve an operand to host addresses. False if it reaches outside its memory."""
    resolve(view, registers, into)
    memory, size = view[isa.MEMORY], view[isa.ELEMENT_BYTES]
    into[MEMORY], into[DTYPE], into[ELEMENT_BYTES] = memory, view[isa.DTYPE], size
    if memory == isa.FLOAT_IMMEDIATE:
        into[FIRST] = view[isa.BASE]
    elif memory == isa.INDEX_IMMEDIATE:
        into[DTYPE] = dtypes.INT64
    else:
        if memory == isa.GM:
            host, room = machine.tensors[view[isa.TENSOR], 0], machine.tensors[view[isa.TENSOR], 1]
        else:
            core = owner_of(view, registers, core, machine.cube_cores, len(machine.addresses))
            if core < 0:
                return False
            host, room = machine.buffers[core, memory, 0], machine.buffers[core, memory, 1]
        base = view[isa.BASE]
        into[FIRST] = host + base + into[FIRST] * size
        for axis in range(isa.RANK):
            into[STRIDE + axis] *= size
        inside = base + into[LOWEST] * size >= 0 and base + (into[HIGHEST] + 1) * size <= room
        return inside or into[COUNT] == 0
    return True


@inlined
def _same_shape(a: Pointer, b: Pointer, but: int) -> bool:
    same = True
    for axis in range(isa.RANK):
        same &= a[axis] == b[axis] or axis == but
    return same


@compiled
def _copy(operands: np.ndarray, adds: bool, scratch: int) -> None:
    if adds:
        for column in range(OPERAND_WIDTH):
            operands[2, column] = operands[0, column]
        map_tile(isa.F_ADD, operands, 3, scratch)
    elif operands[0, DTYPE] != operands[1, DTYPE]:
        map_tile(isa.F_COPY, operands, 2, scratch)
    else:
        copy_tile(operands)


@compiled
def _copy_indexed(operands: np.ndarray, is_store: bool, adds: bool, scratch: int) -> int:
    remote, local = (0, 1) if is_store else (1, 0)
    rows, indices, index_step = operands[local, 2], operands[2, FIRST], operands[2, STRIDE + 3]
    if operands[2, 3] != rows:
        return isa.SHAPE_MISMATCH
    for column in range(OPERAND_WIDTH):
        operands[_SPARE, column], operands[_SPARE + 1, column] = (
            operands[0, column],
            operands[1, column],
        )
    for row in range(rows):
        index = at(indices + row * index_step, np.int32)[0]
        if not 0 <= index < operands[_SPARE + remote, 2]:
            return isa.OUT_OF_BOUNDS
        for side in range(2):
            for column in range(OPERAND_WIDTH):
                operands[side, column] = operands[_SPARE + side, column]
            operands[side, 2] = 1
            operands[side, FIRST] += (index if side == remote else row) * operands[side, STRIDE + 2]
        _copy(operands, adds, scratch)
    return isa.FINISHED


@spliced
def _work(machine: Machine, row: Pointer, views: np.ndarray, core: int, registers: Pointer) -> int:
    opcode, operands = row[0], machine.operands
    count = operand_count(row)
    for number in range(count):
        if not _locate(
            machine, row_of(views, row[2 + number]), core, registers, row_of(operands, number)
        ):
            return isa.OUT_OF_BOUNDS
    to, source = row_of(operands, 0), row_of(operands, 1)
    if to[COUNT] == 0:
        return isa.FINISHED
    if opcode == isa.MMAD:
        right = row_of(operands, 2)
        if to[2] != source[2] or source[3] != right[2] or to[3] != right[3]:
            return isa.SHAPE_MISMATCH
        multiply_tiles(operands, value(row[5], registers) != 0, machine.scratch)
    elif opcode == isa.VECTOR:
        for number in range(1, count):
            other = row_of(operands, number)
            if other[MEMORY] == isa.UB and not _same_shape(to, other, -1):
                return isa.SHAPE_MISMATCH
        map_tile(row[1], operands, count, machine.scratch)
    elif opcode == isa.REDUCE:
        if source[COUNT] == 0 or not _same_shape(to, source, row[4]):
            return isa.SHAPE_MISMATCH
        reduce_tile(row[1], operands, row[4], machine.scratch)
    elif not _same_shape(to, source, 2 if count == 3 else -1):
        return isa.SHAPE_MISMATCH
    elif count == 3:
        return _copy_indexed(operands, opcode == isa.STORE, row[5] != 0, machine.scratch)
    elif row[5] > isa.ATOMIC:
        convert_tile(operands, row[5], machine.scratch)
    else:
        _copy(operands, row[5] != 0, machine.scratch)
    return isa.FINISHED


@spliced
def _run_core(machine: Machine, code: np.ndarray, views: np.ndarray, core: int) -> tuple[int, bool]:
    """Run until the core ends, faults or must wait. Also says whether it got anywhere."""
    registers, moved = row_of(machine.registers, core), False
    if machine.addresses[core] < 0:  # it has the host's memory from here to its end
        machine.addresses[core] = 0
        for memory in range(isa.BUFFER_COUNT):
            _poison(machine.buffers[core, memory, 0], machine.buffers[core, memory, 1])
    while True:
        address = advance(code, registers, machine.addresses[core])
        machine.addresses[core] = address
        row = row_of(code, address)
        opcode = row[0]
        if opcode <= isa.REDUCE:
            fault = _work(machine, row, views, core, registers)
            if fault != isa.FINISHED:
                return fault, moved
        elif opcode == isa.END:
            return isa.FINISHED, moved
        elif opcode == isa.SIGNAL:
            index, cores = value(row[4], registers), len(machine.addresses)
            target = core_number(row[3], index, machine.cube_cores, cores)
            if target < 0:
                return isa.OUT_OF_BOUNDS, moved
            machine.signals[target, row[2]] += 1
        elif opcode == isa.WAIT_SIGNAL:
            if machine.signals[core, row[2]] == 0:
                return WAITING, moved
            machine.signals[core, row[2]] -= 1
        elif opcode == isa.BARRIER and not barrier_is_open(machine.barriers, core, row[1], row[2]):
            return WAITING, moved
        machine.addresses[core], moved = address + 1, True


@entry_point
def execute(machine: Machine, code: np.ndarray, views: np.ndarray) -> tuple[int, int]:
    """Returns a fault, and the core that met it."""
    while True:
        waiting, any_moved = -1, False
        for core in range(len(machine.addresses)):
            fault, moved = _run_core(machine, code, views, core)
            any_moved |= moved
            if fault == WAITING:
                waiting = core
            elif fault != isa.FINISHED:
                return fault, core
        if waiting < 0:
            return isa.FINISHED, 0
        if not any_moved:
            return isa.DEADLOCK, waiting
