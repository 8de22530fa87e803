"""What the hazard checker remembers: who last touched each element, and who knows of what."""

from math import prod
from typing import NamedTuple

import numpy as np

from farm.device_sim import isa, stepper
from farm.device_sim.program import Program

# Its verdicts, after the faults that every engine can meet.
UNWRITTEN, OVERWRITTEN, READ_RACE, WRITE_RACE, DOUBLE_WRITE, DOUBLE_SET, TOO_MANY_EVENTS = range(
    8, 15
)

# An event is one instruction as one pipe ran it. Event 0 is "nobody".
AGENT, EPOCH, ADDRESS, TILE, IS_ATOMIC = range(5)
# A region's shadow is three rows of cells: the last writer, and the last reader of two kinds.
# Two are enough, since no buffer is read by more than a computing and a storing pipe.
START, CELLS, CELL_BYTES, IS_GIVEN = range(4)
WRITER, READERS = 0, (1, 2)
OTHER_EVENT, MEMORY, NUMBER, BYTE = range(4)  # what a verdict is about

MAX_SHADOW_BYTES = 2 << 30  # of all tensors together
_BYTES_PER_CELL = 3 * 4


class State(NamedTuple):
    registers: np.ndarray
    addresses: np.ndarray
    clocks: np.ndarray  # per agent, a pipe of a core: the latest epoch it knows of each agent
    lock_clocks: np.ndarray
    flag_clocks: np.ndarray
    flag_setters: np.ndarray  # the event that set each flag, or 0
    signal_clocks: np.ndarray
    signal_counts: np.ndarray  # sets, waits
    barriers: np.ndarray
    buffers: np.ndarray  # shadows, per core and buffer
    tensors: np.ndarray  # shadows; none for an input that nothing writes
    cells: np.ndarray
    events: np.ndarray
    event_count: np.ndarray
    block_starts: np.ndarray  # per core: the first event of its current block
    tiles_written: np.ndarray  # per core and allocation
    resolved: np.ndarray
    verdict: np.ndarray
    cube_cores: int


def _renumber(code: np.ndarray, *opcodes: int) -> int:
    """Number the flags of these instructions densely, in place. Returns how many there are."""
    rows = np.isin(code[:, 0], opcodes)
    flags, code[rows, 2] = np.unique(code[rows, 2], return_inverse=True)
    return len(flags)


def shadowed_tensors(program: Program) -> dict[int, bool]:
    """The tensors that can have a hazard, each with whether there is room to follow it."""
    code, views = program.code, program.views
    stored = set(views[code[code[:, 0] == isa.STORE, 2], isa.TENSOR].tolist())
    room_bytes, fits = MAX_SHADOW_BYTES, {}
    for number, tensor in enumerate(program.tensors):
        if number in stored or tensor.role != "input":
            size_bytes = _BYTES_PER_CELL * prod(tensor.shape)
            fits[number] = size_bytes <= room_bytes
            room_bytes -= size_bytes * fits[number]
    return fits


def start_state(program: Program, max_events: int) -> tuple[State, np.ndarray]:
    """Also returns the code, with its flags renumbered."""
    code, views = program.code.copy(), program.views
    flags = _renumber(code, isa.SET_FLAG, isa.WAIT_FLAG)
    signals = _renumber(code, isa.SIGNAL, isa.WAIT_SIGNAL)
    cores = program.cube_cores + program.vector_cores
    agents, used = cores * isa.PIPE_COUNT, 0

    def shadow(size_bytes: int, its_views: np.ndarray, is_given: bool = False) -> tuple[int, ...]:
        nonlocal used
        cell_bytes = int(its_views[:, isa.ELEMENT_BYTES].min(initial=8))
        start, cells = used, -(-size_bytes // cell_bytes)
        used += 3 * cells
        return start, cells, cell_bytes, is_given

    buffers = np.zeros((cores, isa.BUFFER_COUNT, 4), np.int64)
    for memory in range(isa.BUFFER_COUNT):
        size_bytes = program.buffer_bytes(isa.MEMORIES[memory])
        its_views = views[views[:, isa.MEMORY] == memory]
        its_views = its_views[np.argsort(its_views[:, isa.ELEMENT_BYTES])[:1]]
        owners = range(program.cube_cores, cores) if memory == isa.UB else range(program.cube_cores)
        for core in owners:
            buffers[core, memory] = shadow(size_bytes, its_views)
    shadowed = shadowed_tensors(program)
    tensors = np.zeros((len(program.tensors), 4), np.int64)
    remote = views[views[:, isa.MEMORY] == isa.GM]
    for number, tensor in enumerate(program.tensors):
        if shadowed.get(number):
            its_views = remote[remote[:, isa.TENSOR] == number]
            tensors[number] = shadow(tensor.size_bytes, its_views, tensor.role == "input")
    state = State(
        registers=program.start_registers(),
        addresses=np.zeros(cores, np.int64),
        clocks=np.zeros((agents, agents), np.int32),
        lock_clocks=np.zeros((cores * program.locks, agents), np.int32),
        flag_clocks=np.zeros((cores * flags, agents), np.int32),
        flag_setters=np.zeros((cores, flags), np.int64),
        signal_clocks=np.zeros((cores * signals * isa.SIGNAL_DEPTH, agents), np.int32),
        signal_counts=np.zeros((cores, signals, 2), np.int64),
        barriers=np.zeros((cores, isa.BOTH_KINDS + 1), np.int64),
        buffers=buffers,
        tensors=tensors,
        cells=np.zeros(used, np.int32),
        events=np.zeros((max_events + 1, 5), np.int32),
        event_count=np.zeros(1, np.int64),
        block_starts=np.zeros(cores, np.int64),
        tiles_written=np.zeros((cores, len(program.allocations)), np.bool_),
        resolved=np.zeros((1, stepper.RESOLVED_WIDTH), np.int64),
        verdict=np.zeros(4, np.int64),
        cube_cores=program.cube_cores,
    )
    return state, code
