"""Runs each core's instructions in program order, on real bytes."""

from typing import NamedTuple

import numpy as np

from farm.device_sim import dtypes, isa, stepper
from farm.device_sim.compiled import Record, compiled, entry_point, inlined, record
from farm.device_sim.regions import COLUMNS, ROWS, merge_axes, resolve
from farm.device_sim.stepper import WAITING, Pointer, at, owner_of, row_of, value
from farm.device_sim.values.cube import multiply_tiles
from farm.device_sim.values.elements import is_float, read_integer
from farm.device_sim.values.folds import fold_tile
from farm.device_sim.values.pointers import access_tile
from farm.device_sim.values.poison import poison, poison_pages
from farm.device_sim.values.sorting import pick_tile, rank_tile
from farm.device_sim.values.tiles import convert_tile, copy_tile, map_tile, reduce_tile, unpack_tile

_SPARE = isa.MOST_OPERANDS  # the first of two further `operands`, which instructions do not fill
_NO_AXIS = -1
_HOST, _SIZE = range(2)  # the columns of `buffers`: a host address, and bytes


_STEPS_IN_A_TURN = 1 << 12  # a power of two
REMEMBERED_SHAPES = 128  # a power of two
_MOST_WATCHED = 8
# Which instruction's shapes a row of `operands` holds, and the registers that they depend on.
SHAPES = record(
    instruction="i8",  # its address plus one, or 0 if they cannot be used again
    operand_count="i8",
    watched_count="i8",
    watched=("i8", _MOST_WATCHED),
    values=("i8", _MOST_WATCHED),
)
OPERANDS_PER_ROW = _SPARE + 2


class Machine(NamedTuple):
    registers: np.ndarray
    addresses: np.ndarray  # per core: its next instruction
    poisoned: np.ndarray  # per core: whether its buffers have been poisoned
    buffers: np.ndarray  # per core and buffer
    tensors: np.ndarray
    waiting_pages: np.ndarray  # per page of an output or a workspace: it is not poisoned yet
    signals: np.ndarray  # per core and flag: sets not yet waited for
    latches: np.ndarray  # the arrivals at each
    barriers: np.ndarray  # per core and scope: away, arrived or released
    operands: np.ndarray  # a row for each of some recent instructions
    shapes: np.ndarray
    routines: np.ndarray
    watch: np.ndarray  # this and the next two serve accesses through pointers
    findings: np.ndarray
    scalar_caches: np.ndarray
    steering_register: int  # the first of a Program that values steer, or 0
    scratch: int
    cube_cores: int
    buffers_are_private: bool  # otherwise, the cores take the same host memory in turn


@inlined
def _describe(view: Pointer, registers: Pointer, into: Record) -> None:
    """Work out an operand's shape. Its strides, and its reach from its first element, are bytes."""
    resolve(view, registers, into)
    memory, size = view[isa.MEMORY], view[isa.ELEMENT_BYTES]
    into.memory, into.element_bytes = memory, size
    into.element_type = dtypes.INT64 if memory == isa.INDEX_IMMEDIATE else view[isa.DTYPE]
    into.lowest = (into.lowest - into.first) * size
    into.highest = (into.highest - into.first + 1) * size
    for axis in range(isa.RANK):
        into.stride[axis] *= size


@inlined
def _locate(machine: Machine, view: Pointer, core: int, registers: Pointer, into: Record) -> bool:
    """Find an operand's host address. False if it reaches outside its memory."""
    memory, offset = view[isa.MEMORY], value(view[isa.OFFSET], registers)
    if memory >= isa.FLOAT_IMMEDIATE:
        into.first = view[isa.BASE] if memory == isa.FLOAT_IMMEDIATE else offset
        return True
    start = view[isa.BASE] + offset * view[isa.ELEMENT_BYTES]
    lowest, highest = start + into.lowest, start + into.highest
    if memory == isa.GM:
        tensor = machine.tensors[view[isa.TENSOR]]
        host, room = tensor.host, tensor.size_bytes
        if tensor.is_pointed_to:  # the access checks each lane
            into.first = host + start
            return True
        if tensor.waiting_pages:
            poison_pages(tensor, machine.waiting_pages, max(0, lowest), min(highest, room))
    else:
        core = owner_of(view, registers, core, machine.cube_cores, len(machine.addresses))
        if core < 0:
            return False
        host, room = machine.buffers[core, memory, _HOST], machine.buffers[core, memory, _SIZE]
    into.first = host + start
    return (lowest >= 0 and highest <= room) or into.count == 0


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
def _copy_indexed(
    operands: np.ndarray, is_store: bool, adds: bool, scratch: int, registers: Pointer, first: int
) -> int:
    """If the run keeps a record, that gets each row's distance in bytes from the table's start."""
    remote, local = (0, 1) if is_store else (1, 0)
    indices = operands[2]  # `_copy` overwrites this, so its fields are read first
    rows, first_index, index_step = operands[local].rows, indices.first, indices.column_stride
    if indices.columns != rows:
        return isa.SHAPE_MISMATCH
    noted, cursor = registers[first + isa.RECORD_ADDRESS], registers[first + isa.RECORD_CURSOR]
    if noted and cursor + rows > registers[first + isa.RECORD_LENGTH]:
        return isa.RECORD_FULL
    registers[first + isa.RECORD_CURSOR] += rows
    operands[_SPARE], operands[_SPARE + 1] = operands[0], operands[1]
    for row in range(rows):
        index = at(first_index + row * index_step, np.int32)[0]
        if not 0 <= index < operands[_SPARE + remote].rows:
            return isa.OUT_OF_BOUNDS
        if noted:
            at(noted, np.int64)[cursor + row] = index * operands[_SPARE + remote].row_stride
        for side in range(2):
            operands[side] = operands[_SPARE + side]
            operands[side].rows = 1
            operands[side].first += (index if side == remote else row) * operands[side].row_stride
        _copy(operands, adds, scratch)
    return isa.FINISHED


