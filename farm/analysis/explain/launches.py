"""Explains a script's launch, in the process that made it."""

import linecache
from dataclasses import replace
from functools import partial

from farm.analysis.explain.advice.choosing import tries_of_setters
from farm.analysis.explain.advice.trying import Changes
from farm.analysis.explain.explanation import Explanation, with_figures
from farm.frontends.launching import rehearse
from farm.frontends.session import Launch
from farm.kernels.simulation import ProgramSimulation
from farm.kernels.trust import TRITON_DISPATCH, trust_in_trial
from farm.ops.case import Case
from farm.runs.scripts import SCRIPT_OP

_SINGLE_BUFFERED = (
    "It runs single-buffered, as its tiles do not fit twice, so its copies overlap little else."
)


def explain_launch(launch: Launch, kernel: str) -> Explanation:
    compiled, profile = launch.compiled, launch.call.profile
    assert compiled

    def retiled(changes: Changes) -> ProgramSimulation:
        call = replace(launch.call, tiles=changes, swept_tiles=tuple(changes.values()))
        return _simulation(rehearse(launch.kernel, call))

    shape, dtype = next(zip(launch.call.shapes, launch.call.dtypes, strict=True), ((), ""))
    dispatch = TRITON_DISPATCH if compiled.is_like_board_rows else ""
    trust = trust_in_trial(
        profile, SCRIPT_OP, dispatch, Case(shape, dtype), launch.outcome.min_bytes
    )
    asked = Explanation(
        trial_id=None,
        device=profile.name,
        op=SCRIPT_OP,
        kernel=kernel,
        shape=shape,
        dtype=dtype,
        tile=(),
        loop_order="",
        params={"dispatch": compiled.program.dispatch},
        notes=(_SINGLE_BUFFERED,) * compiled.is_single_buffered,
        **trust.on_board,
        flops=compiled.flops,
        min_bytes=launch.outcome.min_bytes,
    )
    simulation = _simulation(launch)
    trier = partial(tries_of_setters, simulation, retiled)
    return with_figures(asked, simulation, lambda line: linecache.getline(*line), trier)


def _simulation(launch: Launch) -> ProgramSimulation:
    compiled, profile = launch.compiled, launch.call.profile
    assert compiled
    return ProgramSimulation(launch.outcome, compiled.program, profile, anatomy=compiled.anatomy)
