"""What a user's kernel loses the most time to, and what its author can do about that."""

from farm.analysis.explain.by_source import BySource
from farm.analysis.explain.timeline import Timeline
from farm.device_sim import Profile, isa
from farm.device_sim.timing import Timing

LARGE_SHARE = 0.2  # of the time, for a loss to be worth a change to the kernel's structure


def common_advice(found: BySource, timeline: Timeline, profile: Profile) -> str:
    """What holds in any language, if the kernel has too little work or too few cores."""
    program = timeline.program
    if found.waits["launch_us"] > timeline.timing.runtime_us / 2 or not found.lines:
        return "Give one launch more work, as launching takes most of the time."
    kind = "cube" if program.cube_cores else "vector"
    used, available = getattr(program, f"{kind}_cores"), getattr(profile, f"{kind}_cores")
    if used < (1 - LARGE_SHARE) * available:
        return f"Divide the work into more parts: it runs on {used} of {available} {kind} cores."
    return ""


def busiest_share(timing: Timing) -> float:
    """The share of the time for which HBM, or a pipe that does more than issue, is busy."""
    busiest = max(timing.cores["busy"][:, isa.MTE2 :].max(), timing.hbm_busy_cycles)
    return float(busiest / timing.cycles)


def advice_from_losses(found: BySource, timeline: Timeline, profile: Profile) -> str:
    if common := common_advice(found, timeline, profile):
        return common
    timing, waits = timeline.timing, found.waits
    large_us = LARGE_SHARE * timing.runtime_us
    if waits["scheduling_us"] > large_us and found.setters:
        most = max(found.setters, key=lambda setter: setter["tasks"])
        return (
            f"Take larger views and a larger tile at line {most['line']}, or merge its tiles with "
            f"{'vec' if most['kind'] == 'vector' else 'cube'}_nbuffer_setting: "
            f"its {most['tasks']:,} tasks each pay for scheduling."
        )
    moved_bytes = timing.loaded_bytes + timing.stored_bytes
    # A spilled value is stored once and loaded at least once.
    if found.spills and 2 * (spill := found.spills[0])["bytes"] > LARGE_SHARE * moved_bytes:
        return (
            f"Shrink `{spill['name']}` of line {spill['line']}, or keep it in a core: "
            f"it goes through global memory because {spill['why']}."
        )
    if waits["barriers_us"] > large_us:
        return "Give each step more independent work, as the cores wait for one another."
    if not (busiest_share(timing) > 0.5 or found.setters):
        return (
            "Give the tiles more slots, so that the pipes work at once: none is busy half the time."
        )
    slowest = found.lines[0]
    return f"Do less at line {slowest['line']}, which takes {slowest['share']:.0%} of the time."
