"""What the timing engine remembers, laid out as arrays for compiled code."""

from math import prod
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from farm.device_sim import isa
from farm.device_sim.compiled import record
from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.device_sim.profile import Constants, Profile
from farm.device_sim.program import Program
from farm.device_sim.regions import REGION
from farm.device_sim.scalars import ceil_div

# These four trade the L2 model's detail for its speed. None describes the chip.
MAX_L2_BLOCKS = 1 << 21  # per tensor; past this, blocks are made larger
SECTORS = 4  # of a block, whose readers are counted apart; a power of two
L2_GROUPS = 8  # of sets, each with a list of its own blocks; a power of two
_WIDE_COPY_LINES = 4  # a copy this wide shares few of its lines with its neighbours

# These change the engine's speed, and no result. The first two are powers of two.
REMEMBERED_COSTS = REMEMBERED_RUNS = 512
_STEERING_REGISTERS = 4096  # of all loops together

NEVER = np.inf
RUNNING, BLOCKED, AWAITING, DONE = range(4)
ABSENT, CLEAN, DIRTY = range(3)


_PER_PIPE = (np.float64, isa.PIPE_COUNT)
CORE = record(
    free=_PER_PIPE,  # when each pipe can start its next instruction
    done=_PER_PIPE,  # when its last one finishes, latency included
    busy=_PER_PIPE,
    stalled=_PER_PIPE,  # idle with an instruction in its queue
    launched="f8",
    finished="f8",
    task_cycles="f8",
    barrier_cycles="f8",  # spent waiting for other cores, at barriers and latches
    step="i8",  # its place in the plan
    status="i8",
    awaited="i8",  # the latch
    last_tensor="i8",  # of its latest load
)
TURN = record(time="f8", core="i8")
# What a step costs. A copy to or from global memory has only its shape here, as the rest of its
# cost depends on where it starts and on what L2 holds.
COST = record(
    key="i8",  # a hash of the step and of its watched registers
    is_pinned="i8",  # an unrolled loop refers to it
    cycles="f8",  # for which it holds its pipe; for such a copy, at its path's rate
    latency="f8",
    issue_cycles="f8",
    in_order="i8",  # it cannot finish before the last write that its pipe made to the same slot
    size_bytes="i8",
    lowest="i8",  # the elements that it reaches, counted from its first
    highest="i8",
    bursts="i8",
    burst_bytes="i8",
    pitch_bytes="i8",  # from one burst to the next
    table_rows="i8",  # that a gather or a scatter moves
    converts="i8",
    empties_l0c="i8",
    start_cycles="f8",  # the part of its latency for which it holds its pipe
    pieces="i8",  # of each burst, if the copy asks for its rows one by one
    unaligned_cycles="f8",  # its least time, if its bursts start within blocks
    rectangle_rows="i8",  # L2 sees the copy as rectangles of this many bursts each
    rectangles=("i8", 3),  # how many there are along each of the three leading axes
    rectangle_strides=("i8", 3),  # in bytes
)
# When a slot's last write and last read end, and the pipe that wrote it.
LOCK = record(written="f8", read="f8", writer="i8")
# A cross-core flag: how often it was set and waited for, and when its outstanding sets arrive.
SIGNAL = record(sets="i8", waits="i8", arrivals=("f8", isa.SIGNAL_DEPTH))
# L2 sees a tensor as a matrix of rows by bytes, and divides it into rectangular blocks.
TENSOR = record(
    elements="i8",
    rows="i8",
    row_bytes="i8",
    block_rows="i8",
    block_bytes="i8",
    blocks_across="i8",
    first_block="i8",
    bypass="i8",
    has_rows_apart="i8",
    per_row_bytes="f8",  # the reciprocals of three of these sizes
    per_block_rows="f8",
    per_block_bytes="f8",
)
BLOCK = record(
    arrives="f8", readers=("i2", SECTORS), older="u4", newer="u4", size_bytes="i4", state="i4"
)
# The queues that all cores share, and the totals over all cores.
SHARED = record(
    hbm_free="f8",  # when HBM has served all that it was asked for
    l2_free=("f8", 2),  # the same for L2's loads, and for its stores
    hbm_busy="f8",
    l2_busy=("f8", 2),
    scheduler_free="f8",
    scheduler_busy="f8",
    resident_bytes=("f8", L2_GROUPS),
    loaded_bytes="f8",
    stored_bytes="f8",
    hit_bytes="f8",
    hbm_read_bytes="f8",
    hbm_written_bytes="f8",
    instructions="i8",
    indexed_rows="i8",
    steering_register="i8",
    events="i8",
)
EVENT = record(start="f8", end="f8", core="i4", pipe="i4", address="i8")
# A run of a loop: a hash of its steering registers, and the first step of its copy.
RUN = record(key="i8", copy="i8")
USED = record(steps="i8", steering="i8", pinned_costs="i8")


