"""A call that makes several launches, one after another."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from farm.kernels.simulation import ProgramSimulation, Simulation
from farm.ops.outcome import Outcome


@dataclass(frozen=True)
class Launches(Simulation):
    """`known` is the whole outcome but for its verdict."""

    longest: ProgramSimulation | None  # the launch that an explanation is about

    def timed(self) -> Outcome:
        return self.known


def in_sequence(outcomes: Sequence[Outcome]) -> Outcome:
    """Their times and traffic, added up."""

    def total(figure: Callable[[Outcome], Any]) -> Any:
        return sum(figure(outcome) or 0 for outcome in outcomes)

    def share(ratio: Callable[[Outcome], float | None], weight: Callable[[Outcome], Any]) -> float:
        return float(total(lambda each: (ratio(each) or 0) * weight(each)) / (total(weight) or 1))

    bound_us = defaultdict[str, float](float)
    for outcome in outcomes:
        bound_us[str(outcome.bound)] += outcome.runtime_us or 0
    pipes = dict.fromkeys(pipe for outcome in outcomes for pipe in outcome.pipe_ratios)
    return Outcome(
        status="unchecked",
        runtime_us=total(lambda each: each.runtime_us),
        launch_us=total(lambda each: each.launch_us),
        cycles=total(lambda each: each.cycles),
        bytes=total(lambda each: each.bytes),
        hbm_bytes=total(lambda each: each.hbm_bytes),
        bound=max(bound_us, key=bound_us.__getitem__),
        l2_hit_ratio=share(lambda each: each.l2_hit_ratio, lambda each: each.bytes or 0),
        pipe_ratios={
            pipe: share(partial(_pipe_ratio, pipe), lambda each: each.runtime_us) for pipe in pipes
        },
    )


def _pipe_ratio(pipe: str, outcome: Outcome) -> float | None:
    return outcome.pipe_ratios.get(pipe)