@inlined
def _shapes_agree(row: Pointer, operands: np.ndarray, count: int) -> bool:
    opcode, to, source = row[isa.OPCODE], operands[0], operands[1]
    if opcode == isa.MMAD:
        right = operands[2]
        return (
            to.rows == source.rows and source.columns == right.rows and to.columns == right.columns
        )
    if opcode == isa.REDUCE:
        return source.count > 0 and _same_shape(to, source, row[isa.AXIS])
    if opcode != isa.VECTOR:
        return _same_shape(to, source, ROWS if _is_indexed(row) else _NO_AXIS)
    if row[isa.FUNCTION] >= isa.F_RECORD:
        return True
    if row[isa.FUNCTION] == isa.F_UNPACK:
        return _same_shape(to, source, COLUMNS) and source.columns == (to.columns + 1) // 2
    if row[isa.FUNCTION] == isa.F_PICK:
        return _same_shape(to, source, COLUMNS) and _same_shape(to, operands[2], _NO_AXIS)
    if row[isa.FUNCTION] >= isa.F_LARGEST:
        has_enough = _same_shape(to, source, COLUMNS) and to.columns <= source.columns
        return has_enough and _same_shape(source, operands[2], _NO_AXIS)
    agree = True
    for number in range(1, count):
        agree &= operands[number].memory != isa.UB or _same_shape(to, operands[number], _NO_AXIS)
    return agree


@inlined
def _is_indexed(row: Pointer) -> bool:
    return row[isa.OPCODE] <= isa.TRANSFER and row[isa.ROW_INDICES] != isa.NO_VIEW


@inlined
def _ignores_axes(row: Pointer) -> bool:
    """Whether it treats all elements alike, so that short rows can be joined into long ones."""
    if row[isa.OPCODE] <= isa.TRANSFER:
        return row[isa.MODE] <= isa.ATOMIC and not _is_indexed(row)
    function = row[isa.FUNCTION]
    is_by_lane = function != isa.F_IOTA and not isa.F_UNPACK <= function <= isa.F_SMALLEST
    return row[isa.OPCODE] == isa.VECTOR and is_by_lane


@inlined
def _has_wide_form(row: Pointer, operands: np.ndarray) -> bool:
    """Whether a REDUCE is a plain sum, maximum or minimum, and no scan."""
    function, to = row[isa.FUNCTION], operands[0]
    is_plain = function == isa.F_ADD or isa.F_MAX <= function <= isa.F_MIN
    return is_plain and to.extent[row[isa.AXIS]] == 1 and to.element_type != dtypes.UINT64


@inlined
def _watch(shapes: Record, view: Pointer, registers: Pointer) -> bool:
    """Note the registers that a view's shape rests on. False if there are too many."""
    for column in range(isa.EXTENTS, isa.VIEW_WIDTH):
        if view[column] & 1:
            if shapes.watched_count == _MOST_WATCHED:
                return False
            shapes.watched[shapes.watched_count] = view[column] >> 1
            shapes.values[shapes.watched_count] = registers[view[column] >> 1]
            shapes.watched_count += 1
    return True


