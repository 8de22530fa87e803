"""The memory that all cores share: L2, and HBM behind it. Each is a first-come queue.

L2 is tracked in blocks, which are rectangles of a tensor. Its sets are not equally loaded, so
each block falls into one of a few groups of unequal room, which keeps its most recently used ones.
"""

import numpy as np

from farm.device_sim.compiled import Record, inlined
from farm.device_sim.timing.state import ABSENT, CLEAN, DIRTY, L2_GROUPS, SECTORS

SCRAMBLER = 2654435761  # Knuth's multiplicative hash, which spreads successive numbers evenly


@inlined
def _quotient(number: int, reciprocal: float) -> int:
    """Integer division, which is slow, as a multiplication. It is exact from 0 to 2**50."""
    return int((number + 0.5) * reciprocal)


@inlined
def _unlink(blocks: np.ndarray, block: Record) -> None:
    blocks[block.older].newer = block.newer
    blocks[block.newer].older = block.older


@inlined
def _group_of(profile: Record, number: int) -> int:
    return ((number * SCRAMBLER & 0xFFFFFFFF) * L2_GROUPS >> 32) * (profile.l2_imbalance > 0)


@inlined
def _room_bytes(profile: Record, group: int) -> float:
    tilt = profile.l2_imbalance * (2 * group / (L2_GROUPS - 1) - 1)
    share = (1 + tilt) / L2_GROUPS if profile.l2_imbalance > 0 else 1.0
    return profile.l2_bytes * profile.l2_usable_share * share


@inlined
def _make_newest(blocks: np.ndarray, group: int, number: int) -> None:
    head, block = blocks[group], blocks[number]
    block.older, block.newer = head.older, group
    blocks[head.older].newer = number
    head.older = number


@inlined
def _evict(profile: Record, shared: Record, blocks: np.ndarray, group: int) -> float:
    """Drop the oldest blocks until the rest fit. Returns the HBM cycles spent on write-back."""
    written_bytes = 0.0
    while shared.resident_bytes[group] > _room_bytes(profile, group):
        oldest = blocks[blocks[group].newer]
        _unlink(blocks, oldest)
        shared.resident_bytes[group] -= oldest.size_bytes
        if oldest.state == DIRTY:
            written_bytes += oldest.size_bytes
        oldest.state = ABSENT
    shared.hbm_written_bytes += written_bytes
    return written_bytes * profile.hbm_write_cost / profile.hbm_bytes_per_cycle


@inlined
def _pages_opened_per_row(
    profile: Record, tensor: Record, left_neighbour: Record, column: int, width: int, now: float
) -> float:
    """Each row of a block opens a DRAM page. HBM's rate covers the part of the page that is read,
    and this is the rest. Whole rows pay nothing, nor does a block whose neighbour was just read."""
    page_is_open = (width == tensor.row_bytes and not tensor.has_rows_apart) or (
        column > 0 and left_neighbour.arrives > now - profile.miss_latency_cycles
    )
    return 0.0 if page_is_open else max(0.0, 1.0 - width / profile.dram_page_bytes)


@inlined
def _fetch(profile: Record, shared: Record, read_bytes: float, pages: float, now: float) -> float:
    """The HBM cycles of a read, which cannot start before `now`."""
    shared.hbm_read_bytes += read_bytes
    shared.hbm_free = max(shared.hbm_free, now)
    return (read_bytes + pages * profile.page_open_bytes) / profile.hbm_bytes_per_cycle


