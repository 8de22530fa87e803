"""Copies to and from global memory: bursts and lines on the core, then L2 and HBM, shared.

L2 and HBM are first-come queues. L2 keeps the most recently used blocks and writes back the rest.
"""

from typing import Any

from farm.device_sim import isa
from farm.device_sim.compiled import inlined
from farm.device_sim.stepper import COUNT, FIRST, STRIDE, Pointer, merge_axes, row_of
from farm.device_sim.timing.state import ABSENT, CLEAN, DIRTY, State

Record = Any  # one element of a structured array


@inlined
def _unlink(blocks: Any, block: Record) -> None:
    blocks[block.older].newer = block.newer
    blocks[block.newer].older = block.older


@inlined
def _make_newest(blocks: Any, number: int) -> None:
    head, block = blocks[0], blocks[number]
    block.older, block.newer = head.older, 0
    blocks[head.older].newer = number
    head.older = number


@inlined
def _evict(state: State, chip_is: Record) -> float:
    """Drop the oldest blocks until the rest fit. Returns the HBM cycles spent on write-back."""
    chip, blocks = state.chip[0], state.blocks
    written_bytes = 0.0
    while chip.resident_bytes > chip_is.l2_bytes * chip_is.l2_usable_share:
        oldest = blocks[blocks[0].newer]
        _unlink(blocks, oldest)
        chip.resident_bytes -= oldest.size_bytes
        if oldest.state == DIRTY:
            written_bytes += oldest.size_bytes
        oldest.state = ABSENT
    chip.hbm_written_bytes += written_bytes
    return written_bytes * chip_is.hbm_write_cost / chip_is.hbm_bytes_per_cycle


@inlined
def _touch(
    state: State,
    chip_is: Record,
    tensor: Record,
    first_byte: int,
    rows: int,
    width: int,
    now: float,
    is_store: bool,
    overfetch: float,
) -> tuple[float, float, float, int]:
    """Use a rectangle of a tensor.

    Returns the share that it fetches, the share that others are still fetching, when all of it is
    in L2, and its last block.
    """
    chip, blocks = state.chip[0], state.blocks
    top = first_byte // tensor.row_bytes
    left = first_byte - top * tensor.row_bytes
    if left + width > tensor.row_bytes:  # a run that wraps around: take its rows whole
        rows += (left + width - 1) // tensor.row_bytes
        left, width = 0, tensor.row_bytes
    bottom, right = min(top + rows, tensor.rows), left + width
    fetched_bytes, awaited_bytes, arrives, number = 0, 0, now, 0
    block_top = top // tensor.block_rows
    first_across = left // tensor.block_bytes
    while block_top * tensor.block_rows < bottom:
        row = block_top * tensor.block_rows
        height = min(tensor.block_rows, tensor.rows - row)
        rows_used = min(bottom, row + height) - max(top, row)
        across = first_across
        while across * tensor.block_bytes < right:
            column = across * tensor.block_bytes
            block_width = min(tensor.block_bytes, tensor.row_bytes - column)
            number = tensor.first_block + block_top * tensor.blocks_across + across
            block = blocks[number]
            columns_used = min(right, column + block_width) - max(left, column)
            present = block.state != ABSENT
            if present:
                _unlink(blocks, block)
                _make_newest(blocks, number)
            else:
                block.size_bytes, block.arrives = rows_used * columns_used, 0.0
                if is_store or not tensor.bypass:
                    block.state, block.size_bytes = CLEAN, height * block_width
                    chip.resident_bytes += block.size_bytes
                    _make_newest(blocks, number)
                hbm_cycles = 0.0
                if not is_store:
                    # Each row opens a DRAM page, unless its left neighbour is being read too.
                    pages = block_width / chip_is.dram_page_bytes
                    follows = block_width == tensor.row_bytes or (
                        across > 0
                        and blocks[number - 1].arrives > now - chip_is.miss_latency_cycles
                    )
                    extra_pages = 0.0 if follows else max(0.0, 1.0 - pages)
                    read_bytes = block.size_bytes * overfetch
                    cost_bytes = read_bytes + height * extra_pages * chip_is.page_open_bytes
                    hbm_cycles = cost_bytes / chip_is.hbm_bytes_per_cycle
                    chip.hbm_read_bytes += read_bytes
                    # A store is charged when its core reaches it, which may be ahead of the
                    # loads; so only loads move the queue's clock forward.
                    chip.hbm_free = max(chip.hbm_free, now)
                hbm_cycles += _evict(state, chip_is)
                chip.hbm_free += hbm_cycles
                chip.hbm_busy += hbm_cycles
                if hbm_cycles > 0:
                    arrives = max(arrives, chip.hbm_free)
                if not is_store:
                    block.arrives = chip.hbm_free + chip_is.miss_latency_cycles
            if is_store:
                if block.state != ABSENT:
                    block.state = DIRTY
            else:
                if not present:
                    fetched_bytes += rows_used * columns_used
                elif block.arrives > now:
                    awaited_bytes += rows_used * columns_used
                arrives = max(arrives, block.arrives - chip_is.miss_latency_cycles)
            across += 1
        block_top += 1
    size_bytes = (bottom - top) * width
    return fetched_bytes / size_bytes, awaited_bytes / size_bytes, arrives, number


