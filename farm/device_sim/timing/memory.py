"""What a copy to or from global memory costs. `time_copy` puts the mechanisms together.

A copy moves bursts, which are runs of neighbouring bytes, and asks L2 for them a line at a time.
What follows from its shape alone is worked out by `describe_copy`, and reused.
"""

import numpy as np

from farm.device_sim import isa
from farm.device_sim.compiled import Record, inlined
from farm.device_sim.regions import COLUMNS, MIDDLE, OUTER, ROWS, merge_axes, resolve
from farm.device_sim.stepper import Pointer, at, row_of
from farm.device_sim.timing.l2 import (
    SCRAMBLER,
    queue_on_l2,
    queue_short_stores,
    readers_in_step,
    touch,
)
from farm.device_sim.timing.state import State


@inlined
def _find_bursts(regions: np.ndarray, memory: int, element_bytes: int, indexed: bool) -> bool:
    """Reshape the global region so that each row is one burst. Says if the copy converts its data.

    L1 holds columns of blocks. Data that is stored so is copied, and any other is converted.
    """
    region = regions[0]
    is_fractal = memory == isa.L1 and region.columns * element_bytes == isa.BLOCK_BYTES
    is_fractal &= region.row_stride == region.columns
    if not indexed:
        merge_axes(regions, 1 if is_fractal else 2)
    if region.columns > 1 and region.column_stride != 1:  # each element is a burst of its own
        region.outer *= region.middle
        region.middle, region.rows, region.columns = region.rows, region.columns, 1
        region.outer_stride, region.middle_stride = region.middle_stride, region.row_stride
        region.row_stride = region.column_stride
    return memory == isa.L1 and not is_fractal


@inlined
def _lines_per_burst(profile: Record, first_byte: int, burst_bytes: int, pitch_bytes: int) -> float:
    """The mean number of lines that a burst touches, among bursts that are `pitch_bytes` apart."""
    line_bytes = int(profile.line_bytes)
    step = (pitch_bytes | line_bytes) & -(pitch_bytes | line_bytes)  # their greatest common divisor
    return 1 + (((first_byte & (step - 1)) + burst_bytes - 1) & -step) / line_bytes


@inlined
def _overfetch(profile: Record, lines: float, bursts: int, burst_bytes: int) -> float:
    """The bytes read from HBM for each one that is wanted.

    A line that two bursts straddle may be fetched for each. Shorter bursts share their lines.
    """
    straddled = lines * profile.line_bytes / (bursts * max(burst_bytes, int(profile.line_bytes)))
    return 1 + profile.refetch_share * (straddled - 1)


@inlined
def _path_cycles(profile: Record, memory: int, is_store: bool, size_bytes: int) -> float:
    """The time of a copy at the rate of its path."""
    if is_store:
        from_l0c = memory == isa.L0C
        rate = profile.l0c_store_bytes_per_cycle if from_l0c else profile.ub_store_bytes_per_cycle
    else:
        to_l1 = memory == isa.L1
        rate = profile.l1_load_bytes_per_cycle if to_l1 else profile.ub_load_bytes_per_cycle
    return size_bytes / rate


@inlined
def _hit_cycles(profile: Record, path_cycles: float, lines: float) -> float:
    """A copy goes at its path's rate, but pays at least a fixed time for each line."""
    return max(path_cycles, lines * profile.line_cycles)


@inlined
def _miss_cycles(profile: Record, copy: Record, lines: float) -> float:
    """The time of a load of which nothing is in L2. It pays partly by line, and partly by byte."""
    line_cycles = profile.converted_miss_line_cycles if copy.converts else profile.miss_line_cycles
    full_lines = copy.size_bytes / profile.line_bytes
    return line_cycles * (full_lines + profile.fixed_miss_share * (lines - full_lines))


@inlined
def _with_misses(
    profile: Record, hit_cycles: float, miss_cycles: float, fetched: float, awaited: float
) -> float:
    """A load is slower for lines that are not in L2, and partly so for those on their way."""
    slow_share = fetched + awaited * profile.in_flight_share
    return hit_cycles + slow_share * max(0.0, miss_cycles - hit_cycles)


@inlined
def _unaligned_cycles(profile: Record, copy: Record, memory: int) -> float:
    """Converting to or from fractals is slow if each block has to be put together from two."""
    if memory == isa.L0C:
        return copy.size_bytes / profile.l0c_unaligned_bytes_per_cycle
    return copy.converts * copy.size_bytes / profile.l1_unaligned_bytes_per_cycle


@inlined
def _unaligned_bursts(bursts: int, first_byte: int, burst_bytes: int, pitch_bytes: int) -> int:
    """How many bursts pay extra: all of them, unless each is made of whole, aligned blocks."""
    return bursts if (first_byte | pitch_bytes | burst_bytes) & (isa.BLOCK_BYTES - 1) else 0


