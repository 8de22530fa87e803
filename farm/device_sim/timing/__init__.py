"""The timing engine: how long a Program takes on a chip. It allocates no tensors."""

from dataclasses import dataclass

import numpy as np

from farm.device_sim import isa
from farm.device_sim.profile import Profile
from farm.device_sim.program import KernelError, Program
from farm.device_sim.timing.engine import schedule
from farm.device_sim.timing.plan import ADDRESS, plan_of
from farm.device_sim.timing.state import State, constants_of, start_state

__all__ = ["PIPE_NAMES", "Timing", "time_program"]

# As msprof names them: (kind of core, pipe) -> name.
PIPE_NAMES = {
    (kind, isa.PIPES.index(pipe)): f"{prefix}_{pipe}"
    for kind, prefix, pipes in (
        (isa.CUBE_KIND, "aic", ("scalar", "mte2", "mte1", "mac", "fixpipe", "mte3")),
        (isa.VECTOR_KIND, "aiv", ("scalar", "mte2", "vec", "mte3")),
    )
    for pipe in pipes
}
# A copy pipe looks busy while it waits, so `bound` names another resource that is nearly as busy.
_SHARED_QUEUE_MARGIN = 0.85


@dataclass(frozen=True, eq=False)
class Timing:
    """Simulated time, and where it went. Times are in core cycles."""

    cycles: float
    runtime_us: float
    launch_cycles: float
    cube_cores: int
    cores: np.ndarray  # per core: launched, finished, task_cycles; busy and stalled by pipe
    hbm_busy_cycles: float
    l2_busy_cycles: float
    loaded_bytes: int
    stored_bytes: int
    hbm_bytes: int
    l2_hit_ratio: float  # of loaded bytes; those still on their way from HBM are misses
    instructions: int
    events: np.ndarray  # start, end, core, pipe and address of the first `max_events`
    scheduler_busy_cycles: float = 0.0

    def cores_of(self, kind: int) -> np.ndarray:
        return self.cores[self.cube_cores :] if kind else self.cores[: self.cube_cores]

    def pipe_ratios(self) -> dict[str, float]:
        """Each pipe's busy share of its cores' time, for the kinds of core that ran."""
        ratios = {}
        for kind in (isa.CUBE_KIND, isa.VECTOR_KIND):
            cores = self.cores_of(kind)
            if len(cores):
                alive = max(float((cores["finished"] - cores["launched"]).sum()), 1.0)
                for pipe, busy in enumerate(cores["busy"].sum(axis=0).tolist()):
                    if name := PIPE_NAMES.get((kind, pipe)):
                        ratios[name] = busy / alive
        return ratios

    def loads(self) -> dict[str, float]:
        """The cycles that each resource is busy for; for a pipe, on its busiest core."""
        loads = {
            "launch": float(self.cores["launched"].max(initial=self.launch_cycles)),
            "dispatch": max(
                float(self.cores["task_cycles"].max(initial=0)), self.scheduler_busy_cycles
            ),
            "hbm": self.hbm_busy_cycles,
            "l2": self.l2_busy_cycles,
        }
        busiest = [self.cores_of(kind)["busy"].max(axis=0, initial=0).tolist() for kind in (0, 1)]
        return loads | {name: busiest[kind][pipe] for (kind, pipe), name in PIPE_NAMES.items()}

    def bound(self) -> str:
        """The bottleneck: a pipe, or hbm, l2, launch or dispatch."""
        loads = self.loads()
        busiest = max(loads, key=loads.__getitem__)
        if busiest.endswith(("mte2", "mte3", "fixpipe")):
            for other in ("aic_mac", "aiv_vec", "hbm", "l2"):
                if loads[other] >= _SHARED_QUEUE_MARGIN * loads[busiest]:
                    return other
        return busiest


def time_program(
    program: Program, profile: Profile, *, warm: bool = False, max_events: int = 0
) -> Timing:
    """Time one launch. With `warm`, L2 starts as an identical launch left it.

    A launch that records events is stepped plainly, without the plan's short cuts.
    """
    if program.needs_values and program.steering.record is None:
        raise KernelError("values steer this Program, so the value engine must run it first")
    uses = bool(program.cube_cores), bool(program.vector_cores)
    launch_us = profile.launch_us(*uses, program.dispatch, is_cold=not warm)
    launch = (launch_us + program.is_general * profile.library_start_us) * profile.clock_mhz
    earlier = _launch(program, profile, launch, 0, None) if warm else None
    state = _launch(program, profile, launch, max_events, earlier)
    totals = state.shared[0]
    cycles = float(state.cores["finished"].max(initial=launch))
    hit_ratio = float(totals["hit_bytes"] / max(totals["loaded_bytes"], 1))
    return Timing(
        cycles=cycles,
        runtime_us=cycles / profile.clock_mhz,
        launch_cycles=launch,
        cube_cores=program.cube_cores,
        cores=state.cores,
        hbm_busy_cycles=float(totals["hbm_busy"]),
        l2_busy_cycles=float(totals["l2_busy"].max()),
        loaded_bytes=int(totals["loaded_bytes"]),
        stored_bytes=int(totals["stored_bytes"]),
        hbm_bytes=int(totals["hbm_read_bytes"] + totals["hbm_written_bytes"]),
        l2_hit_ratio=min(1.0, max(0.0, hit_ratio)),
        instructions=int(totals["instructions"]),
        scheduler_busy_cycles=float(totals["scheduler_busy"]),
        events=state.events[: totals["events"]],
    )


def _launch(
    program: Program, profile: Profile, launch: float, max_events: int, earlier: State | None
) -> State:
    steps, planned_steps = plan_of(program, short_cuts=not max_events)
    state = start_state(program, planned_steps, profile, launch, max_events, earlier)
    constants = constants_of(profile, launch, program)
    fault, core = schedule(state, constants, steps, program.views, program.cube_cores)
    if fault != isa.FINISHED:
        raise program.fault(fault, core, int(steps[state.cores[core]["step"], ADDRESS]))
    return state
