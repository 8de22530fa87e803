"""Why a trial takes the simulated time that it does, or why the device refuses it."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

from farm.analysis.explain.advice.choosing import Trier, advice, tries_of_trial
from farm.analysis.explain.by_source import BySource, SourceReader, by_source
from farm.analysis.explain.subject import Subject, given_subject, stored_subject
from farm.analysis.explain.timeline import Timeline, record
from farm.analysis.explain.trace import write_trace
from farm.base.display import displayed
from farm.base.errors import InputError
from farm.device_sim import Profile, Program, RuleViolation, isa, limits
from farm.device_sim.program import Allocation
from farm.device_sim.timing import PIPE_NAMES, Timing
from farm.devices.built_in_time import automatic_times_us
from farm.kernels.launches import Launches
from farm.kernels.links import LinkSimulation
from farm.kernels.simulation import ProgramSimulation
from farm.kernels.trust import trust_in_trial
from farm.ops.tile_forms import Tile
from farm.store.store import Store

# Below this share of the time, even the busiest resource mostly waits.
_SATURATED_SHARE = 0.6
_NAMED_LINES = 3

_RESOURCES = {
    "launch": "launching the cores",
    "dispatch": "dispatching tasks",
    "hbm": "HBM bandwidth",
    "l2": "L2 bandwidth",
    "scalar": "scalar work and issuing instructions",
    "mte2": "loading from device memory",
    "mte1": "copying from L1 to L0",
    "mac": "cube arithmetic",
    "fixpipe": "writing results out of L0C",
    "vec": "vector arithmetic",
    "mte3": "storing to device memory",
}


@displayed
@dataclass(frozen=True, kw_only=True)
class Explanation:
    """docs/explain.md describes the fields. Times and traffic are None for an invalid trial."""

    trial_id: str | None
    device: str
    op: str
    kernel: str
    shape: tuple[int, ...]
    dtype: str
    tile: Tile
    loop_order: str
    params: Mapping[str, Any]
    notes: tuple[str, ...]
    legal: bool = True
    rule: str | None = None
    reason: str | None = None
    nearest_legal_tile: Tile | None = None
    timing: str = "simulated"
    runtime_us: float | None = None
    board_error: float | None = None
    board_low: float | None = None
    board_high: float | None = None
    launch_us: float | None = None
    bound: str | None = None
    bottleneck: str | None = None
    flops: int | None = None
    bytes: int | None = None
    hbm_bytes: int | None = None
    min_bytes: int | None = None
    l2_hit_ratio: float | None = None
    buffers: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    pipes: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    cores: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    # But for the advice, these are only for a kernel that has a source.
    lines: tuple[Mapping[str, Any], ...] = ()
    setters: tuple[Mapping[str, Any], ...] = ()
    tasks: int | None = None
    waits: Mapping[str, float] = field(default_factory=dict)
    spills: tuple[Mapping[str, Any], ...] = ()
    scalar_loops: tuple[Mapping[str, Any], ...] = ()
    advice: str | None = None
    launches: tuple[Mapping[str, Any], ...] = ()  # of a launcher
    _timeline: Timeline | None = field(default=None, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Every field, as `--format json` prints them."""
        return {f.name: getattr(self, f.name) for f in fields(self) if not f.name.startswith("_")}


