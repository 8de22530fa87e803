"""A simulated Ascend NPU.

Importing this package does not load Numba; its engines, `timing` and `values`, do.
"""

from farm.device_sim.builder import Builder
from farm.device_sim.profile import Profile, builtin_profiles, load_profile
from farm.device_sim.program import KernelError, KernelFault, Program
from farm.device_sim.rules import RuleViolation
from farm.device_sim.scalars import Index, clipped, maximum, minimum
from farm.device_sim.views import Buffer, TileSpec, View

__all__ = [
    "Buffer",
    "Builder",
    "Index",
    "KernelError",
    "KernelFault",
    "Profile",
    "Program",
    "RuleViolation",
    "TileSpec",
    "View",
    "builtin_profiles",
    "clipped",
    "load_profile",
    "maximum",
    "minimum",
]