@compiled
def _find_shapes(
    shapes: Record, operands: np.ndarray, row: Pointer, views: np.ndarray, registers: Pointer,
    address: int,
) -> bool:  # fmt: skip
    """Describe an instruction's operands, and say whether their shapes suit each other."""
    shapes.operand_count, shapes.watched_count = stepper.operand_count(row), 0
    lasts = not _is_indexed(row)  # such a copy changes its operands as it goes
    for number in range(shapes.operand_count):
        view = row_of(views, row[isa.DESTINATION + number])
        _describe(view, registers, operands[number])
        lasts &= _watch(shapes, view, registers)
    shapes.instruction = address + 1 if lasts else 0
    if operands[0].count == 0:
        return True
    agree = _shapes_agree(row, operands, shapes.operand_count)
    if _ignores_axes(row):
        merge_axes(operands, shapes.operand_count)
    return agree


@inlined
def _flops(row: Pointer, operands: np.ndarray) -> int:
    """Where values steer a Program, only running it tells how much it computes."""
    opcode, function, to, source = row[isa.OPCODE], row[isa.FUNCTION], operands[0], operands[1]
    if opcode == isa.MMAD:
        return 2 * to.count * source.columns
    if opcode == isa.REDUCE:
        return source.count * is_float(source.element_type)
    computes = opcode == isa.VECTOR and isa.F_COPY < function < isa.F_NARROW
    return to.count * (computes and is_float(to.element_type))


@inlined
def _record(machine: Machine, registers: Pointer, number: int) -> None:
    first = machine.steering_register
    at(registers[first + isa.RECORD_ADDRESS], np.int64)[registers[first + isa.RECORD_CURSOR]] = (
        number
    )


@inlined
def _steered_step(
    machine: Machine, row: Pointer, views: np.ndarray, core: int, registers: Pointer,
    operands: np.ndarray,
) -> int:  # fmt: skip
    function, watch = row[isa.FUNCTION], machine.watch[0]
    if function == isa.F_PAUSE:
        return isa.PAUSED
    if function == isa.F_ALIGN:
        other = machine.cube_cores + ((core - machine.cube_cores) ^ 1)
        count = machine.steering_register + isa.ALIGNMENTS
        return WAITING if machine.registers[other, count] < registers[count] else isa.FINISHED
    if function == isa.F_RECORD:
        _record(machine, registers, read_integer(operands[0].first, operands[0].element_type))
        return isa.FINISHED
    watch.instruction, watch.tensor = machine.addresses[core], views[row[isa.SOURCE], isa.TENSOR]
    watch.block, watch.misses = registers[machine.steering_register + isa.CURRENT_BLOCK], 0
    caches = machine.scalar_caches
    watch.cache = np.int64(caches.ctypes.data) + core * caches.strides[0]
    fault = access_tile(
        function, operands, machine.tensors, watch, machine.findings, machine.scratch
    )
    if function == isa.F_GATHER:
        _record(machine, registers, watch.misses)
    return fault


@inlined
def _work(
    machine: Machine, row: Pointer, views: np.ndarray, core: int, registers: Pointer, address: int
) -> int:
    """An instruction keeps the shapes of its last run, unless their registers have changed."""
    place = address & (REMEMBERED_SHAPES - 1)
    shapes, operands = machine.shapes[place], machine.operands[place]
    is_known = shapes.instruction == address + 1
    for number in range(shapes.watched_count):
        is_known &= registers[shapes.watched[number]] == shapes.values[number]
    is_sound = is_known or _find_shapes(shapes, operands, row, views, registers, address)
    for number in range(shapes.operand_count):
        view = row_of(views, row[isa.DESTINATION + number])
        if not _locate(machine, view, core, registers, operands[number]):
            return isa.OUT_OF_BOUNDS
    if not is_sound:
        return isa.SHAPE_MISMATCH
    opcode, mode = row[isa.OPCODE], row[isa.MODE]
    if operands[0].count == 0:
        return isa.FINISHED
    if machine.steering_register:
        machine.watch[0].flops += _flops(row, operands)
    if opcode == isa.VECTOR and row[isa.FUNCTION] >= isa.F_RECORD:
        return _steered_step(machine, row, views, core, registers, operands)
    if opcode == isa.MMAD:
        multiply_tiles(operands, value(row[isa.ACCUMULATE], registers) != 0, machine.scratch)
    elif opcode == isa.VECTOR and row[isa.FUNCTION] == isa.F_UNPACK:
        unpack_tile(operands)
    elif opcode == isa.VECTOR and row[isa.FUNCTION] == isa.F_PICK:
        return pick_tile(operands, machine.watch[0].steps_left > 0)
    elif opcode == isa.VECTOR and row[isa.FUNCTION] >= isa.F_LARGEST:
        rank_tile(operands, row[isa.FUNCTION] == isa.F_LARGEST, machine.scratch)
    elif opcode == isa.VECTOR:
        map_tile(row[isa.FUNCTION], operands, shapes.operand_count, machine.scratch)
    elif opcode == isa.REDUCE and not _has_wide_form(row, operands):
        fold_tile(row[isa.FUNCTION], operands, row[isa.AXIS], machine.scratch)
    elif opcode == isa.REDUCE:
        reduce_tile(row[isa.FUNCTION], operands, row[isa.AXIS], machine.scratch)
    elif _is_indexed(row):
        is_store, first = opcode == isa.STORE, machine.steering_register
        return _copy_indexed(operands, is_store, mode != 0, machine.scratch, registers, first)
    elif mode > isa.ATOMIC:
        convert_tile(operands, mode, machine.scratch)
    else:
        _copy(operands, mode != 0, machine.scratch)
    return isa.FINISHED


