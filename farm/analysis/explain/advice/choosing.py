"""Chooses what to try for each kind of kernel, and what to say if nothing is faster."""

from collections.abc import Callable
from typing import Any

import numpy as np

from farm.analysis.explain.advice.block_losses import block_advice, has_costly_scalar_loop
from farm.analysis.explain.advice.block_sizes import try_block_sizes
from farm.analysis.explain.advice.losses import advice_from_losses
from farm.analysis.explain.advice.setters import try_setters
from farm.analysis.explain.advice.trying import Changes, Tried, Tries
from farm.analysis.explain.by_source import BySource
from farm.analysis.explain.subject import Subject
from farm.analysis.explain.timeline import Timeline
from farm.base.text import counted
from farm.jobs.kernel_space import KernelSpace
from farm.kernels.launches import Launches
from farm.kernels.simulation import ProgramSimulation, Simulation
from farm.ops.case import Case
from farm.ops.tile_forms import size_rows
from farm.search.space import Axis, Space
from farm.user_code.kernel import UserKernel

# From the explained launch's figures and lines, it times the changes that are worth a try.
Trier = Callable[[Tried, BySource | None], Tries | None]


def advice(
    simulation: ProgramSimulation, timeline: Timeline, source: BySource | None, trier: Trier
) -> str | None:
    timing, profile, anatomy = timeline.timing, simulation.profile, simulation.anatomy
    start = Tried.of(simulation, timing.runtime_us, timing.loaded_bytes + timing.stored_bytes)
    tries = None if source and has_costly_scalar_loop(source) else trier(start, source)
    if tries and (change := tries.advice()):
        return change
    count = tries.count if tries else 0
    no_gain = f"None of {counted(count, 'other configuration')} tried was clearly faster."
    if not (source and anatomy):
        return f"No change. {no_gain}" if count else None
    if anatomy.blocking:
        from_losses = block_advice(source, timeline, profile, anatomy.blocking)
    else:
        from_losses = advice_from_losses(source, timeline, profile)
    return f"{from_losses} {no_gain}" if count else from_losses


def tries_of_trial(
    subject: Subject, simulation: Simulation, start: Tried, source: BySource | None
) -> Tries | None:
    """Only a setter's tile cannot change what a user's kernel computes, so all else is checked."""
    kernel, case, chip = subject.kernel, subject.case, subject.profile
    if isinstance(simulation, Launches):
        start = Tried.of_launches(simulation)
    if not isinstance(kernel, UserKernel):
        return _tries_of_built_in(subject, start)
    if isinstance(simulation, ProgramSimulation) and source and source.setters:
        return tries_of_setters(simulation, subject.build_with, start, source)
    tries = Tries(start, subject.build_with, subject.passes_with)
    if "tile" in kernel.facts.defaults:
        proposed = kernel.auto_tiles(case, chip)
        axis = Axis.of_tiles(size_rows(kernel.tile_form, proposed), is_ranked=True)
        tries.search(Space([axis], preview=tuple), lambda point: {"tile": proposed[point[0]]})
    elif isinstance(simulation, Launches):
        try_block_sizes(tries, kernel, case, simulation)
    return tries


def _tries_of_built_in(subject: Subject, start: Tried) -> Tries:
    """A short search of all that a guided sweep of its problem chooses, under the same target."""
    tries = Tries(start, subject.build_with)
    free, own = KernelSpace.free(subject.kernel, subject.case, subject.profile), _axes(subject.case)

    def changes_at(point: np.ndarray) -> Changes:
        return {name: new for name, new in _axes(free.case(point)).items() if new != own[name]}

    tries.search(free.space, changes_at)
    return tries


def _axes(case: Case) -> dict[str, Any]:
    return {"tile": case.tile, "loop_order": case.loop_order, **case.params}


def tries_of_setters(
    simulation: ProgramSimulation,
    build: Callable[[Changes], Simulation],
    start: Tried,
    source: BySource | None,
) -> Tries | None:
    if not (source and source.setters and simulation.anatomy):
        return None
    tries = Tries(start, build)
    try_setters(tries, source.setters, simulation.anatomy, simulation.profile)
    return tries