@inlined
def _split_sector_cycles(profile: Record, copy: Record, first_byte: int) -> float:
    """L0C is emptied in whole sectors, so a row that starts or ends within one takes longer."""
    edges = first_byte | copy.pitch_bytes | copy.burst_bytes
    is_split = copy.empties_l0c and edges % int(profile.l2_sector_bytes) != 0
    return is_split * copy.bursts * profile.split_sector_cycles


@inlined
def _turns_on_a_line(
    state: State, profile: Record, core: int, tensor: int, block: int, first_byte: int
) -> float:
    """How many readers a line serves before this core has it, counting this one.

    Cores that stream one tensor stay in step. Those that turn to another in between drift apart.
    """
    sector = int(first_byte / profile.l2_sector_bytes)
    readers = readers_in_step(state.blocks, state.last_read, core, tensor, block, sector)
    is_streaming = state.cores[core].last_tensor == tensor
    state.cores[core].last_tensor = tensor
    return readers * (1.0 if is_streaming else profile.out_of_step_share)


@inlined
def _instructions(profile: Record, bursts: int, planes: int, rows: int, indexed: bool) -> int:
    """A hardware instruction moves a limited number of evenly spaced bursts."""
    return bursts if indexed else planes * (1 + (rows - 1) // int(profile.max_bursts))


@inlined
def _recorded_rows(state: State, core: int, copy: Record) -> int:
    """The host address of a gather's or a scatter's part of the record, or 0 if there is none."""
    registers, first = row_of(state.registers, core), state.shared[0].steering_register
    noted, cursor = registers[first + isa.RECORD_ADDRESS], registers[first + isa.RECORD_CURSOR]
    registers[first + isa.RECORD_CURSOR] += copy.table_rows
    is_recorded = cursor + copy.table_rows <= registers[first + isa.RECORD_LENGTH]
    return noted + 8 * cursor if is_recorded else 0


@inlined
def _indexed_bytes(shared: Record, copy: Record, tensor: Record, noted: int, j: int, k: int) -> int:
    """Where a burst lies in its table. With no record, the rows are taken to be spread evenly."""
    if not noted:
        shared.indexed_rows += 1
        return shared.indexed_rows * SCRAMBLER % tensor.rows * tensor.row_bytes
    if copy.bursts == copy.table_rows:
        return at(noted, np.int64)[k]
    return at(noted, np.int64)[j] + k * copy.pitch_bytes  # each element of a row is a burst


@inlined
def describe_copy(
    copy: Record, profile: Record, step: Pointer, views: np.ndarray, registers: Pointer,
    regions: np.ndarray, tensors: np.ndarray,
) -> int:  # fmt: skip
    """Fill in the shape of a copy. Returns how many hardware instructions it takes."""
    is_store, indexed = step[isa.OPCODE] == isa.STORE, step[isa.ROW_INDICES] != isa.NO_VIEW
    to, source = row_of(views, step[isa.DESTINATION]), row_of(views, step[isa.SOURCE])
    remote, local = (to, source) if is_store else (source, to)
    region, element_bytes = regions[0], remote[isa.ELEMENT_BYTES]
    resolve(remote, registers, region)
    resolve(local, registers, regions[1])
    if indexed:
        region.rows, region.count = regions[1].rows, regions[1].count
        copy.table_rows = region.rows
    copy.size_bytes = region.count * element_bytes
    copy.cycles = _path_cycles(profile, local[isa.MEMORY], is_store, copy.size_bytes)
    if region.count == 0:
        return 0
    copy.lowest, copy.highest = region.lowest - region.first, region.highest - region.first
    row_length = region.columns
    copy.converts = _find_bursts(regions, local[isa.MEMORY], element_bytes, indexed)
    is_split = not profile.joins_rows and local[isa.MEMORY] == isa.UB and row_length > 1
    copy.pieces = max(1, region.columns // row_length) if is_split else 1
    # The flag that says a slot is full is set by the same pipe, which must first see the load end.
    is_announced = local[isa.MEMORY] == isa.L1 and local[isa.LOCK_ID] != isa.NO_LOCK
    copy.start_cycles = profile.l1_start_cycles * is_announced
    copy.unaligned_cycles = _unaligned_cycles(profile, copy, local[isa.MEMORY])
    copy.empties_l0c = local[isa.MEMORY] == isa.L0C
    planes, rows = region.outer * region.middle, region.rows
    copy.bursts, copy.burst_bytes = planes * rows, region.columns * element_bytes
    copy.pitch_bytes = region.row_stride * element_bytes if rows > 1 or indexed else 0
    for axis in range(COLUMNS):
        copy.rectangles[axis] = region.extent[axis]
        copy.rectangle_strides[axis] = region.stride[axis] * element_bytes
    copy.rectangle_rows = 1
    if indexed:
        copy.rectangle_strides[MIDDLE] = copy.rectangle_strides[ROWS] = 0
    elif copy.pitch_bytes == tensors[remote[isa.TENSOR]].row_bytes:
        # Bursts that lie one below the other in the tensor go through L2 as one rectangle.
        copy.rectangle_rows, copy.rectangles[ROWS] = rows, 1
    return _instructions(profile, copy.bursts, planes, rows, indexed)


@inlined
def _through_l2(
    state: State, profile: Record, core: int, copy: Record, tensor: Record, first_byte: int,
    last_byte: int, indexed: bool, is_store: bool, lines: float, miss_cycles: float, now: float,
) -> tuple[float, float, float, int]:  # fmt: skip
    """Touch each of a copy's rectangles. Returns for the whole copy what `touch` does for one."""
    shared, counts, strides = state.shared[0], copy.rectangles, copy.rectangle_strides
    overfetch = _overfetch(profile, lines, copy.bursts, copy.burst_bytes)
    fetched, awaited, served = 0.0, 0.0, now
    i, j, k, noted = 0, 0, 0, _recorded_rows(state, core, copy) if indexed else 0
    while True:  # most copies are one rectangle, for which three nested loops would be slow
        start = first_byte + i * strides[OUTER] + j * strides[MIDDLE] + k * strides[ROWS]
        if indexed:
            start += _indexed_bytes(shared, copy, tensor, noted, j, k)
        own, others, ready, block = touch(
            profile, shared, state.blocks, tensor, min(max(start, 0), last_byte),
            copy.rectangle_rows, copy.burst_bytes, now, is_store, overfetch,
            miss_cycles / copy.size_bytes,
        )  # fmt: skip
        if own + others > 0:
            fetched += own * copy.rectangle_rows / copy.bursts
            awaited += others * copy.rectangle_rows / copy.bursts
        served = max(served, ready)
        if k + 1 < counts[ROWS]:
            k += 1
        elif j + 1 < counts[MIDDLE]:
            j, k = j + 1, 0
        elif i + 1 < counts[OUTER]:
            i, j, k = i + 1, 0, 0
        else:
            return fetched, awaited, served, block


@inlined
def time_copy(
    state: State, profile: Record, core: int, copy: Record, remote: Pointer, first: int,
    indexed: bool, is_store: bool, opens_slot: bool, now: float,
) -> tuple[float, float]:  # fmt: skip
    """Time a copy between a buffer and the global view `remote`, from its element `first` on.

    Returns the cycles for which it holds its pipe, and its latency after that. Loads that fill one
    slot together share a flag, so only the first, which `opens_slot`, pays for that.
    """
    shared, tensor = state.shared[0], state.tensors[remote[isa.TENSOR]]
    element_bytes, size_bytes, bursts = remote[isa.ELEMENT_BYTES], copy.size_bytes, copy.bursts
    first_byte, last_byte = first * element_bytes, tensor.elements * element_bytes - 1
    lines = bursts * _lines_per_burst(profile, first_byte, copy.burst_bytes, copy.pitch_bytes)
    requests, miss_cycles = max(lines, bursts * copy.pieces), _miss_cycles(profile, copy, lines)
    fetched, awaited, served, block = _through_l2(
        state, profile, core, copy, tensor, first_byte, last_byte, indexed, is_store, lines,
        miss_cycles, now,
    )  # fmt: skip
    cycles = _hit_cycles(profile, copy.cycles, requests)
    if is_store:
        if copy.burst_bytes < profile.l2_sector_bytes * copy.pieces:
            served = max(served, queue_short_stores(profile, shared, bursts * copy.pieces))
        cycles += _split_sector_cycles(profile, copy, first_byte)
        latency = profile.store_latency_cycles
        shared.stored_bytes += size_bytes
    else:
        cycles = _with_misses(profile, cycles, miss_cycles, fetched, awaited)
        turns = _turns_on_a_line(state, profile, core, remote[isa.TENSOR], block, first_byte)
        # Cores whose gathers end on one row need not have read the other rows in step.
        cycles = max(cycles, lines * (1 if indexed else turns) * profile.shared_line_cycles)
        missing = fetched + awaited
        latency = profile.miss_latency_cycles if missing > 0 else profile.hit_latency_cycles
        shared.loaded_bytes += size_bytes
        shared.hit_bytes += size_bytes * (1 - missing)
    unaligned = _unaligned_bursts(bursts, first_byte, copy.burst_bytes, copy.pitch_bytes)
    cycles += unaligned * profile.unaligned_burst_cycles
    if (first_byte | copy.pitch_bytes) & (isa.BLOCK_BYTES - 1):
        cycles = max(cycles, copy.unaligned_cycles)
    served = max(served, queue_on_l2(profile, shared, size_bytes, requests, is_store, now))
    held_cycles = max(cycles + opens_slot * copy.start_cycles, served - now)
    return held_cycles, max(0.0, latency - copy.start_cycles)