def explain(
    trial: str | None = None,
    *,
    run: str | None = None,
    store: str | Path | None = None,
    op: str | None = None,
    shape: str | Sequence[int] | None = None,
    dtype: str | None = None,
    tile: str | Sequence[Any] | None = None,
    loop_order: str | None = None,
    kernel: str | None = None,
    params: Mapping[str, Any] | None = None,
    device: str | Path | None = None,
    trace: str | Path | None = None,
) -> Explanation:
    """Time a stored trial again, or the one that `op`, `shape` and the rest describe.

    Without a tile, this picks the fastest automatic one. `trace` names a file to write for
    Perfetto. Bad input raises InputError; a trial that the device refuses does not.
    """
    rest: dict[str, Any] = {"dtype": dtype, "tile": tile, "loop_order": loop_order}
    rest |= {"kernel": kernel, "params": params or None}
    if trial is not None:
        given = [n for n, value in ({"op": op, "shape": shape} | rest).items() if value is not None]
        if given:
            raise InputError(f"a stored trial has its own {given[0]}: give one or the other")
        subject = stored_subject(trial, run, Store(store), device)
    elif run is not None:
        raise InputError("a run says which row of a stored trial is meant; give the trial's id")
    elif op is None or shape is None:
        raise InputError(
            "give a trial's id, or an op and a shape: farm explain --op softmax --shape 512x1024"
        )
    else:
        subject = given_subject(op=op, shape=shape, device=device, **rest)
    with subject.inspector:
        found = _explained(_with_best_tile(subject) if subject.wants_best_tile else subject)
    if trace is None:
        return found
    why = "it does not use the AI cores' pipes" if found.legal else "an invalid trial does not run"
    note = f"No trace was written: {why}."
    if found._timeline:
        title = f"{found.op} {list(found.shape)} {found.dtype} on {found.device}"
        note = write_trace(found._timeline, Path(os.path.expanduser(trace)), title)
    return replace(found, notes=(*found.notes, note))


def _with_best_tile(subject: Subject) -> Subject:
    kernel, case, profile = subject.kernel, subject.case, subject.profile
    if not any(times_us := automatic_times_us(kernel, case, profile)):
        return replace(subject, case=replace(case, tile=kernel.auto_tiles(case, profile)[0]))
    note = f"The tile is the fastest automatic one, of {len(times_us)} tried."
    fastest = min(times_us, key=times_us.__getitem__)
    return replace(subject, case=replace(case, tile=fastest), notes=(note,))


def _explained(subject: Subject) -> Explanation:
    kernel, case, profile = subject.kernel, subject.case, subject.profile
    asked = Explanation(
        trial_id=subject.trial_id,
        device=profile.name,
        op=kernel.op.name,
        kernel=kernel.name,
        notes=subject.notes,
        **vars(case),
    )
    try:
        simulation = subject.build()
    except RuleViolation as violation:
        if violation.rule == limits.INSTRUCTION_RULE and not subject.trial_id:
            raise InputError(str(violation)) from None  # this limit is the farm's, not the chip's
        return replace(
            asked,
            legal=False,
            rule=violation.rule,
            reason=str(violation),
            nearest_legal_tile=kernel.nearest_legal_tile(case, profile),
        )
    known = simulation.known
    notes = (*asked.notes, *(f"Warning: {warning}." for warning in known.warnings))
    asked = replace(asked, notes=notes, flops=known.flops or 0, min_bytes=known.min_bytes)
    op, dispatch = known.trusted_as or (kernel.op.name, case.params.get("dispatch", ""))
    asked = replace(asked, **trust_in_trial(profile, op, dispatch, case, known.min_bytes).on_board)
    if isinstance(simulation, Launches):
        return _of_launcher(asked, simulation, subject)
    if isinstance(simulation, LinkSimulation):
        asked = replace(asked, runtime_us=known.runtime_us, launch_us=simulation.latency_us)
        return replace(asked, bound=known.bound, bottleneck=simulation.account)
    if not isinstance(simulation, ProgramSimulation):
        return replace(
            asked,
            runtime_us=known.runtime_us,
            launch_us=profile.ai_cpu_launch_us,
            bound=known.bound,
            bottleneck=f"The AI CPU does all {known.flops:,} operations; the AI cores are idle.",
        )
    trier = partial(tries_of_trial, subject, simulation)
    return with_figures(asked, simulation, subject.source_line, trier)


def _of_launcher(asked: Explanation, simulation: Launches, subject: Subject) -> Explanation:
    """The time is that of all its launches, and the other figures are of the longest."""
    known, longest = simulation.known, simulation.longest
    if not (longest and known.launches):
        return replace(asked, legal=False, rule=known.rule, reason=known.reason)
    launches = tuple(json.loads(known.launches))
    if sum(launch["count"] for launch in launches) > 1:
        asked = replace(asked, min_bytes=longest.known.min_bytes)
    trier = partial(tries_of_trial, subject, simulation)
    return replace(
        with_figures(asked, longest, subject.source_line, trier),
        runtime_us=known.runtime_us,
        launches=launches,
    )


