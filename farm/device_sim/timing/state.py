"""What the timing engine remembers, laid out as arrays for compiled code."""

from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from farm.device_sim import isa, stepper
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.profile import Profile
from farm.device_sim.program import Program
from farm.device_sim.scalars import ceil_div

MAX_L2_BLOCKS = 1 << 21  # per tensor; past this, blocks are made larger
NEVER = np.inf
RUNNING, BLOCKED, DONE = range(3)
ABSENT, CLEAN, DIRTY = range(3)


def _record(**fields: object) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


_PER_PIPE = (np.float64, isa.PIPE_COUNT)
CORE = _record(
    free=_PER_PIPE,  # when each pipe can start its next instruction
    done=_PER_PIPE,  # when its last one finishes, latency included
    busy=_PER_PIPE,
    stalled=_PER_PIPE,  # idle with an instruction in its queue
    launched="f8",
    finished="f8",
    task_cycles="f8",
    address="i8",
    status="i8",
)
# L2 is tracked in rectangles of a tensor that is seen as a matrix of rows by bytes.
TENSOR = _record(
    elements="i8",
    rows="i8",
    row_bytes="i8",
    block_rows="i8",
    block_bytes="i8",
    blocks_across="i8",
    first_block="i8",
    bypass="i8",
)
BLOCK = _record(arrives="f8", readers="i8", older="i4", newer="i4", size_bytes="i4", state="i4")
CHIP = _record(
    hbm_free="f8",
    l2_free=("f8", 2),  # for loads, for stores
    hbm_busy="f8",
    l2_busy=("f8", 2),
    resident_bytes="f8",
    loaded_bytes="f8",
    stored_bytes="f8",
    hit_bytes="f8",
    hbm_read_bytes="f8",
    hbm_written_bytes="f8",
    instructions="i8",
    indexed_rows="i8",
    events="i8",
)
EVENT = _record(start="f8", end="f8", core="i4", pipe="i4", address="i8")


class State(NamedTuple):
    cores: np.ndarray
    wake: np.ndarray  # per core: when it next touches memory
    registers: np.ndarray
    locks: np.ndarray  # per core and lock: when last written, when last read, the pipe that wrote
    flags: np.ndarray  # per core and flag: when it was set, or NEVER
    signal_times: np.ndarray
    signal_counts: np.ndarray  # per core and flag: sets, waits
    barrier_arrivals: np.ndarray
    tensors: np.ndarray
    blocks: np.ndarray  # block 0 is the head of the list by age
    last_read: np.ndarray  # per core and tensor: the block of its latest load
    chip: np.ndarray
    resolved: np.ndarray
    events: np.ndarray


@lru_cache(maxsize=1)
def _constants_record(names: tuple[str, ...]) -> np.dtype:
    return _record(**dict.fromkeys(names, "f8"))


def constants_of(profile: Profile, launch: float) -> np.ndarray:
    constants = profile.constants() | {
        "hbm_bytes_per_cycle": profile.hbm_gb_per_s * 1e3 / profile.clock_mhz,
        "block_launch_cycles": profile.block_launch_us * profile.clock_mhz,
        "launch_cycles": launch,
    }
    return np.array([tuple(constants.values())], _constants_record(tuple(constants)))


def launch_cycles(program: Program, profile: Profile, warm: bool) -> float:
    """Until the first core starts. A cold start also fetches code and page tables from HBM."""
    if program.cube_cores:
        launch_us = profile.cube_launch_us + (not warm) * profile.cube_cold_start_us
    else:
        launch_us = profile.vector_launch_us + (not warm) * profile.vector_cold_start_us
    stitch_cycles = profile.task_stitch_cycles if program.dispatch == "pypto" else 0
    return launch_us * profile.clock_mhz + stitch_cycles


def _block_table(program: Program, line_bytes: int) -> tuple[np.ndarray, int]:
    """Make blocks the size of the kernel's copies, but never narrower than a line."""
    table, next_block = [], 1
    for tensor, (rows, columns) in zip(program.tensors, program.copy_shapes, strict=True):
        element_bytes = DTYPES[tensor.dtype].size_bytes
        total_rows = prod(tensor.shape[:-1])
        row_bytes = max(1, prod(tensor.shape[-1:]) * element_bytes)
        width = columns * element_bytes
        # Narrow, unaligned copies share lines with their neighbours; wide ones hardly do.
        if width < min(row_bytes, 4 * line_bytes) and (width % line_bytes or not width):
            width = min(line_bytes, row_bytes)
        rows = max(rows, line_bytes // width, 1)
        while ceil_div(total_rows, rows) * ceil_div(row_bytes, width) > MAX_L2_BLOCKS:
            rows, width = (2 * rows, width) if rows < total_rows else (rows, 2 * width)
        across = ceil_div(row_bytes, width)
        geometry = (total_rows, row_bytes, rows, width, across)
        table.append((prod(tensor.shape), *geometry, next_block, tensor.bypass_l2))
        next_block += across * ceil_div(total_rows, rows)
    return np.array(table, TENSOR), next_block


def start_state(
    program: Program, profile: Profile, launch: float, max_events: int, earlier: State | None
) -> State:
    """The chip at launch. L2 is empty, or as an `earlier` launch left it."""
    count = program.cube_cores + program.vector_cores
    cores = np.zeros(count, CORE)
    registers = program.start_registers()
    # One launcher starts the blocks one after another.
    order = registers[:, isa.CORE_REGISTER] * profile.block_launch_us * profile.clock_mhz
    cores["launched"] = launch + order
    cores["free"] = cores["done"] = cores["launched"][:, None]
    chip = np.zeros(1, CHIP)
    if earlier is None:
        tensors, block_count = _block_table(program, profile.line_bytes)
        blocks = np.zeros(block_count, BLOCK)
    else:
        tensors, blocks = earlier.tensors, earlier.blocks
        blocks["arrives"], blocks["readers"] = -NEVER, 0
        chip["resident_bytes"] = earlier.chip["resident_bytes"]
    flags = isa.PIPE_COUNT**2 * isa.FLAG_IDS * program.uses(isa.SET_FLAG, isa.WAIT_FLAG)
    signals = isa.SIGNAL_IDS * program.uses(isa.SIGNAL, isa.WAIT_SIGNAL)
    return State(
        cores=cores,
        wake=cores["launched"].copy(),
        registers=registers,
        locks=np.zeros((count, program.locks, 3)),
        flags=np.full((count, flags), NEVER),
        signal_times=np.zeros((count, signals, isa.SIGNAL_DEPTH)),
        signal_counts=np.zeros((count, signals, 2), np.int64),
        barrier_arrivals=np.zeros(isa.BOTH_KINDS + 1, np.int64),
        tensors=tensors,
        blocks=blocks,
        last_read=np.zeros((count, len(tensors)), np.int64),
        chip=chip,
        resolved=np.zeros((4, stepper.RESOLVED_WIDTH), np.int64),
        events=np.zeros(max_events, EVENT),
    )
