"""What one call of a launcher did on the device, as its process reports it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from farm.device_sim import Program
from farm.kernels.anatomy import Anatomy
from farm.ops.outcome import Outcome


@dataclass(frozen=True, kw_only=True)
class KernelStep:
    kernel: str  # the jit function's name
    place: str  # the `file:line` that launched it
    language: str
    settings: Mapping[str, Any]  # its grid, and its constants and launch options
    config: Mapping[str, Any]  # those of them that an autotuner or the trial chose
    autotuned: tuple[str, ...]  # the names among those that came from an autotuner's config
    outcome: Outcome
    is_single_buffered: bool
    has_board_data: bool  # kernels of its kind have been compared with a board's times
    ignored_options: tuple[str, ...]


@dataclass(frozen=True)
class StandIn:
    """The built-in op's problem whose time a torch op is charged."""

    op: str
    shape: tuple[int, ...]
    dtype: str = "float32"


@dataclass(frozen=True, kw_only=True)
class TorchStep:
    name: str
    place: str
    stand_in: StandIn | None  # None if the farm cannot time it
    why_untimed: str = ""
    flops: int = 0
    moved_elements: int = 0  # if it rearranges or converts elements, and computes nothing


@dataclass(frozen=True, kw_only=True)
class Called:
    steps: Sequence[KernelStep | TorchStep]
    outputs: Sequence[np.ndarray]  # as the judge takes them
    useful_flops: int | None  # of the launches that a result depends on; None if there is none
    wiring: str = ""  # with the steps' Programs, this hash says all that the call computes
    side_steps: frozenset[int] = frozenset()  # the numbers of those known to feed no result
    longest: tuple[Program, Anatomy] | None = None  # of the launch that took longest
    caught: str = ""  # the error of a launch that failed, and that the launcher went on after
    warnings: tuple[str, ...] = ()
    hint: str = ""  # a likely cause, should the values be wrong