@inlined
def _work_or_routine(
    machine: Machine, row: Pointer, views: np.ndarray, core: int, registers: Pointer
) -> int:
    """Run an instruction or a routine. One loop does both, so that `_work` is inlined once."""
    stands_in, step = stepper.stands_in(row), row[isa.MODE] >> isa.ROUTINE_SHIFT
    while True:
        address = -2 - step if stands_in else machine.addresses[core]  # routines count below zero
        row = row_of(machine.routines, step) if stands_in else row
        if row[isa.OPCODE] == isa.END:
            return isa.FINISHED
        fault = _work(machine, row, views, core, registers, address)
        if fault != isa.FINISHED or not stands_in:
            return fault
        step += 1


@inlined
def _poison_buffers(machine: Machine, core: int) -> None:
    machine.poisoned[core] = True
    for memory in range(isa.BUFFER_COUNT):
        poison(machine.buffers[core, memory, _HOST], machine.buffers[core, memory, _SIZE])


@inlined
def _hold_up(machine: Machine, row: Pointer, registers: Pointer) -> int:
    """Why a core of a Program that values steer cannot run its next instruction yet, if it cannot.

    Blocks start in order, as one may wait for what an earlier one writes. A core that spins on a
    lock gives up its turn now and then, so that the lock's holder can go on.
    """
    watch, first = machine.watch[0], machine.steering_register
    if row[isa.OPCODE] == isa.BLOCK:
        block = value(row[isa.BLOCK_NUMBER], registers)
        if block > watch.next_block:
            return WAITING
        watch.next_block = max(watch.next_block, block + 1)
    elif registers[first + isa.RECORD_CURSOR] == registers[first + isa.RECORD_LENGTH]:
        return isa.RECORD_FULL
    watch.steps_left -= 1
    if watch.steps_left <= 0:
        return isa.OUT_OF_STEPS
    if machine.buffers_are_private and watch.steps_left & (_STEPS_IN_A_TURN - 1) == 0:
        return stepper.YIELDING
    return isa.FINISHED


@inlined
def _step(machine: Machine, row: Pointer, views: np.ndarray, core: int, registers: Pointer) -> int:
    if not machine.poisoned[core]:  # the core before it may have used the same host memory
        _poison_buffers(machine, core)
    opcode = row[isa.OPCODE]
    if machine.steering_register and machine.watch[0].steps_left:  # it runs in place
        stop = _hold_up(machine, row, registers)
        if stop != isa.FINISHED:
            return stop
    if opcode <= isa.LAST_WORK_OPCODE:
        return _work_or_routine(machine, row, views, core, registers)
    if opcode == isa.SIGNAL:
        target = stepper.signal_target(row, registers, machine.cube_cores, len(machine.addresses))
        if target < 0:
            return isa.OUT_OF_BOUNDS
        machine.signals[target, row[isa.FLAG]] += 1
    elif opcode == isa.WAIT_SIGNAL:
        if machine.signals[core, row[isa.FLAG]] == 0:
            return WAITING
        machine.signals[core, row[isa.FLAG]] -= 1
    elif opcode >= isa.ARRIVE:
        return stepper.pass_latch(machine.latches, row, registers)
    elif opcode == isa.BARRIER and not stepper.barrier_is_open(machine.barriers, core, row):
        return WAITING
    return isa.FINISHED


@entry_point
def execute(machine: Machine, code: np.ndarray, views: np.ndarray) -> tuple[int, int]:
    if machine.buffers_are_private:  # a core may write to the buffer of one that has not started
        for core in range(len(machine.addresses)):
            if not machine.poisoned[core]:
                _poison_buffers(machine, core)
    fault = stepper.take_turns(_step, machine, code, views, machine.watch[0].core)
    for number in range(len(machine.tensors) if fault[0] == isa.FINISHED else 0):
        tensor = machine.tensors[number]
        if tensor.waiting_pages:
            poison_pages(tensor, machine.waiting_pages, 0, tensor.size_bytes)
    return fault