@inlined
def touch(
    profile: Record, shared: Record, blocks: np.ndarray, tensor: Record,
    first_byte: int, rows: int, width: int, now: float, is_store: bool, overfetch: float,
    miss_cycles_per_byte: float,
) -> tuple[float, float, float, int]:  # fmt: skip
    """Load or store a rectangle of a tensor, `width` bytes wide.

    Returns the share of it that this copy fetches from HBM, the share that other copies are still
    fetching, the time at which HBM has served it, and its last block.
    """
    top = _quotient(first_byte, tensor.per_row_bytes)
    left = first_byte - top * tensor.row_bytes
    if left + width > tensor.row_bytes:  # a burst that runs into later rows takes them whole
        rows += _quotient(left + width - 1, tensor.per_row_bytes)
        left, width = 0, tensor.row_bytes
    bottom, right = min(top + rows, tensor.rows), left + width
    fetched_bytes, awaited_bytes, served, number = 0, 0, now, 0
    down = _quotient(top, tensor.per_block_rows)
    first_across = _quotient(left, tensor.per_block_bytes)
    while down * tensor.block_rows < bottom:
        row = down * tensor.block_rows
        height = min(tensor.block_rows, tensor.rows - row)
        rows_used = min(bottom, row + height) - max(top, row)
        across = first_across
        while across * tensor.block_bytes < right:
            column = across * tensor.block_bytes
            block_width = min(tensor.block_bytes, tensor.row_bytes - column)
            used_bytes = rows_used * (min(right, column + block_width) - max(left, column))
            number = tensor.first_block + down * tensor.blocks_across + across
            block, group = blocks[number], _group_of(profile, number)
            if block.state != ABSENT:
                _unlink(blocks, block)
                _make_newest(blocks, group, number)
                awaited_bytes += used_bytes if block.arrives > now else 0
            else:
                block.size_bytes, block.arrives, hbm_cycles = used_bytes, 0.0, 0.0
                if is_store or not tensor.bypass:
                    block.state, block.size_bytes = CLEAN, height * block_width
                    shared.resident_bytes[group] += block.size_bytes
                    _make_newest(blocks, group, number)
                if not is_store:
                    fetched_bytes += used_bytes
                    pages = height * _pages_opened_per_row(
                        profile, tensor, blocks[number - 1], column, block_width, now
                    )
                    hbm_cycles = _fetch(profile, shared, block.size_bytes * overfetch, pages, now)
                hbm_cycles += _evict(profile, shared, blocks, group)
                shared.hbm_free += hbm_cycles
                shared.hbm_busy += hbm_cycles
                if hbm_cycles > 0:
                    served = max(served, shared.hbm_free)
                if not is_store:
                    # It comes no faster than this core asks for it, so no other core can pass it.
                    fetched = max(shared.hbm_free, now + fetched_bytes * miss_cycles_per_byte)
                    block.arrives = fetched + profile.miss_latency_cycles
            if not is_store:
                served = max(served, block.arrives - profile.miss_latency_cycles)
            elif block.state != ABSENT:
                block.state = DIRTY
            across += 1
        down += 1
    if fetched_bytes + awaited_bytes == 0:
        return 0.0, 0.0, served, number
    size_bytes = (bottom - top) * width
    return fetched_bytes / size_bytes, awaited_bytes / size_bytes, served, number


@inlined
def queue_on_l2(
    profile: Record, shared: Record, size_bytes: int, requests: float, is_store: bool, now: float
) -> float:
    """When L2 has served a copy. Loads and stores have a queue each.

    A store is charged when its core reaches it, which may be ahead of other cores' time. So here,
    and on HBM, only a load moves the queue's clock forward to its own start.
    """
    cycles = max(size_bytes / profile.l2_bytes_per_cycle, requests * profile.l2_request_cycles)
    channel = int(is_store)
    if not is_store:
        shared.l2_free[channel] = max(shared.l2_free[channel], now)
    shared.l2_free[channel] += cycles
    shared.l2_busy[channel] += cycles
    return shared.l2_free[channel]


@inlined
def queue_short_stores(profile: Record, shared: Record, count: int) -> float:
    """L2 reads a sector before it writes a part of it, so such stores also queue with the loads."""
    cycles = count * profile.short_store_cycles
    shared.l2_free[0] += cycles
    shared.l2_busy[0] += cycles
    return shared.l2_free[0]


@inlined
def readers_in_step(
    blocks: np.ndarray, last_read: np.ndarray, core: int, tensor: int, block: int, sector: int
) -> int:
    """Move a core on to a block, and count the cores that read the same sectors of it.

    A sector serves one core at a time, which keeps its readers in step. So the cores on the block
    that this one leaves count too, as they are about to follow.
    """
    last, own = last_read[core, tensor], sector & (SECTORS - 1)
    left, left_sector = blocks[last // SECTORS], last & (SECTORS - 1)
    followers = left.readers[left_sector] if last else 0
    left.readers[left_sector] -= 1
    blocks[block].readers[own] += 1
    last_read[core, tensor] = block * SECTORS + own
    return max(followers, blocks[block].readers[own])
