"""Replay a board measurement on the simulator."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from farm.board.measurement import Measurement, Prediction, Skipped
from farm.device_sim import Profile, Program, RuleViolation, limits
from farm.device_sim.timing import Timing, time_program
from farm.kernels import kernels_of, tiled_of
from farm.kernels.kernel import Kernel
from farm.kernels.launches import Launches
from farm.kernels.simulation import ProgramSimulation
from farm.kernels.vector.library import LIBRARY
from farm.ops.base import Op
from farm.ops.case import Case
from farm.source_kernels import kernel_for

# Automatic tiles come likeliest first. A huge problem tries fewer, to stay well within a second.
# A large vector op is bound by memory under any of its first tiles, so it needs far fewer.
_SEVERAL_LAUNCHES = "several_launches"
_SEARCH_INSTRUCTIONS = {"cube": 5_000_000, "vector": 300_000}
_MIN_TILES_TRIED = {"cube": 3, "vector": 2}
# A library also walks its tiles to suit L2, and shares a long row of keys between cores.
_LIBRARY_CHOICES = {"swizzle": (4, 8), "kv_splits": (2, 4, 8)}
_MOST_DECODED_QUERIES = 16  # of a request; a library does not share the keys of a longer one


def simulate(program: Program, case: Case, profile: Profile) -> Timing:
    return time_program(program, profile, warm=case.params["cache"] == "warm")


def pipe_times_us(timing: Timing, profile: Profile) -> dict[str, float]:
    """As msprof reports them: each pipe's busy share of its cores' time."""
    running_us = (timing.cycles - timing.launch_cycles) / profile.clock_mhz
    return {pipe: ratio * running_us for pipe, ratio in timing.pipe_ratios().items()}


def program_of(measurement: Measurement, case: Case) -> Program:
    """A row with no tile is the vendor's, so it runs the op's library kernel if there is one."""
    op, profile = measurement.op, measurement.profile
    if measurement.program:
        return measurement.program
    name = measurement.kernel or (tiled_of(op).name if measurement.case.tile else LIBRARY)
    built = _kernel_of(op, name, case).build_alone(case, profile)
    if isinstance(built, Launches):
        raise RuleViolation(_SEVERAL_LAUNCHES, "a row is compared with one Program")
    assert isinstance(built, ProgramSimulation), "rows of the AI CPU are skipped as they are read"
    return built.program


def _kernel_of(op: Op, name: str, case: Case) -> Kernel:
    return kernel_for(kernels_of(op).get(name, tiled_of(op)), case)


def predict(measurement: Measurement, chosen: Case | None = None) -> Prediction | Skipped:
    """With `chosen`, a row with no tile keeps what an earlier prediction chose for it."""
    try:
        timing, case = _fastest(measurement, [chosen]) if chosen else _best(measurement)
    except RuleViolation as violation:
        reason = f"refused by the rule {violation.rule}"
        if violation.rule == limits.INSTRUCTION_RULE:
            reason = f"over the limit of {limits.MAX_INSTRUCTIONS:,} instructions in a row"
        elif violation.rule == _SEVERAL_LAUNCHES:
            reason = "its kernel makes several launches"
        return Skipped(measurement.place, reason, measurement.launches, measurement.total_us)
    pipes = pipe_times_us(timing, measurement.profile)
    return Prediction(
        measurement, case, timing.runtime_us * measurement.scale, pipes, timing.bound()
    )


def _best(measurement: Measurement) -> tuple[Timing, Case]:
    case, profile = measurement.case, measurement.profile
    if measurement.is_configured:
        return _fastest(measurement, [case])
    kernel = _kernel_of(measurement.op, LIBRARY, case)
    best = _fastest(
        measurement, (replace(case, tile=tile) for tile in kernel.auto_tiles(case, profile))
    )
    for name, values in _LIBRARY_CHOICES.items():
        if name == "kv_splits" and name in kernel.choices and case.shape[2] > _MOST_DECODED_QUERIES:
            continue
        if name in kernel.choices and case.params[name] == kernel.choices[name].default:
            others = (replace(best[1], params={**best[1].params, name: value}) for value in values)
            with suppress(RuleViolation):
                best = min(best, _fastest(measurement, others), key=_cycles)
    return best


def _fastest(measurement: Measurement, cases: Iterable[Case]) -> tuple[Timing, Case]:
    tried, steps = [], 0
    for case in cases:
        program = program_of(measurement, case)
        tried.append((simulate(program, case, measurement.profile), case))
        kind = "cube" if program.cube_cores else "vector"
        steps += tried[-1][0].instructions
        if steps > _SEARCH_INSTRUCTIONS[kind] and len(tried) >= _MIN_TILES_TRIED[kind]:
            break
    return min(tried, key=_cycles)


def _cycles(tried: tuple[Timing, Case]) -> float:
    return tried[0].cycles
