"""The vendor's exceptions for a refused launch. Each is also the farm's, so results name a rule."""

from farm.base.errors import FarmError
from farm.device_sim import RuleViolation


class MLIRCompilationError(RuleViolation):
    """The kernel's tiles do not fit a core's buffers."""


class LaunchError(RuleViolation, RuntimeError):
    """The kernel fits, but the device refuses this launch of it."""


TritonError = FarmError
OutOfResources = MLIRCompilationError  # upstream's name, which code that began on a GPU catches
