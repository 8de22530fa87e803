"""Loads and stores between registers and UB. A tile is flat memory, and offsets count elements."""

from __future__ import annotations

import sys
from typing import Any

from farm.device_sim import View, isa
from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.frontends.pro.register_language.recording import REGISTER_BYTES, recording
from farm.frontends.pro.register_language.registers import (
    Mask,
    Register,
    expect_mask,
    expect_register,
)
from farm.frontends.pro.register_language.words import DataCopyMode, MemBarMode
from farm.frontends.pro.tiles import Address, Storage, Tile, expect
from farm.frontends.pro.vocabulary import DataType, element_type
from farm.frontends.tracing.faults import fault, unsupported

_BLOCK = isa.BLOCK_BYTES


def _located(
    where: Tile | Address, offset: int, advance_bytes: int | None, is_aligned: bool
) -> tuple[Storage, int]:
    """A byte address. With `advance_bytes`, the next use of `where` starts that much further on."""
    if isinstance(offset, list | tuple):
        raise unsupported("an offset of several numbers in vf")
    tile, start = (where.tile, where.offset) if isinstance(where, Address) else (where, 0)
    storage, advanced = expect(tile, "ub"), recording().advanced_bytes
    size = ELEMENT_TYPES[storage.dtype].size_bytes
    address = base = tile.address + start * size
    if advance_bytes is None:
        address += offset * size
    else:
        # A pointer that is kept in a variable has its own position. A pointer that is spelt out
        # in the call goes on from the last use of that address.
        is_named = where is not tile and any(
            variable is where for variable in sys._getframe(2).f_locals.values()
        )
        key = base, id(where) * is_named
        address += advanced.get(key, (where, 0))[1]
        advanced[key] = where, address - base + advance_bytes + offset * size
    if is_aligned and address % _BLOCK:
        raise fault(f"a misaligned access: {address - storage.address} B into {storage.name}")
    return storage, address


def _kind(dist: Any) -> str:
    return "NORM" if dist is None else str(dist.name).partition("_B")[0]


def load_align(
    address: Tile | Address,
    offset: int = 0,
    *,
    dist: Any = None,
    dtype: DataType | None = None,
    post_update: bool = False,
) -> Any:
    call, kind = recording(), _kind(dist)
    storage, first = _located(address, offset, 0 if post_update else None, kind != "BRC")
    result = Register(storage.dtype if dtype is None else element_type(dtype))
    size, count = result.lane_bytes, result.count
    reach = {"BRC": size, "US": REGISTER_BYTES // 2, "NORM": REGISTER_BYTES}.get(
        kind, 2 * REGISTER_BYTES
    )
    call.touch(storage, first, first + reach, writes=False)
    if call.unfenced.find(1, first, min(first + reach, storage.span.stop)) >= 0:
        call.trace.warn(
            f"this loads from {storage.name} after a store to it, with no vf.mem_bar between"
        )
    call.memory_cycles += call.profile.vector_repeat_cycles

    def elements(count: int, step: int, skipped: int = 0) -> View:
        return View("ub", result.lane_type, (count,), (step,), skipped, first)

    if kind == "US":
        for parity in (0, 1):
            call.do("copy", result.lanes(parity, step=2), elements(count // 2, 1))
        return result
    call.do("copy", result.lanes(), elements(count, {"BRC": 0, "NORM": 1}.get(kind, 2)))
    if kind != "DINTLV":
        return result
    odd = Register(result.lane_type)
    call.do("copy", odd.lanes(), elements(count, 2, 1))
    return result, odd


def store_align(
    address: Tile | Address,
    src: Register,
    mask: Mask | None = None,
    offset: int = 0,
    *,
    dist: Any = None,
    data_copy_mode: Any = None,
    block_stride: int | None = None,
    repeat_stride: int = 0,
    post_update: bool = False,
) -> None:
    """Memory is left alone where the mask is off."""
    call, size, mask = recording(), expect_register(src).lane_bytes, expect_mask(mask)
    is_by_blocks = data_copy_mode is DataCopyMode.DATA_BLOCK_COPY
    advance_bytes = repeat_stride * _BLOCK * is_by_blocks if post_update else None
    is_one = _kind(dist) == "FIRST_ELEMENT"
    storage, first = _located(address, offset, advance_bytes, not is_one)
    call.memory_cycles += call.profile.vector_repeat_cycles
    on = ((0, 1, 1),) if is_one else mask.runs(size)
    if on == ():
        return
    # The register is stored as blocks, each of which starts a pitch after the last.
    per_block = _BLOCK // size
    pitch = per_block * (block_stride if is_by_blocks and block_stride is not None else 1)
    count = src.count if on is None else on[-1][0] + (on[-1][1] - 1) * on[-1][2] + 1
    is_lowest = on == ((0, count, 1),)
    blocks = -(-count // per_block)
    if is_lowest and pitch == per_block:
        call.do("copy", View("ub", src.lane_type, (count,), (1,), 0, first), src.lanes(0, count))
    else:
        to = View("ub", src.lane_type, (blocks, per_block), (pitch, 1), 0, first)
        lanes = src.lanes().restride(to.shape, (per_block, 1), 0)
        if is_lowest and count % per_block == 0:
            call.do("copy", to, lanes)
        else:
            mask.choose(to, lanes, to, size)
    last = (blocks - 1) * pitch + (count - 1) % per_block
    call.touch(storage, first, first + (last + 1) * size, writes=True)
    for block in range(blocks):
        start, length = (
            first + block * pitch * size,
            min(_BLOCK, (count - block * per_block) * size),
        )
        call.unfenced[start : start + length] = b"\1" * length


def mem_bar(mode: Any = MemBarMode.VST_VLD) -> None:
    call = recording()
    if mode in (MemBarMode.VST_VLD, MemBarMode.VV_ALL):
        call.unfenced = bytearray(len(call.unfenced))
    call.waiting_cycles += call.profile.vector_start_cycles
