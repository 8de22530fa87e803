"""What this process's launches share: the chosen device, and who listens to them."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from farm.device_sim import Profile, load_profile
from farm.frontends.kernel import Call, Compiled, JitKernel
from farm.frontends.languages import PRO, TENSOR_LEVEL
from farm.ops.outcome import Outcome


class NeedsValues(BaseException):
    """Something depends on values that were not computed. No `except Exception` may stop this."""

    was_raised = False  # a bare `except` still does

    def __init__(self) -> None:
        NeedsValues.was_raised = True


@dataclass(frozen=True)
class Launch:
    kernel: JitKernel
    call: Call
    compiled: Compiled | None  # None if tracing failed
    outcome: Outcome


@dataclass(frozen=True)
class Tried:
    """What an autotuner found out about one config."""

    config: str
    verdict: str  # "runs", or why it was dropped
    reason: str = ""  # the first sentence of the error that dropped it
    runtime_us: float | None = None
    is_single_buffered: bool = False


@dataclass(frozen=True)
class Tuning:
    kernel: JitKernel
    profile: Profile
    key: str  # the arguments that it holds for
    trials: tuple[Tried, ...]  # of equal times, the first is chosen


tuning_listeners: list[Callable[[Tuning], None]] = []
listeners: list[Callable[[Launch], None]] = []
reported_chips: set[str] = set()  # the digest of each chip profile that the user's code has seen
hazards = "fail"
computes_values = True  # if not, launches are only timed, on tensors that hold no real values
runs_benchmarks = True  # a job only imports a file, and has no use for its `perf_report`
is_cache_warm = False  # each launch finds L2 as an identical one left it
elapsed_us = 0.0  # the simulated time of all launches so far, which events read
_chosen: Profile | None = None
_builtin = cache(load_profile)


def choose_profile(profile: Profile | None) -> None:
    """With None, the chip depends on which languages have been imported."""
    global _chosen
    _chosen = profile


def chosen_profile(default: str = TENSOR_LEVEL.default_device) -> Profile:
    """A process has one chip. Pro needs a 950, so importing it decides for all kernels."""
    return _chosen or _builtin(PRO.default_device if PRO.package in sys.modules else default)


def reported_profile() -> Profile:
    """The chip for the user's code to see. This is noted, as it may choose its tiles by it."""
    reported_chips.add((profile := chosen_profile()).digest)
    return profile
