"""Replay a board measurement on the simulator."""

from dataclasses import replace

from farm.analysis.calibration.measurement import Measurement, Prediction, Skipped
from farm.device_sim import Profile, Program, RuleViolation, limits
from farm.device_sim.timing import Timing, time_program
from farm.ops.case import Case

# Automatic tiles come likeliest first. A huge problem tries fewer, to stay within about a second.
_SEARCH_TILE_STEPS = 20_000_000
_MIN_TILES_TRIED = 3


def simulate(program: Program, case: Case, profile: Profile) -> Timing:
    return time_program(program, profile, warm=case.params["cache"] == "warm")


def pipe_times_us(timing: Timing, profile: Profile) -> dict[str, float]:
    """As msprof reports them: each pipe's busy share of its cores' time."""
    running_us = (timing.cycles - timing.launch_cycles) / profile.clock_mhz
    return {pipe: ratio * running_us for pipe, ratio in timing.pipe_ratios().items()}


def predict(measurement: Measurement) -> Prediction | Skipped:
    op, profile = measurement.op, measurement.profile
    tiles = (
        [measurement.case.tile]
        if measurement.case.tile
        else op.auto_tiles(measurement.case, profile)
    )
    tried: list[tuple[Timing, Case]] = []
    steps = 0
    for tile in tiles:
        case = replace(measurement.case, tile=tile)
        try:
            program = op.build(case, profile)
        except RuleViolation as violation:
            if violation.rule == limits.INSTRUCTION_RULE:
                reason = f"over the limit of {limits.MAX_INSTRUCTIONS:,} instructions in a row"
                return Skipped(measurement.place, reason)
            return Skipped(measurement.place, f"refused by the rule {violation.rule}")
        tried.append((simulate(program, case, profile), case))
        steps += tried[-1][0].instructions
        if steps > _SEARCH_TILE_STEPS and len(tried) >= _MIN_TILES_TRIED:
            break
    timing, case = min(tried, key=lambda pair: pair[0].cycles)
    return Prediction(
        measurement, case, timing.runtime_us, pipe_times_us(timing, profile), timing.bound()
    )