@inlined
def _crowd(state: State, core: int, tensor: int, block: int) -> int:
    """How many cores read along with this one. A line serves them in turn, so they keep in step:
    those on the block that it leaves count too, as they are about to follow."""
    last = state.last_read[core, tensor]
    followers = state.blocks[last].readers if last else 0
    state.blocks[last].readers -= 1
    state.blocks[block].readers += 1
    state.last_read[core, tensor] = block
    return max(followers, state.blocks[block].readers)


@inlined
def _lines_per_burst(first_byte: int, burst_bytes: int, pitch_bytes: int, line_bytes: int) -> float:
    """The mean over bursts that start `pitch_bytes` apart, and so at every multiple of `step`."""
    step = (pitch_bytes | line_bytes) & -(pitch_bytes | line_bytes)
    return 1 + (((first_byte & (step - 1)) + burst_bytes - 1) & -step) / line_bytes


@inlined
def transfer(
    state: State,
    chip_is: Record,
    core: int,
    remote: Pointer,
    memory: int,
    indexed: bool,
    is_store: bool,
    now: float,
) -> tuple[float, float, int]:
    """Time a copy whose global side is resolved in row 0, and its buffer side in row 1.

    Returns the cycles for which it holds its pipe, its latency after that, and how many hardware
    instructions it takes.
    """
    chip, tensor = state.chip[0], state.tensors[remote[isa.TENSOR]]
    element_bytes = remote[isa.ELEMENT_BYTES]
    view = row_of(state.resolved, 0)
    # L1 holds columns of 32 B blocks. Data stored that way is copied; the rest is converted.
    fractal = memory == isa.L1 and view[3] * element_bytes == isa.BLOCK_BYTES
    fractal &= view[STRIDE + 2] == view[3]
    if not indexed:
        merge_axes(state.resolved, 1 if fractal else 2)
    outer, middle, rows, burst = view[0], view[1], view[2], view[3]
    outer_step, middle_step, pitch = view[STRIDE], view[STRIDE + 1], view[STRIDE + 2]
    if burst > 1 and view[STRIDE + 3] != 1:  # no two elements are neighbours
        outer, middle, rows, burst = outer * middle, rows, burst, 1
        outer_step, middle_step, pitch = middle_step, pitch, view[STRIDE + 3]
    first_byte, burst_bytes = view[FIRST] * element_bytes, burst * element_bytes
    pitch_bytes = pitch * element_bytes if rows > 1 or indexed else 0
    size_bytes, bursts = view[COUNT] * element_bytes, outer * middle * rows

    line_bytes = int(chip_is.line_bytes)
    lines = bursts * _lines_per_burst(first_byte, burst_bytes, pitch_bytes, line_bytes)
    # A line that two bursts straddle is fetched for each. Shorter bursts share their line.
    overfetch = lines * line_bytes / (bursts * max(burst_bytes, line_bytes))
    together = rows if pitch_bytes == tensor.row_bytes and not indexed else 1
    fetched, awaited, arrives, block = 0.0, 0.0, now, 0
    for i in range(outer):
        for j in range(middle):
            for row in range(0, rows, together):
                start = first_byte + (i * outer_step + j * middle_step) * element_bytes
                if indexed:  # timing has no values, so rows are taken to be spread evenly
                    chip.indexed_rows += 1
                    start += chip.indexed_rows * 2654435761 % tensor.rows * tensor.row_bytes
                else:
                    start += row * pitch_bytes
                start = min(max(start, 0), tensor.elements * element_bytes - 1)
                own, others, ready, block = _touch(
                    state, chip_is, tensor, start, together, burst_bytes, now, is_store, overfetch
                )
                fetched += own * together / bursts
                awaited += others * together / bursts
                arrives = max(arrives, ready)

    missing = fetched + awaited
    if is_store:
        from_l0c = memory == isa.L0C
        rate = chip_is.l0c_store_bytes_per_cycle if from_l0c else chip_is.ub_store_bytes_per_cycle
        miss_line_cycles, latency = 0.0, chip_is.store_latency_cycles
        chip.stored_bytes += size_bytes
    else:
        to_l1 = memory == isa.L1
        rate = chip_is.l1_load_bytes_per_cycle if to_l1 else chip_is.ub_load_bytes_per_cycle
        miss_line_cycles = chip_is.miss_line_cycles
        if to_l1 and not fractal:
            miss_line_cycles = chip_is.converted_miss_line_cycles
        latency = chip_is.miss_latency_cycles if missing > 0 else chip_is.hit_latency_cycles
        chip.loaded_bytes += size_bytes
        chip.hit_bytes += size_bytes * (1 - missing)
        chip.l2_free[0] = max(chip.l2_free[0], now)
    hit_cycles = max(size_bytes / rate, lines * chip_is.line_cycles)
    slow_share = fetched + awaited * chip_is.in_flight_share
    cycles = hit_cycles + slow_share * max(0.0, lines * miss_line_cycles - hit_cycles)
    if not is_store:
        crowd = _crowd(state, core, remote[isa.TENSOR], block)
        cycles = max(cycles, lines * crowd * chip_is.shared_line_cycles)
    if (first_byte | pitch_bytes | burst_bytes) & (isa.BLOCK_BYTES - 1):
        cycles += bursts * chip_is.unaligned_burst_cycles

    l2_cycles, channel = size_bytes / chip_is.l2_bytes_per_cycle, int(is_store)
    chip.l2_free[channel] += l2_cycles
    chip.l2_busy[channel] += l2_cycles
    instructions = (
        bursts if indexed else outer * middle * (1 + (rows - 1) // int(chip_is.max_bursts))
    )
    return max(cycles, arrives - now, chip.l2_free[channel] - now), latency, instructions
