"""Registers of 256 B, and the masks that turn their lanes on."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NoReturn

import numpy as np

from farm.device_sim import View
from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.frontends.pro.register_language.recording import REGISTER_BYTES, recording
from farm.frontends.pro.register_language.words import MaskPattern
from farm.frontends.pro.vocabulary import DataType, element_type, number_for
from farm.frontends.tracing.faults import fault, unsupported

Run = tuple[int, int, int]  # of lanes: the first, how many, and the step


class Register:
    def __init__(self, dtype: str) -> None:
        self.owner = recording()
        self._slot, self.lane_type = self.owner.new_slot(), dtype
        self.lane_bytes = ELEMENT_TYPES[dtype].size_bytes
        self.count = REGISTER_BYTES // self.lane_bytes

    def __del__(self) -> None:
        if "_slot" in vars(self):
            self.owner.free_slots.append(self._slot)

    def lanes(self, first: int = 0, count: int | None = None, step: int = 1) -> View:
        count = (self.count - first + step - 1) // step if count is None else count
        return self.owner.lanes(self._slot, self.lane_type, first, count, step)

    def _refuse(self, *_: Any) -> NoReturn:
        raise unsupported("an operator on a register (use vf.add and the like)")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __neg__ = _refuse

    def number(self, scalar: Any) -> float:
        return number_for(self.lane_type, scalar)


class Mask:
    """As on the chip, a mask has a flag for each byte, and a lane uses its first byte's flag.

    Most masks are `known` while tracing, as one run of bytes. A comparison's mask is a register.
    """

    def __init__(self, known: Run | None = None, flags: Register | None = None) -> None:
        self.known, self.flags = known, flags

    def runs(self, lane_bytes: int, on: bool = True) -> tuple[Run, ...] | None:
        """The lanes that are on, or off; None if only the kernel's run will tell."""
        return None if self.known is None else _runs(self.known, lane_bytes, on)

    def choose(self, to: View, on: View | float, off: View | float, lane_bytes: int) -> None:
        """`to` may have fewer lanes than a register."""
        if self.flags is None:
            assert self.known
            self.flags = Register("uint8")
            recording().do("copy", self.flags.lanes(), 0)
            recording().do("copy", self.flags.lanes(*self.known), 1)
        flags = self.flags.lanes(0, int(np.prod(to.shape)), lane_bytes)  # type: ignore[arg-type]
        if len(to.shape) == 2:
            flags = flags.restride(to.shape, (to.shape[1] * lane_bytes, lane_bytes), 0)
        recording().do("select", to, flags, on, off)


class _ByLane(Mask):
    """A mask that was made without a dtype, and so counts the lanes of whatever it is used on."""

    def __init__(self, pattern: Any) -> None:
        super().__init__()
        self._pattern = pattern

    def runs(self, lane_bytes: int, on: bool = True) -> tuple[Run, ...] | None:
        return _known(self._pattern, lane_bytes).runs(lane_bytes, on)

    def choose(self, to: View, on: View | float, off: View | float, lane_bytes: int) -> None:
        _known(self._pattern, lane_bytes).choose(to, on, off, lane_bytes)


class LogicalMask(Mask):
    """A bitwise function of masks. It is worked out where it is used, for the lanes in use."""

    def __init__(self, function: str, a: Mask, b: Mask) -> None:
        super().__init__()
        self._function, self._operands = function, (a, b)

    def choose(self, to: View, on: View | float, off: View | float, lane_bytes: int) -> None:
        registers = Register("uint8"), Register("uint8")
        first, second = (register.lanes(step=lane_bytes) for register in registers)
        for mask, flags in zip(self._operands, (first, second), strict=True):
            mask.choose(flags, 1, 0, lane_bytes)
        recording().do(self._function, first, first, second)
        Mask(flags=registers[0]).choose(to, on, off, lane_bytes)


@lru_cache(maxsize=1024)
def _runs(known: Run, lane_bytes: int, on: bool) -> tuple[Run, ...]:
    flags = np.zeros(REGISTER_BYTES, bool)
    flags[known[0] :: known[2]][: known[1]] = True
    lanes = np.flatnonzero(flags[::lane_bytes] == on)
    if len(steps := set(np.diff(lanes).tolist())) <= 1:
        return ((int(lanes[0]), len(lanes), max(steps, default=1)),) if len(lanes) else ()
    pieces = np.split(lanes, np.flatnonzero(np.diff(lanes) > 1) + 1)
    return tuple((int(piece[0]), len(piece), 1) for piece in pieces)


def _known(pattern: Any, lane_bytes: int) -> Mask:
    """`pattern` is a MaskPattern, or the number of lowest lanes."""
    lanes = REGISTER_BYTES // lane_bytes
    if isinstance(pattern, int):
        return Mask((0, max(0, min(pattern, lanes)), lane_bytes))
    name = pattern.name
    if name in ("M3", "M4"):
        return Mask((0, -(-lanes // int(name[1])), int(name[1]) * lane_bytes))
    shares = {"ALL": lanes, "ALLF": 0, "H": lanes // 2, "Q": lanes // 4}
    return _known(shares[name] if name in shares else int(name.removeprefix("VL")), lane_bytes)


def create_mask(pattern: Any = MaskPattern.ALL, dtype: DataType | None = None) -> Mask:
    recording()
    return (
        _ByLane(pattern)
        if dtype is None
        else _known(pattern, ELEMENT_TYPES[element_type(dtype)].size_bytes)
    )


def update_mask(count: int, dtype: DataType | None = None) -> Mask:
    recording().arithmetic_cycles += recording().profile.vector_repeat_cycles
    return create_mask(int(count), dtype)


def expect_register(given: Any) -> Register:
    if not isinstance(given, Register):
        raise fault(f"a register is needed here, not a {type(given).__name__}")
    return given


def expect_mask(given: Any) -> Mask:
    if given is None:
        return _ByLane(MaskPattern.ALL)
    if not isinstance(given, Mask):
        raise fault(f"a mask is needed here, not a {type(given).__name__}")
    return given
