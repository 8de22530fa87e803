"""How far a run is, and how long it may still take."""

import time
from dataclasses import dataclass, field, replace


@dataclass(frozen=True, kw_only=True)
class Progress:
    """How far a run is. With `verify: N`, a "checking" stage follows the "running" one."""

    stage: str
    total: int  # while checking, it grows if checks fail
    done: int = 0  # reused ones included
    reused: int = 0
    compiling: bool = False  # this machine is still compiling the simulator, as a first run does
    run_id: str = field(default="", compare=False)
    rate_per_s: float | None = field(default=None, compare=False)  # of trials that really ran

    @property
    def left_s(self) -> float | None:
        """The time that this stage still needs. It is unknown until results have come twice."""
        return (self.total - self.done) / self.rate_per_s if self.rate_per_s else None


class Pace:
    """Measures each stage's rate from its first result on, so that start-up is left out."""

    def __init__(self) -> None:
        self._first: dict[str, tuple[float, int]] = {}  # the time, and the trials run by then

    def of(self, progress: Progress) -> Progress:
        if not (ran := progress.done - progress.reused):
            return progress
        now_s = time.monotonic()
        first_s, ran_first = self._first.setdefault(progress.stage, (now_s, ran))
        if ran == ran_first or now_s == first_s:
            return progress
        return replace(progress, rate_per_s=(ran - ran_first) / (now_s - first_s))
