"""Works out from a profiler's rows which chip they ran on, and at what clock."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from statistics import median

from farm.base.errors import InputError
from farm.board.profiler.launch import cell, number
from farm.board.times.sheet import Row
from farm.device_sim import Profile, builtin_profiles, load_profile
from farm.device_sim.scalars import ceil_div
from farm.kernels.handover import HALVES
from farm.kernels.kernel import DEFAULT_DEVICE

_SAME_CLOCK = 0.015  # clocks that differ by less are taken to be equal
_CLOCK_STEP_MHZ = 10
# A launch of more blocks than cores takes turns, which at least halves the clock that it shows.
_LEAST_CLOCK_SHARE = 0.7


@dataclass(frozen=True)
class Shown:
    vector_cores: int  # the most that a launch used; 0 if none says
    clock_mhz: float | None

    def __str__(self) -> str:
        parts = [f"{self.vector_cores} vector cores"] * bool(self.vector_cores)
        return " at ".join([*parts, *([f"{self.clock_mhz:.0f} MHz"] if self.clock_mhz else [])])

    def likeliest(self) -> Profile:
        """A board may run above its rated clock, so the nearest rating below it is preferred."""
        if not self.vector_cores and not self.clock_mhz:
            return load_profile(DEFAULT_DEVICE)
        chips = [chip for chip in _chips() if chip.vector_cores >= self.vector_cores]
        if self.has_all_cores:
            chips = [chip for chip in chips if chip.vector_cores == self.vector_cores]
        if not (clock_mhz := self.clock_mhz):
            return chips[0]
        chip = min(chips, key=lambda near: self._distance(near, clock_mhz))
        if self._has_clock_of(chip):
            return chip
        return load_profile(f"{chip.name}@{round(clock_mhz / _CLOCK_STEP_MHZ) * _CLOCK_STEP_MHZ}")

    def contradicts(self, chip: Profile) -> bool:
        is_too_small = chip.vector_cores < self.vector_cores
        is_too_large = self.has_all_cores and chip.vector_cores > self.vector_cores
        return is_too_small or is_too_large or not self._has_clock_of(chip)

    @property
    def has_all_cores(self) -> bool:
        return any(chip.vector_cores == self.vector_cores for chip in _chips())

    def _has_clock_of(self, chip: Profile) -> bool:
        return not self.clock_mhz or abs(self.clock_mhz / chip.clock_mhz - 1) < _SAME_CLOCK

    def _distance(self, chip: Profile, clock_mhz: float) -> tuple[bool, bool, float]:
        is_other = not self._has_clock_of(chip)
        return (
            is_other,
            is_other and chip.clock_mhz > clock_mhz,
            is_other * abs(chip.clock_mhz - clock_mhz),
        )


@cache
def _chips() -> list[Profile]:
    """The default first, then plain names before those with a part number."""
    return list(map(load_profile, dict.fromkeys([DEFAULT_DEVICE, *builtin_profiles()])))


def shown_by(rows: Iterable[Row]) -> Shown:
    most = max(chip.vector_cores for chip in _chips())
    every = [launch for launch in map(_cores_and_clock, rows) if launch[0]]
    launches = [
        launch for launch in every if launch[0] <= most and not 0 < launch[1] < _least_mhz()
    ]
    if not launches and (in_turns := _from_turns(every)):
        return in_turns
    launches = launches or [launch for launch in every if launch[0] <= most]
    if clocks := sorted(clock for _, clock in launches if clock):
        least_mhz = _LEAST_CLOCK_SHARE * clocks[len(clocks) * 3 // 4]
        launches = [(cores, clock) for cores, clock in launches if not 0 < clock < least_mhz]
        clocks = [clock for clock in clocks if clock >= least_mhz]
    return Shown(
        max((cores for cores, _ in launches), default=0), median(clocks) if clocks else None
    )


def _least_mhz() -> float:
    return _LEAST_CLOCK_SHARE * min(chip.clock_mhz for chip in _chips())


def _from_turns(launches: Sequence[tuple[int, float]]) -> Shown | None:
    """A launch whose blocks take n turns on the cores shows an nth of the clock."""
    timed = [(blocks, clock_mhz) for blocks, clock_mhz in launches if clock_mhz]
    for chip in _chips() if timed else ():
        clock_mhz = median(mhz * ceil_div(blocks, chip.vector_cores) for blocks, mhz in timed)
        if not (shown := Shown(chip.vector_cores, clock_mhz)).contradicts(chip):
            return shown
    return None


def _cores_and_clock(row: Row) -> tuple[int, float]:
    """The vector cores that go with a launch's blocks, and its clock in MHz, or 0."""
    blocks = number(row, "Block Dim")
    cube_cycles, vector_cycles = (number(row, f"{kind}_total_cycles") for kind in ("aic", "aiv"))
    kind = (cell(row, "Task Type") or cell(row, "OP Type")).upper()
    # Older files call a vector kernel's core AI_CORE too, so the cycles are asked first.
    is_cube = cube_cycles > 0 or (
        not vector_cycles and kind in ("AI_CORE", "MIX_AIC", "CUBE", "MIX")
    )
    if not (is_cube or vector_cycles or kind in ("AI_VECTOR_CORE", "MIX_AIV", "VECTOR")):
        return 0, 0
    clock_mhz = float(number(row, "Current Freq"))
    with suppress(InputError):
        time_us = row.microseconds("aicore_time(us)" if is_cube else "aiv_time(us)")
        if time_us and blocks:
            clock_mhz = (cube_cycles if is_cube else vector_cycles) / (time_us * blocks)
    cores = blocks * (HALVES if is_cube else 1)
    # OpBasicInfo.csv has no cycles to show turns. There, only the chips of its rating count.
    rated = [chip.vector_cores for chip in _chips() if chip.clock_mhz == number(row, "Rated Freq")]
    return (cores if cores in rated or not rated else min(cores, *rated)), clock_mhz
