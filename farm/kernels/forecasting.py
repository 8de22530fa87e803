"""What the built-in kernels' forecasts share. They work on arrays, an entry per configuration."""

from typing import Any

import numpy as np

from farm.device_sim import Profile
from farm.ops.case import Configurations


def overlapped(*busy: Any) -> np.ndarray:
    """A little more than the longest, since resources that are nearly as busy delay each other."""
    return sum(np.square(np.square(np.square(np.square(cycles)))) for cycles in busy) ** (1 / 16)


def hbm_cycles(chip: Profile, size_bytes: Any) -> Any:
    return size_bytes * chip.clock_mhz / (chip.hbm_gb_per_s * 1e3)


def scheduler_cycles(chip: Profile, tasks: Any) -> Any:
    return tasks * chip.task_schedule_us * chip.clock_mhz


def cores_asked(each: Configurations, available: int) -> np.ndarray:
    return each.column("cores", lambda cores: available if cores == "all" else cores)


def slots_asked(each: Configurations) -> np.ndarray:
    """Zero stands for `auto`."""
    return each.column("buffers", lambda slots: 0 if slots == "auto" else slots)
