"""Undoes and compares what a launch writes, at a cost that follows the pages that it touches."""

from collections.abc import Iterator

import numpy as np

from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.device_sim.scalars import ceil_div
from farm.device_sim.values.poison import PAGE_BYTES


class Journal:
    def __init__(self, memory: np.ndarray, dtype: str, record: np.void) -> None:
        """From now on, the engine keeps each page of the bytes `memory` before it writes there."""
        self._memory, self._dtype = memory, ELEMENT_TYPES[dtype]
        # The host gives these two a page only once it is written.
        self._originals, self._noted = np.empty_like(memory), np.empty_like(memory)
        self._is_kept = np.zeros(ceil_div(len(memory), PAGE_BYTES), bool)
        self._is_noted = self._is_kept.copy()
        record["originals"], record["kept_pages"] = (
            self._originals.ctypes.data,
            self._is_kept.ctypes.data,
        )

    def undo(self) -> None:
        for pages in _stretches(self._is_kept):
            self._memory[pages] = self._originals[pages]

    def note(self) -> None:
        self._is_noted = self._is_kept.copy()
        for pages in _stretches(self._is_noted):
            self._noted[pages] = self._memory[pages]

    def is_as_noted(self) -> bool:
        parts = ((self._is_noted, self._noted), (self._is_kept & ~self._is_noted, self._originals))
        return all(
            self._are_equal(self._memory[pages], expected[pages])
            for flags, expected in parts
            for pages in _stretches(flags)
        )

    def _are_equal(self, found: np.ndarray, expected: np.ndarray) -> bool:
        """Compare bytes, but for the sign of a float's zero, which a product with 0 takes over."""
        if np.array_equal(found, expected):
            return True
        if not self._dtype.is_float or len(found) % self._dtype.size_bytes:
            return False
        a, b = (part.view(f"u{self._dtype.size_bytes}") for part in (found, expected))
        return not ((a | b)[a != b] << 1).any()


def _stretches(flags: np.ndarray) -> Iterator[slice]:
    """The bytes of each run of flagged pages."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)) * PAGE_BYTES
    return map(slice, edges[::2], edges[1::2])
