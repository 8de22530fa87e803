"""What the built-in kernels' forecasts share. They work on arrays, an entry per configuration."""

from typing import Any

import numpy as np

from farm.device_sim import Profile
from farm.ops.case import Configurations


def overlapped(*busy: Any) -> np.ndarray:
    """The time of resources that work at once: over the longest, as they delay each other."""
    return sum(np.square(np.square(np.square(np.square(cycles)))) for cycles in busy) ** (1 / 16)


def cube_macs_per_cycle(chip: Profile, dtype: str) -> float:
    rates = {"float32": chip.cube_float_macs_per_cycle, "int8": chip.cube_int8_macs_per_cycle}
    return rates.get(dtype, chip.cube_half_macs_per_cycle)


def hbm_cycles(chip: Profile, size_bytes: Any) -> Any:
    return size_bytes * chip.clock_mhz / (chip.hbm_gb_per_s * 1e3)


def scheduler_cycles(chip: Profile, tasks: Any) -> Any:
    return tasks * chip.task_schedule_us * chip.clock_mhz


def cores_asked(each: Configurations, available: int) -> np.ndarray:
    return each.column("cores", lambda cores: available if cores == "all" else cores)


def slots_asked(each: Configurations) -> np.ndarray:
    """Each configuration's `buffers`, with zero for `auto`."""
    return each.column("buffers", lambda slots: 0 if slots == "auto" else slots)
