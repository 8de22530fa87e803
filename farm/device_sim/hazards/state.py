"""What the hazard checker remembers: who last touched each element, and what is ordered.

An agent is one pipe of one core, and its epoch counts the instructions that it has run. A clock
holds an epoch for every agent: the instructions up to those are known to have finished.
"""

from itertools import accumulate
from math import prod
from typing import NamedTuple

import numpy as np

from farm.device_sim import isa
from farm.device_sim.program import Program
from farm.device_sim.regions import REGION

# The checker's verdicts. They are numbered after the faults that every engine can meet.
UNWRITTEN, OVERWRITTEN, READ_RACE, WRITE_RACE, DOUBLE_WRITE, DOUBLE_SET, TOO_MANY_EVENTS = range(
    8, 15
)

# An event is one instruction as one pipe ran it. Event 0 is "nobody".
# It REPEATS if it writes where another core has, which is harmless if the values are the same.
AGENT, EPOCH, ADDRESS, TILE, IS_ATOMIC, MAY_BE_UNWRITTEN, REPEATS, EVENT_WIDTH = range(8)
# A shadow has three rows of cells, which hold the last events to write and to read each element.
# A cell is as wide as the narrowest element that is kept in that memory.
# Two readers are enough, since a buffer is read by at most one storing pipe and one other.
START, CELLS, CELL_BYTES, IS_GIVEN = range(4)
WRITER, OTHER_READER, STORING_READER, SHADOW_ROWS = range(4)
SETS, WAITS = range(2)
OTHER_EVENT, MEMORY, NUMBER, BYTE = range(4)  # what a verdict is about

MAX_SHADOW_BYTES = 2 << 30  # of all tensors together
_BYTES_PER_CELL = SHADOW_ROWS * 4


class State(NamedTuple):
    registers: np.ndarray
    addresses: np.ndarray
    clocks: np.ndarray  # a row for each agent, and then for each lock, flag, signal and latch
    lock_clocks: np.ndarray  # per core and lock: its row of `clocks`
    flag_clocks: np.ndarray  # the same per core and flag
    flag_setters: np.ndarray  # the event that set each flag, or 0
    signal_clocks: np.ndarray  # the same per core, flag and outstanding set
    signal_counts: np.ndarray  # per core and flag: SETS, WAITS
    latch_clocks: np.ndarray  # per latch: its row of `clocks`
    latches: np.ndarray  # the arrivals at each
    barriers: np.ndarray
    buffers: np.ndarray  # shadows, per core and buffer
    tensors: np.ndarray  # shadows; none for an input that nothing writes
    cells: np.ndarray
    events: np.ndarray
    event_count: np.ndarray
    block_starts: np.ndarray  # per core: the first event of its current block
    tiles_written: np.ndarray  # per core and allocation
    regions: np.ndarray
    verdict: np.ndarray
    repeats: np.ndarray  # a row for each such pair of writes: both events, then the verdict's rest
    repeat_count: np.ndarray
    cube_cores: int


def _renumber(code: np.ndarray, *opcodes: int) -> int:
    """Number the flags of these instructions densely, in place. Returns how many there are."""
    rows = np.isin(code[:, isa.OPCODE], opcodes)
    flags, code[rows, isa.FLAG] = np.unique(code[rows, isa.FLAG], return_inverse=True)
    return len(flags)


def shadowed_tensors(program: Program) -> dict[int, bool]:
    """The tensors that can have a hazard, each with whether there is room to follow it."""
    stored = program.written_tensors
    room_bytes, fits = MAX_SHADOW_BYTES, {}
    for number, tensor in enumerate(program.tensors):
        if number in stored or tensor.role != "input":
            size_bytes = _BYTES_PER_CELL * prod(tensor.shape)
            fits[number] = size_bytes <= room_bytes
            room_bytes -= size_bytes * fits[number]
    return fits


def start_state(program: Program, max_events: int, most_repeats: int) -> tuple[State, np.ndarray]:
    """The state before any instruction, and the Program's code with its flags renumbered."""
    code, views = program.code.copy(), program.views
    flags = _renumber(code, isa.SET_FLAG, isa.WAIT_FLAG)
    signals = _renumber(code, isa.SIGNAL, isa.WAIT_SIGNAL)
    cores = program.cube_cores + program.vector_cores
    agents, used = cores * isa.PIPE_COUNT, 0

    def shadow(size_bytes: int, cell_bytes: int, is_given: bool = False) -> tuple[int, ...]:
        nonlocal used
        start, cells = used, -(-size_bytes // cell_bytes)
        used += SHADOW_ROWS * cells
        return start, cells, cell_bytes, is_given

    buffers = np.zeros((cores, isa.BUFFER_COUNT, 4), np.int64)
    for memory in range(isa.BUFFER_COUNT):
        size_bytes = program.buffer_bytes(isa.MEMORIES[memory])
        cell_bytes = int(views[views[:, isa.MEMORY] == memory, isa.ELEMENT_BYTES].min(initial=8))
        owners = range(program.cube_cores, cores) if memory == isa.UB else range(program.cube_cores)
        for core in owners:
            buffers[core, memory] = shadow(size_bytes, cell_bytes)
    shadowed = shadowed_tensors(program)
    tensors = np.zeros((len(program.tensors), 4), np.int64)
    remote = views[views[:, isa.MEMORY] == isa.GM]
    for number, tensor in enumerate(program.tensors):
        if shadowed.get(number):
            cell_bytes = remote[remote[:, isa.TENSOR] == number, isa.ELEMENT_BYTES].min(initial=8)
            tensors[number] = shadow(tensor.size_bytes, cell_bytes, tensor.role == "input")
    shapes = (cores, program.locks), (cores, flags), (cores, signals, isa.SIGNAL_DEPTH)
    shapes += ((program.latches,),)  # type: ignore[assignment]
    ends = list(accumulate(map(prod, shapes), initial=agents))
    rows = [np.arange(*ends[n : n + 2]).reshape(shape) for n, shape in enumerate(shapes)]
    state = State(
        registers=program.start_registers(),
        addresses=np.zeros(cores, np.int64),
        clocks=np.zeros((ends[-1], agents), np.int32),
        lock_clocks=rows[0],
        flag_clocks=rows[1],
        flag_setters=np.zeros((cores, flags), np.int64),
        signal_clocks=rows[2],
        signal_counts=np.zeros((cores, signals, 2), np.int64),
        latch_clocks=rows[3],
        latches=np.zeros(program.latches, np.int64),
        barriers=np.zeros((cores, isa.BOTH_KINDS + 1), np.int64),
        buffers=buffers,
        tensors=tensors,
        cells=np.zeros(used, np.int32),
        events=np.zeros((max_events + 1, EVENT_WIDTH), np.int32),
        event_count=np.zeros(1, np.int64),
        block_starts=np.zeros(cores, np.int64),
        tiles_written=np.zeros((cores, len(program.allocations)), np.bool_),
        regions=np.zeros(1, REGION),
        verdict=np.zeros(4, np.int64),
        repeats=np.zeros((most_repeats, 5), np.int64),
        repeat_count=np.zeros(1, np.int64),
        cube_cores=program.cube_cores,
    )
    return state, code