def with_figures(
    asked: Explanation, simulation: ProgramSimulation, text_of: SourceReader, trier: Trier
) -> Explanation:
    program, profile = simulation.program, simulation.profile
    timeline = record(program, profile, warm=simulation.warm)
    timing, source = timeline.timing, None
    if simulation.anatomy and timing.instructions:
        source = by_source(timeline, simulation.anatomy, text_of)
        asked = replace(asked, **vars(source))
    if source or timing.loaded_bytes + timing.stored_bytes:
        asked = replace(asked, advice=advice(simulation, timeline, source, trier))
    return replace(
        asked,
        runtime_us=timing.runtime_us,
        launch_us=timing.loads()["launch"] / profile.clock_mhz,
        bound=timing.bound(),
        bottleneck=_bottleneck(timing, source),
        bytes=timing.loaded_bytes + timing.stored_bytes,
        hbm_bytes=timing.hbm_bytes,
        l2_hit_ratio=timing.l2_hit_ratio,
        buffers=_buffers(program, profile),
        pipes=_pipes(timing, profile.clock_mhz),
        cores=_cores(timing, profile),
        _timeline=timeline,
    )


def _bottleneck(timing: Timing, source: BySource | None) -> str:
    bound = timing.bound()
    share = min(1.0, timing.loads()[bound] / timing.cycles)
    what = f"{_RESOURCES.get(bound.rpartition('_')[2], bound)} ({bound})"
    busy = f"{share:.0%} of the time" + " on the busiest core" * (bound in PIPE_NAMES.values())
    slowest = ""
    if source and source.lines:
        shares = (
            f"{record['line']} ({record['share']:.0%})" for record in source.lines[:_NAMED_LINES]
        )
        slowest = f"The costliest lines are {', '.join(shares)}. "
    if share >= _SATURATED_SHARE:
        return f"{slowest}The bottleneck is {what}, which takes {busy}."
    if slowest:
        return f"{slowest}The largest load is only {busy}: {what}."
    launch = f"launch takes {timing.loads()['launch'] / timing.cycles:.0%} and "
    return (
        f"Nothing is saturated: the largest load is {what}, at {busy}; "
        f"{launch * (bound != 'launch')}the rest is other pipes' work and waits."
    )


def _buffers(program: Program, profile: Profile) -> dict[str, dict[str, Any]]:
    # A kernel of several phases may place a tile in each. The largest stands for them all.
    tiles: dict[tuple[str, str], Allocation] = {}
    for allocation in program.allocations:
        known = tiles.get((allocation.memory, allocation.name), allocation)
        tiles[allocation.memory, allocation.name] = max(
            known, allocation, key=attrgetter("size_bytes", "slots")
        )
    return {
        memory: {
            "used_bytes": program.buffer_bytes(memory),
            "capacity_bytes": profile.capacity_bytes(memory),
            "tiles": [
                {"name": tile.name, "slots": tile.slots, "slot_bytes": tile.slot_bytes}
                for tile in tiles.values()
                if tile.memory == memory
            ],
        }
        for memory in isa.MEMORIES[: isa.BUFFER_COUNT]
        if program.buffer_bytes(memory)
    }


def _pipes(timing: Timing, clock_mhz: float) -> dict[str, dict[str, float]]:
    pipes, ratios = {}, timing.pipe_ratios()
    for (kind, pipe), name in PIPE_NAMES.items():
        if ratios.get(name):
            cores = timing.cores_of(kind)
            pipes[name] = {
                "busy_us": float(cores["busy"][:, pipe].mean()) / clock_mhz,
                "stalled_us": float(cores["stalled"][:, pipe].mean()) / clock_mhz,
                "busy_ratio": ratios[name],
            }
    return pipes


def _cores(timing: Timing, profile: Profile) -> dict[str, dict[str, float]]:
    summary = {}
    for kind, name in enumerate(isa.KINDS):
        if len(cores := timing.cores_of(kind)):
            run_us = (cores["finished"] - cores["launched"]) / profile.clock_mhz
            summary[name] = {
                "used": len(cores),
                "available": getattr(profile, f"{name}_cores"),
                "shortest_us": float(run_us.min()),
                "mean_us": float(run_us.mean()),
                "longest_us": float(run_us.max()),
                "imbalance": float(run_us.max() / run_us.mean()) if run_us.any() else 1.0,
            }
    return summary
