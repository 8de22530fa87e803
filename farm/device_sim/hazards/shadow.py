"""Checks each access against the last write and reads of the elements that it touches."""

import numpy as np

from farm.device_sim import isa
from farm.device_sim.compiled import compiled, inlined
from farm.device_sim.hazards import state as s
from farm.device_sim.regions import merge_axes, resolve, row_start
from farm.device_sim.stepper import Pointer, at, owner_of, row_of


@inlined
def _judge(
    state: s.State, event: int, other: int, of_writer: bool, is_write: bool, tile: int, given: bool
) -> int:
    """The hazard between an access and an earlier one, if any. `tile` is -1 in global memory."""
    events, agent = state.events, state.events[event, s.AGENT]
    core, other_core = agent // isa.PIPE_COUNT, events[other, s.AGENT] // isa.PIPE_COUNT
    needs_data = of_writer and (not is_write or events[event, s.IS_ATOMIC] != 0)
    needs_data &= events[event, s.MAY_BE_UNWRITTEN] == 0
    if other == 0:
        return s.UNWRITTEN if needs_data and not given else isa.FINISHED
    if needs_data and tile >= 0 and other_core == core and other < state.block_starts[core]:
        return s.UNWRITTEN  # the data is left over from an earlier block
    if state.clocks[agent, events[other, s.AGENT]] < events[other, s.EPOCH]:
        # A write that only repeats what is there cannot change what anyone reads.
        if not of_writer:
            return isa.FINISHED if events[event, s.REPEATS] else s.WRITE_RACE
        if not is_write:
            return isa.FINISHED if events[other, s.REPEATS] else s.READ_RACE
        if not (events[event, s.IS_ATOMIC] and events[other, s.IS_ATOMIC]):
            return s.DOUBLE_WRITE
    # Reading through a tile that was never written itself is a deliberate alias, not a hazard.
    foreign = needs_data and tile >= 0 and other_core == core and events[other, s.TILE] != tile
    return s.OVERWRITTEN if foreign and state.tiles_written[core, tile] else isa.FINISHED


@inlined
def _noted_as_repeat(state: s.State, event: int, other: int) -> bool:
    """Two cores' plain writes to one place are listed, if there is room, for comparing."""
    ours, theirs, count = state.events[event], state.events[other], state.repeat_count[0]
    same_core = ours[s.AGENT] // isa.PIPE_COUNT == theirs[s.AGENT] // isa.PIPE_COUNT
    if same_core or ours[s.IS_ATOMIC] or theirs[s.IS_ATOMIC] or count == len(state.repeats):
        return False
    if count == 0 or state.repeats[count - 1, 0] != event or state.repeats[count - 1, 1] != other:
        state.repeats[count, 0] = event
        for column in range(len(state.verdict)):
            state.repeats[count, 1 + column] = state.verdict[column]
        state.repeat_count[0] += 1
    ours[s.REPEATS] = True
    return True


@inlined
def _cells(cells: np.ndarray, shadow: Pointer, row: int, first: int) -> Pointer:
    number = shadow[s.START] + row * shadow[s.CELLS] + first
    return at(np.int64(cells.ctypes.data) + number * cells.itemsize, np.int32)


@inlined
def _check_run(
    state: s.State, shadow: Pointer, first: int, count: int, event: int, is_write: bool, tile: int
) -> int:
    """Check, and then mark, `count` neighbouring cells."""
    for row in range(s.SHADOW_ROWS if is_write else 1):  # a read cannot race with another read
        cells, mixed = _cells(state.cells, shadow, row, first), np.int32(0)
        for i in range(count):
            mixed = np.int32(mixed | (cells[i] ^ cells[0]))
        for i in range(count if mixed else 1):
            if i == 0 or cells[i] != cells[i - 1]:
                given = shadow[s.IS_GIVEN] != 0
                fault = _judge(state, event, cells[i], row == s.WRITER, is_write, tile, given)
                if fault != isa.FINISHED:
                    state.verdict[s.OTHER_EVENT] = cells[i]
                    state.verdict[s.BYTE] = (first + i) * shadow[s.CELL_BYTES]
                    if fault != s.DOUBLE_WRITE or not _noted_as_repeat(state, event, cells[i]):
                        return fault
    stores = state.events[event, s.AGENT] % isa.PIPE_COUNT in (isa.MTE3, isa.FIXPIPE)
    row = s.WRITER if is_write else s.STORING_READER if stores else s.OTHER_READER
    cells = _cells(state.cells, shadow, row, first)
    for i in range(count):
        cells[i] = event
    return isa.FINISHED


@compiled
def access(state: s.State, view: Pointer, core: int, event: int, is_write: bool) -> int:
    memory, size = view[isa.MEMORY], view[isa.ELEMENT_BYTES]
    registers = row_of(state.registers, core)
    if memory > isa.GM:  # an immediate
        return isa.FINISHED
    if memory == isa.GM:
        tile, shadow = -1, row_of(state.tensors, view[isa.TENSOR])
    else:
        owner = owner_of(view, registers, core, state.cube_cores, len(state.addresses))
        if owner < 0:
            return isa.OUT_OF_BOUNDS
        tile, shadow = view[isa.TENSOR], row_of(state.buffers[owner], memory)
    place, cell_bytes = state.regions[0], shadow[s.CELL_BYTES]
    resolve(view, registers, place)
    if place.count == 0 or (memory == isa.GM and shadow[s.CELLS] == 0):
        return isa.FINISHED
    base, width = view[isa.BASE] // cell_bytes, size // cell_bytes
    if base + place.lowest * width < 0 or base + (place.highest + 1) * width > shadow[s.CELLS]:
        return isa.OUT_OF_BOUNDS
    state.verdict[s.MEMORY], state.verdict[s.NUMBER] = memory, view[isa.TENSOR]
    # The order of the elements does not matter, so each is visited once, in the longest runs.
    for axis in range(isa.RANK):
        if place.stride[axis] == 0:
            place.extent[axis] = 1
    if place.row_stride == 1:
        place.rows, place.columns = place.columns, place.rows
        place.row_stride, place.column_stride = place.column_stride, 1
    merge_axes(state.regions, 1)
    run = place.columns if place.column_stride == 1 else 1
    for i in range(place.outer):
        for j in range(place.middle):
            for k in range(place.rows):
                row = row_start(place, i, j, k)
                for column in range(0, place.columns, run):
                    first = base + (row + column * place.column_stride) * width
                    fault = _check_run(state, shadow, first, run * width, event, is_write, tile)
                    if fault != isa.FINISHED:
                        return fault
    if is_write and tile >= 0:
        state.tiles_written[core, tile] = True
    return isa.FINISHED
