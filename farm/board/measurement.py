"""A time from a board, in the job's vocabulary."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from farm.device_sim import Profile, Program
from farm.ops.base import Op
from farm.ops.case import Case


@dataclass(frozen=True, kw_only=True)
class Measurement:
    place: str  # file:line, for messages
    series: str  # rows that can be compared: one board, one harness
    source: str = ""  # rows that are left out of a fit together; empty: the series
    profile: Profile  # the chip that it was measured on
    op: Op
    case: Case  # with no tile, it stands for the vendor's kernel: see predict.py
    time_us: float
    pipe_us: Mapping[str, float] = field(default_factory=dict)  # by msprof name: aic_mac, ...
    weight: float = 1.0  # in a fit; 0 if only its place in the order can be trusted
    kernel: str = ""  # by name; empty: the op's default, or its library kernel if there is no tile
    program: Program | None = None  # of a user's kernel, which is traced only once
    scale: float = 1.0  # a launcher's time over that of `program`, which is its longest launch
    trial_id: str | None = None
    # A profiler's launches of one problem are one measurement, whose time is their median.
    launches: int = 1
    total_us: float = 0.0
    name: str = ""  # the profiler's, for the kernel
    does_more: bool = False  # the board's kernel has work that the case lacks

    @property
    def is_configured(self) -> bool:
        """Whether we know how the board's kernel was tiled."""
        return bool(self.case.tile or self.program)


@dataclass(frozen=True)
class Skipped:
    """A row that the farm cannot express."""

    place: str
    reason: str  # without the row's own values where possible, so that rows can be counted by it
    rows: int = 1
    total_us: float = 0.0  # the time of these rows, if they are a profiler's


@dataclass(frozen=True)
class Prediction:
    measurement: Measurement
    case: Case  # as simulated: with the tile and params that were chosen, if any were
    time_us: float  # simulated
    pipe_us: Mapping[str, float]
    bound: str

    @property
    def error(self) -> float:
        """Signed and relative: 0.1 is 10% slower than the board."""
        return self.time_us / self.measurement.time_us - 1
