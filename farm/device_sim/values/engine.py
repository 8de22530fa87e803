"""Runs each core's instructions in program order, on real bytes."""

from typing import NamedTuple

import numpy as np

from farm.device_sim import dtypes, isa, stepper
from farm.device_sim.compiled import Record, compiled, entry_point, inlined, spliced
from farm.device_sim.regions import ROWS, resolve
from farm.device_sim.stepper import WAITING, Pointer, at, owner_of, row_of, value
from farm.device_sim.values.cube import multiply_tiles
from farm.device_sim.values.tiles import convert_tile, copy_tile, map_tile, reduce_tile

# Memory filled with this reads as NaN in every floating dtype, and as a huge number in int32.
POISON = 0x7FFF
_SPARE = isa.MOST_OPERANDS  # the first of two further `operands`, which instructions do not fill
_NO_AXIS = -1
_HOST, _SIZE = range(2)  # the columns of `buffers` and `tensors`: a host address, and bytes


class Machine(NamedTuple):
    registers: np.ndarray
    addresses: np.ndarray  # per core: its next instruction
    poisoned: np.ndarray  # per core: whether its buffers have been filled with POISON
    buffers: np.ndarray  # per core and buffer
    tensors: np.ndarray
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
def _locate(machine: Machine, view: Pointer, core: int, registers: Pointer, into: Record) -> bool:
    """Resolve an operand to host addresses. False if it reaches outside its memory."""
    resolve(view, registers, into)
    memory, size = view[isa.MEMORY], view[isa.ELEMENT_BYTES]
    into.memory, into.element_type, into.element_bytes = memory, view[isa.DTYPE], size
    if memory == isa.FLOAT_IMMEDIATE:
        into.first = view[isa.BASE]
        return True
    if memory == isa.INDEX_IMMEDIATE:
        into.element_type = dtypes.INT64
        return True
    if memory == isa.GM:
        home = row_of(machine.tensors, view[isa.TENSOR])
    else:
        core = owner_of(view, registers, core, machine.cube_cores, len(machine.addresses))
        if core < 0:
            return False
        home = row_of(machine.buffers[core], memory)
    base, host, room = view[isa.BASE], home[_HOST], home[_SIZE]
    into.first = host + base + into.first * size
    for axis in range(isa.RANK):
        into.stride[axis] *= size
    inside = base + into.lowest * size >= 0 and base + (into.highest + 1) * size <= room
    return inside or into.count == 0


@inlined
def _same_shape(a: Record, b: Record, but: int) -> bool:
    same = True
    for axis in range(isa.RANK):
        same &= a.extent[axis] == b.extent[axis] or axis == but
    return same


@compiled
def _copy(operands: np.ndarray, adds: bool, scratch: int) -> None:
    if adds:
        operands[2] = operands[0]
        map_tile(isa.F_ADD, operands, 3, scratch)
    elif operands[0].element_type != operands[1].element_type:
        map_tile(isa.F_COPY, operands, 2, scratch)
    else:
        copy_tile(operands)


@compiled
def _copy_indexed(operands: np.ndarray, is_store: bool, adds: bool, scratch: int) -> int:
    remote, local = (0, 1) if is_store else (1, 0)
    indices = operands[2]  # `_copy` overwrites this, so its fields are read first
    rows, first_index, index_step = operands[local].rows, indices.first, indices.column_stride
    if indices.columns != rows:
        return isa.SHAPE_MISMATCH
    operands[_SPARE], operands[_SPARE + 1] = operands[0], operands[1]
    for row in range(rows):
        index = at(first_index + row * index_step, np.int32)[0]
        if not 0 <= index < operands[_SPARE + remote].rows:
            return isa.OUT_OF_BOUNDS
        for side in range(2):
            operands[side] = operands[_SPARE + side]
            operands[side].rows = 1
            operands[side].first += (index if side == remote else row) * operands[side].row_stride
        _copy(operands, adds, scratch)
    return isa.FINISHED


@spliced
def _work(machine: Machine, row: Pointer, views: np.ndarray, core: int, registers: Pointer) -> int:
    opcode, operands, count = row[isa.OPCODE], machine.operands, stepper.operand_count(row)
    for number in range(count):
        view = row_of(views, row[isa.DESTINATION + number])
        if not _locate(machine, view, core, registers, operands[number]):
            return isa.OUT_OF_BOUNDS
    to, source = operands[0], operands[1]
    if to.count == 0:
        return isa.FINISHED
    if opcode == isa.MMAD:
        left, right = source, operands[2]
        if to.rows != left.rows or left.columns != right.rows or to.columns != right.columns:
            return isa.SHAPE_MISMATCH
        multiply_tiles(operands, value(row[isa.ACCUMULATE], registers) != 0, machine.scratch)
    elif opcode == isa.VECTOR:
        for number in range(1, count):
            other = operands[number]
            if other.memory == isa.UB and not _same_shape(to, other, _NO_AXIS):
                return isa.SHAPE_MISMATCH
        map_tile(row[isa.FUNCTION], operands, count, machine.scratch)
    elif opcode == isa.REDUCE:
        if source.count == 0 or not _same_shape(to, source, row[isa.AXIS]):
            return isa.SHAPE_MISMATCH
        reduce_tile(row[isa.FUNCTION], operands, row[isa.AXIS], machine.scratch)
    else:
        indexed, mode = row[isa.ROW_INDICES] != isa.NO_VIEW, row[isa.MODE]
        if not _same_shape(to, source, ROWS if indexed else _NO_AXIS):
            return isa.SHAPE_MISMATCH
        if indexed:
            return _copy_indexed(operands, opcode == isa.STORE, mode != 0, machine.scratch)
        if mode > isa.ATOMIC:
            convert_tile(operands, mode, machine.scratch)
        else:
            _copy(operands, mode != 0, machine.scratch)
    return isa.FINISHED


@spliced
def _step(machine: Machine, row: Pointer, views: np.ndarray, core: int, registers: Pointer) -> int:
    if not machine.poisoned[core]:  # the core before it may have used the same host memory
        machine.poisoned[core] = True
        for memory in range(isa.BUFFER_COUNT):
            _poison(machine.buffers[core, memory, _HOST], machine.buffers[core, memory, _SIZE])
    opcode = row[isa.OPCODE]
    if opcode <= isa.LAST_WORK_OPCODE:
        return _work(machine, row, views, core, registers)
    if opcode == isa.SIGNAL:
        target = stepper.signal_target(row, registers, machine.cube_cores, len(machine.addresses))
        if target < 0:
            return isa.OUT_OF_BOUNDS
        machine.signals[target, row[isa.FLAG]] += 1
    elif opcode == isa.WAIT_SIGNAL:
        if machine.signals[core, row[isa.FLAG]] == 0:
            return WAITING
        machine.signals[core, row[isa.FLAG]] -= 1
    elif opcode == isa.BARRIER and not stepper.barrier_is_open(machine.barriers, core, row):
        return WAITING
    return isa.FINISHED


@entry_point
def execute(machine: Machine, code: np.ndarray, views: np.ndarray) -> tuple[int, int]:
    return stepper.take_turns(_step, machine, code, views)