class Unrolling(NamedTuple):
    runs: np.ndarray
    steering: np.ndarray  # the registers that steer each loop, one loop after another
    steers: np.ndarray  # per register: the last loop that it was found to steer
    registers: np.ndarray  # those of a spare core, which runs a loop ahead of time
    used: np.ndarray


class State(NamedTuple):
    cores: np.ndarray
    turns: np.ndarray  # when each core goes on, as turns.py keeps it
    registers: np.ndarray
    locks: np.ndarray  # per core and lock
    flags: np.ndarray  # per core and flag: when it was set, or NEVER
    signals: np.ndarray  # per core and cross-core flag
    barrier_arrivals: np.ndarray
    latch_counts: np.ndarray
    latch_times: np.ndarray  # when each one's latest arrival is known to all cores
    tensors: np.ndarray
    blocks: np.ndarray  # those of a group in L2 form a ring in order of use, from block `group`
    last_read: np.ndarray  # per core and tensor: the block and sector of its latest load
    shared: np.ndarray
    costs: np.ndarray
    unrolling: Unrolling
    regions: np.ndarray  # room for the operands of the current instruction
    events: np.ndarray


_DERIVED = (
    *("hbm_bytes_per_cycle", "block_launch_cycles", "schedule_cycles", "launch_cycles"),
    "joins_rows",  # PyPTO keeps a tile's axes, so it asks for each row even if they are neighbours
    "fuses_vector_steps",
)
_CONSTANTS = record(**dict.fromkeys([*Constants.model_fields, *_DERIVED], "f8"))
_constants_in = itemgetter(*Constants.model_fields)


def constants_of(profile: Profile, launch: float, program: Program) -> np.ndarray:
    """The record that the engine calls `profile`: every constant, and the derived ones."""
    clock_mhz = profile.clock_mhz
    derived = (
        profile.hbm_gb_per_s * 1e3 / clock_mhz,
        profile.block_gap_us * clock_mhz,
        profile.task_schedule_us * clock_mhz,
        launch,
        program.dispatch != "pypto",
        program.fuses_vector_steps,
    )
    return np.array([_constants_in(vars(profile.in_core_cycles)) + derived], _CONSTANTS)


