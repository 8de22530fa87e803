"""Host memory by address, for engines that run as plain Python. No bounds are checked."""

import ctypes
from typing import Any

import numpy as np


def read(address: int, element: Any, count: int) -> np.ndarray:
    return np.frombuffer(ctypes.string_at(int(address), int(count) * element().itemsize), element)


def write(address: int, numbers: np.ndarray) -> None:
    ctypes.memmove(int(address), numbers.tobytes(), numbers.nbytes)


class PlainPointer:
    def __init__(self, address: int, element: Any) -> None:
        self.address, self.element, self.step = address, element, element().itemsize

    def __getitem__(self, index: int) -> Any:
        return read(self.address + index * self.step, self.element, 1)[0]

    def __setitem__(self, index: int, number: Any) -> None:
        write(self.address + index * self.step, np.array(number).astype(self.element))
