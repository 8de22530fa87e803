"""Holds each access against the last write and reads of the elements that it touches."""

import numpy as np

from farm.device_sim import isa
from farm.device_sim.compiled import compiled, inlined
from farm.device_sim.hazards import state as s
from farm.device_sim.stepper import (
    COUNT,
    FIRST,
    HIGHEST,
    LOWEST,
    STRIDE,
    Pointer,
    at,
    merge_axes,
    owner_of,
    resolve,
    row_of,
)


@inlined
def _judge(
    state: s.State, event: int, other: int, of_writer: bool, is_write: bool, tile: int, given: bool
) -> int:
    """One access against an earlier one. `tile` is -1 in global memory."""
    events, agent = state.events, state.events[event, s.AGENT]
    core, other_core = agent // isa.PIPE_COUNT, events[other, s.AGENT] // isa.PIPE_COUNT
    needs_data = of_writer and (not is_write or events[event, s.IS_ATOMIC] != 0)
    if other == 0:
        return s.UNWRITTEN if needs_data and not given else isa.FINISHED
    if needs_data and tile >= 0 and other_core == core and other < state.block_starts[core]:
        return s.UNWRITTEN  # left over from an earlier block
    if state.clocks[agent, events[other, s.AGENT]] < events[other, s.EPOCH]:
        if not of_writer:
            return s.WRITE_RACE
        if not is_write:
            return s.READ_RACE
        if not (events[event, s.IS_ATOMIC] and events[other, s.IS_ATOMIC]):
            return s.DOUBLE_WRITE
    # A tile that was never written by its own name is only another name for the data.
    foreign = needs_data and tile >= 0 and other_core == core and events[other, s.TILE] != tile
    return s.OVERWRITTEN if foreign and state.tiles_written[core, tile] else isa.FINISHED


@inlined
def _check_run(
    state: s.State, shadow: Pointer, first: int, count: int, event: int, is_write: bool, tile: int
) -> int:
    """Check, and then mark, `count` neighbouring cells."""
    start = np.int64(state.cells.ctypes.data) + 4 * (shadow[s.START] + first)
    for row in range(3 if is_write else 1):
        cells, mixed = at(start + 4 * row * shadow[s.CELLS], np.int32), np.int32(0)
        for i in range(count):
            mixed = np.int32(mixed | (cells[i] ^ cells[0]))
        for i in range(count if mixed else 1):
            if i == 0 or cells[i] != cells[i - 1]:
                given = shadow[s.IS_GIVEN] != 0
                fault = _judge(state, event, cells[i], row == s.WRITER, is_write, tile, given)
                if fault != isa.FINISHED:
                    state.verdict[s.OTHER_EVENT] = cells[i]
                    state.verdict[s.BYTE] = (first + i) * shadow[s.CELL_BYTES]
                    return fault
    stores = state.events[event, s.AGENT] % isa.PIPE_COUNT in (isa.MTE3, isa.FIXPIPE)
    row = s.WRITER if is_write else s.READERS[1] if stores else s.READERS[0]
    cells = at(start + 4 * row * shadow[s.CELLS], np.int32)
    for i in range(count):
        cells[i] = event
    return isa.FINISHED


@compiled
def access(state: s.State, view: Pointer, core: int, event: int, is_write: bool) -> int:
    memory, size, registers = (
        view[isa.MEMORY],
        view[isa.ELEMENT_BYTES],
        row_of(state.registers, core),
    )
    if memory > isa.GM:
        return isa.FINISHED
    tile = -1 if memory == isa.GM else view[isa.TENSOR]
    shadow = row_of(state.tensors, view[isa.TENSOR])
    if memory != isa.GM:
        owner = owner_of(view, registers, core, state.cube_cores, len(state.addresses))
        if owner < 0:
            return isa.OUT_OF_BOUNDS
        shadow = row_of(state.buffers[owner], memory)
    place, cell_bytes = row_of(state.resolved, 0), shadow[s.CELL_BYTES]
    resolve(view, registers, place)
    if place[COUNT] == 0 or (memory == isa.GM and shadow[s.CELLS] == 0):
        return isa.FINISHED
    base, width = view[isa.BASE] // cell_bytes, size // cell_bytes
    if base + place[LOWEST] * width < 0 or base + (place[HIGHEST] + 1) * width > shadow[s.CELLS]:
        return isa.OUT_OF_BOUNDS
    state.verdict[s.MEMORY], state.verdict[s.NUMBER] = memory, view[isa.TENSOR]
    # The order of the elements does not matter: visit each once, in runs as long as can be.
    for axis in range(isa.RANK):
        if place[STRIDE + axis] == 0:
            place[axis] = 1
    if place[STRIDE + 2] == 1:
        place[2], place[3] = place[3], place[2]
        place[STRIDE + 2], place[STRIDE + 3] = place[STRIDE + 3], 1
    merge_axes(state.resolved, 1)
    run = place[3] if place[STRIDE + 3] == 1 else 1
    for i in range(place[0]):
        for j in range(place[1]):
            for k in range(place[2]):
                row = (
                    place[FIRST] + i * place[STRIDE] + j * place[STRIDE + 1] + k * place[STRIDE + 2]
                )
                for column in range(0, place[3], run):
                    first = base + (row + column * place[STRIDE + 3]) * width
                    fault = _check_run(state, shadow, first, run * width, event, is_write, tile)
                    if fault != isa.FINISHED:
                        return fault
    if is_write and tile >= 0:
        state.tiles_written[core, tile] = True
    return isa.FINISHED
