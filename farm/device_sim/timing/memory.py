"""What a copy to or from global memory costs. `time_copy` puts the mechanisms together.

A copy moves bursts, which are runs of neighbouring bytes, and asks L2 for them a line at a time.
"""

import numpy as np

from farm.device_sim import isa
from farm.device_sim.compiled import Record, inlined
from farm.device_sim.regions import merge_axes, row_start
from farm.device_sim.stepper import Pointer
from farm.device_sim.timing.l2 import queue_on_l2, readers_in_step, touch
from farm.device_sim.timing.state import State

_SCRAMBLER = 2654435761  # Knuth's multiplicative hash, which spreads successive numbers evenly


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
    """The mean over bursts that start `pitch_bytes` apart, and so at every multiple of `step`."""
    line_bytes = int(profile.line_bytes)
    step = (pitch_bytes | line_bytes) & -(pitch_bytes | line_bytes)  # their greatest common divisor
    return 1 + (((first_byte & (step - 1)) + burst_bytes - 1) & -step) / line_bytes


@inlined
def _overfetch(profile: Record, lines: float, bursts: int, burst_bytes: int) -> float:
    """The bytes read from HBM for each one that is wanted.

    A line that two bursts straddle is fetched for each. Bursts shorter than a line share theirs.
    """
    return lines * profile.line_bytes / (bursts * max(burst_bytes, int(profile.line_bytes)))


@inlined
def _hit_cycles(
    profile: Record, memory: int, is_store: bool, size_bytes: int, lines: float
) -> float:
    """A copy goes at its path's rate, but pays at least a fixed time for each line."""
    if is_store:
        from_l0c = memory == isa.L0C
        rate = profile.l0c_store_bytes_per_cycle if from_l0c else profile.ub_store_bytes_per_cycle
    else:
        to_l1 = memory == isa.L1
        rate = profile.l1_load_bytes_per_cycle if to_l1 else profile.ub_load_bytes_per_cycle
    return max(size_bytes / rate, lines * profile.line_cycles)


@inlined
def _with_misses(
    profile: Record, hit_cycles: float, lines: float, fetched: float, awaited: float, converts: bool
) -> float:
    """A load is slower for lines that are not in L2, and partly so for those on their way."""
    line_cycles = profile.converted_miss_line_cycles if converts else profile.miss_line_cycles
    slow_share = fetched + awaited * profile.in_flight_share
    return hit_cycles + slow_share * max(0.0, lines * line_cycles - hit_cycles)


@inlined
def _unaligned_bursts(bursts: int, first_byte: int, burst_bytes: int, pitch_bytes: int) -> int:
    """How many bursts pay extra: all of them, unless each is made of whole, aligned blocks."""
    return bursts if (first_byte | pitch_bytes | burst_bytes) & (isa.BLOCK_BYTES - 1) else 0


@inlined
def _instructions(profile: Record, bursts: int, planes: int, rows: int, indexed: bool) -> int:
    """A hardware instruction moves a limited number of evenly spaced bursts."""
    return bursts if indexed else planes * (1 + (rows - 1) // int(profile.max_bursts))


@inlined
def _indexed_row(shared: Record, tensor: Record) -> int:
    """Timing has no values, so it takes the rows of a gather or scatter to be spread evenly."""
    shared.indexed_rows += 1
    return shared.indexed_rows * _SCRAMBLER % tensor.rows


@inlined
def time_copy(
    state: State, profile: Record, core: int, remote: Pointer,
    memory: int, indexed: bool, is_store: bool, now: float,
) -> tuple[float, float, int]:  # fmt: skip
    """Time a copy between the global view `remote` and a buffer, which `state.regions` holds.

    Returns the cycles for which it holds its pipe, its latency after that, and how many hardware
    instructions it takes.
    """
    shared, tensor = state.shared[0], state.tensors[remote[isa.TENSOR]]
    region, element_bytes = state.regions[0], remote[isa.ELEMENT_BYTES]
    converts = _find_bursts(state.regions, memory, element_bytes, indexed)
    planes, rows = region.outer * region.middle, region.rows
    first_byte, burst_bytes = region.first * element_bytes, region.columns * element_bytes
    pitch_bytes = region.row_stride * element_bytes if rows > 1 or indexed else 0
    size_bytes, bursts = region.count * element_bytes, planes * rows
    lines = bursts * _lines_per_burst(profile, first_byte, burst_bytes, pitch_bytes)
    overfetch = _overfetch(profile, lines, bursts, burst_bytes)

    # Bursts that lie one below the other in the tensor go through L2 as one rectangle.
    together = rows if pitch_bytes == tensor.row_bytes and not indexed else 1
    fetched, awaited, served, block = 0.0, 0.0, now, 0
    for i in range(region.outer):
        for j in range(region.middle):
            for row in range(0, rows, together):
                start = row_start(region, i, j, 0 if indexed else row) * element_bytes
                if indexed:
                    start += _indexed_row(shared, tensor) * tensor.row_bytes
                start = min(max(start, 0), tensor.elements * element_bytes - 1)
                own, others, ready, block = touch(
                    profile, shared, state.blocks, tensor,
                    start, together, burst_bytes, now, is_store, overfetch,
                )  # fmt: skip
                fetched += own * together / bursts
                awaited += others * together / bursts
                served = max(served, ready)

    cycles = _hit_cycles(profile, memory, is_store, size_bytes, lines)
    if is_store:
        latency = profile.store_latency_cycles
        shared.stored_bytes += size_bytes
    else:
        cycles = _with_misses(profile, cycles, lines, fetched, awaited, converts)
        readers = readers_in_step(state.blocks, state.last_read, core, remote[isa.TENSOR], block)
        cycles = max(cycles, lines * readers * profile.shared_line_cycles)
        missing = fetched + awaited
        latency = profile.miss_latency_cycles if missing > 0 else profile.hit_latency_cycles
        shared.loaded_bytes += size_bytes
        shared.hit_bytes += size_bytes * (1 - missing)
    unaligned = _unaligned_bursts(bursts, first_byte, burst_bytes, pitch_bytes)
    cycles += unaligned * profile.unaligned_burst_cycles
    served = max(served, queue_on_l2(profile, shared, size_bytes, is_store, now))
    return max(cycles, served - now), latency, _instructions(profile, bursts, planes, rows, indexed)
