"""Fills memory that no instruction has written yet, so that a skipped tail cannot pass a check.

A tensor is filled a page at a time, just before its first use. The kernel then finds the page in
the host's cache, and the tensor travels to the host's memory only once.
"""

import numpy as np

from farm.device_sim.compiled import Record, compiled, record
from farm.device_sim.stepper import at

# Memory filled with this reads as NaN in every floating dtype, and as a huge number in int32.
POISON = 0x7FFF
PAGE_BYTES = 4096
# A tensor's host address and size, and its pages among the flags of all that wait for poison.
# The other fields are for a tensor that pointers lead into, and pointers.py explains them.
TENSOR = record(
    **dict.fromkeys(("host", "size_bytes", "first_page", "waiting_pages", "is_pointed_to"), "i8"),
    **dict.fromkeys(("windows", "window_count", "writers", "writer_shift"), "i8"),
    **dict.fromkeys(("originals", "kept_pages"), "i8"),
)


@compiled
def poison(address: int, size_bytes: int) -> None:
    for i in range(size_bytes // 2):
        at(address, np.uint16)[i] = POISON
    if size_bytes % 2:
        at(address, np.uint8)[size_bytes - 1] = POISON >> 8


@compiled
def poison_pages(tensor: Record, is_waiting: np.ndarray, start: int, stop: int) -> None:
    """Fill the pages that still wait, among those that hold bytes `start` to `stop` of a tensor."""
    for page in range(start // PAGE_BYTES, (stop + PAGE_BYTES - 1) // PAGE_BYTES):
        if is_waiting[tensor.first_page + page]:
            is_waiting[tensor.first_page + page] = False
            tensor.waiting_pages -= 1
            offset = page * PAGE_BYTES
            poison(tensor.host + offset, min(PAGE_BYTES, tensor.size_bytes - offset))