def _block_table(program: Program, line_bytes: int) -> tuple[np.ndarray, int]:
    """Make blocks the size of the kernel's copies, but never narrower than a line."""
    table, next_block = [], L2_GROUPS
    for tensor, (rows, columns) in zip(program.tensors, program.copy_shapes, strict=True):
        element_bytes = ELEMENT_TYPES[tensor.dtype].size_bytes
        total_rows = prod(tensor.shape[:-1])
        row_bytes = max(1, prod(tensor.shape[-1:]) * element_bytes)
        width = columns * element_bytes
        is_narrow = width < min(row_bytes, _WIDE_COPY_LINES * line_bytes)
        if is_narrow and (width % line_bytes or not width):
            width = min(line_bytes, row_bytes)
        rows = max(rows, line_bytes // width, 1)
        while ceil_div(total_rows, rows) * ceil_div(row_bytes, width) > MAX_L2_BLOCKS:
            rows, width = (2 * rows, width) if rows < total_rows else (rows, 2 * width)
        across = ceil_div(row_bytes, width)
        geometry = (total_rows, row_bytes, rows, width, across)
        reciprocals = (1 / row_bytes, 1 / rows, 1 / width)
        flags = (tensor.bypass_l2, tensor.has_rows_apart)
        table.append((prod(tensor.shape), *geometry, next_block, *flags, *reciprocals))
        next_block += across * ceil_div(total_rows, rows)
    return np.array(table, TENSOR), next_block


def _signal_count(program: Program) -> int:
    """Kernels use few of the cross-core flags, and clearing all would slow a short run."""
    if not program.uses(isa.SIGNAL, isa.WAIT_SIGNAL):
        return 0
    opcodes = program.code[:, isa.OPCODE]
    rows = (opcodes == isa.SIGNAL) | (opcodes == isa.WAIT_SIGNAL)
    return 1 + int(program.code[rows, isa.FLAG].max())


def _start_unrolling(registers: int, planned_steps: int) -> Unrolling:
    return Unrolling(
        runs=np.zeros(REMEMBERED_RUNS, RUN),
        steering=np.empty(_STEERING_REGISTERS, np.int64),
        steers=np.zeros(registers, np.int64),
        registers=np.zeros((1, registers), np.int64),
        used=np.array([(planned_steps, 0, 0)], USED),
    )


def start_state(
    program: Program, planned_steps: int, profile: Profile, launch: float, max_events: int,
    earlier: State | None,
) -> State:  # fmt: skip
    """The chip at launch. L2 is empty, or as an `earlier` launch left it."""
    count = program.cube_cores + program.vector_cores
    cores = np.zeros(count, CORE)
    registers = program.start_registers()
    # One launcher starts the blocks one after another.
    order = registers[:, isa.CORE_REGISTER] * profile.block_gap_us * profile.clock_mhz
    cores["launched"] = launch + order * (program.dispatch != "pypto")  # its launch covers them
    cores["free"] = cores["done"] = cores["launched"][:, None]
    shared = np.zeros(1, SHARED)
    shared["steering_register"] = program.steering.register
    if earlier is None:
        tensors, block_count = _block_table(program, profile.line_bytes)
        blocks = np.zeros(block_count, BLOCK)
        blocks["older"][:L2_GROUPS] = blocks["newer"][:L2_GROUPS] = range(L2_GROUPS)
    else:
        tensors, blocks = earlier.tensors, earlier.blocks
        blocks["arrives"], blocks["readers"] = -NEVER, 0
        shared["resident_bytes"] = earlier.shared["resident_bytes"]
    flags = isa.PIPE_COUNT**2 * isa.FLAG_IDS * program.uses(isa.SET_FLAG, isa.WAIT_FLAG)
    return State(
        cores=cores,
        turns=np.zeros(2 << count.bit_length(), TURN),
        registers=registers,
        locks=np.zeros((count, program.locks), LOCK),
        flags=np.full((count, flags), NEVER),
        signals=np.zeros((count, _signal_count(program)), SIGNAL),
        barrier_arrivals=np.zeros(isa.BOTH_KINDS + 1, np.int64),
        latch_counts=np.zeros(program.latches, np.int64),
        latch_times=np.zeros(program.latches),
        tensors=tensors,
        blocks=blocks,
        last_read=np.zeros((count, len(tensors)), np.int64),
        shared=shared,
        costs=np.zeros(REMEMBERED_COSTS, COST),
        unrolling=_start_unrolling(registers.shape[1], planned_steps),
        regions=np.zeros(isa.MOST_OPERANDS, REGION),
        events=np.zeros(max_events, EVENT),
    )
