"""Device memory. An address is an integer and is never reused, so a stale one is always caught."""

from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from farm.device_sim.scalars import round_up
from farm.frontends.aclnn.codes import (
    ACL_ERROR_INVALID_PARAM,
    ACL_ERROR_RT_MEMORY_ALLOCATION,
    require,
)

UNWRITTEN = 0xFF  # NaN in every floating type
_ALIGNMENT_BYTES = 512
_FIRST_ADDRESS = 1 << 40


@dataclass(frozen=True)
class _Block:
    size_bytes: int

    @cached_property
    def content(self) -> np.ndarray:
        """The bytes are allocated at first use, as the device may have more than the host."""
        return np.full(self.size_bytes, UNWRITTEN, np.uint8)


class Memory:
    def __init__(self) -> None:
        self.used_bytes = 0
        self._blocks: dict[int, _Block] = {}
        self._starts: list[int] = []  # of freed blocks too
        self._next = _FIRST_ADDRESS

    def allocate(self, size_bytes: int, capacity_bytes: int) -> int:
        taken, free = round_up(size_bytes, _ALIGNMENT_BYTES), capacity_bytes - self.used_bytes
        require(
            taken <= free,
            ACL_ERROR_RT_MEMORY_ALLOCATION,
            f"out of device memory: {taken} B are needed, and {free} of {capacity_bytes} are free",
        )
        address = self._next
        self._next += taken + _ALIGNMENT_BYTES  # an overrun lands in the gap
        self.used_bytes += taken
        self._blocks[address] = _Block(size_bytes)
        self._starts.append(address)
        return address

    def free(self, address: int) -> None:
        require(
            isinstance(address, int) and address in self._blocks,
            ACL_ERROR_INVALID_PARAM,
            "the address did not come from aclrtMalloc, or was freed before",
        )
        self.used_bytes -= round_up(self._blocks.pop(address).size_bytes, _ALIGNMENT_BYTES)

    def free_all(self) -> None:
        self._blocks.clear()
        self.used_bytes = 0

    def check(self, what: str, address: int, size_bytes: int, code: int) -> int:
        """The start of the live block that holds the range."""
        known = isinstance(address, int) and _FIRST_ADDRESS <= address < self._next
        require(known, code, f"{what} is not in device memory")
        start = self._starts[bisect_right(self._starts, address) - 1]
        require(start in self._blocks, code, f"{what} is in memory that was freed")
        room = max(0, start + self._blocks[start].size_bytes - address)
        require(size_bytes <= room, code, f"{what} needs {size_bytes} B, but has {room} B")
        return start

    def bytes_at(self, what: str, address: int, size_bytes: int, code: int) -> np.ndarray:
        start = self.check(what, address, size_bytes, code)
        return self._blocks[start].content[address - start :][:size_bytes]
