"""What this process's launches share: the chosen device, and who listens to them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from farm.device_sim import Profile, load_profile
from farm.frontends.kernel import Compiled, JitKernel
from farm.ops.outcome import Outcome


@dataclass(frozen=True)
class Launch:
    kernel: JitKernel
    profile: Profile
    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[str, ...]
    compiled: Compiled | None  # None if tracing failed
    outcome: Outcome


listeners: list[Callable[[Launch], None]] = []
_chosen: Profile | None = None
_builtin = cache(load_profile)


def choose_profile(profile: Profile | None) -> None:
    """With None, each kernel runs on its language's default device."""
    global _chosen
    _chosen = profile


def chosen_profile(default: str) -> Profile:
    return _chosen or _builtin(default)
