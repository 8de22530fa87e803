"""The one change to a user's kernel that is most likely to help.

Where it has tile setters, tiles next to its own are timed. Otherwise, or if none of those is
faster, the largest loss decides.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice, zip_longest

from farm.analysis.explain.by_source import BySource, Record
from farm.analysis.explain.timeline import Timeline
from farm.base.errors import FarmError
from farm.base.text import as_text, counted
from farm.device_sim import Profile, isa
from farm.device_sim.timing import Timing
from farm.ops.tile_forms import Tile

# It times the kernel with one setter's tile replaced, given that setter's line and kind.
Retiler = Callable[[int, str, Tile], float]

_MOST_TRIES = 16
_TRIED_INSTRUCTIONS = 1_500_000  # in the text of all tries together, which bounds their tracing
_LEAST_GAIN = 0.03
LARGE_SHARE = 0.2  # of the time, for a loss to be worth a change to the kernel's structure


def advice(found: BySource, timeline: Timeline, profile: Profile, retile: Retiler) -> str:
    runtime_us = timeline.timing.runtime_us
    each = [[(setter, tile) for tile in _neighbours(setter)] for setter in found.setters]
    in_turn = filter(None, chain.from_iterable(zip_longest(*each)))
    most = min(_MOST_TRIES, _TRIED_INSTRUCTIONS // len(timeline.program.code))
    tried = []
    for setter, tile in islice(in_turn, most):
        with suppress(FarmError):  # such as a tile that does not fit
            tried.append((retile(setter["line"], setter["kind"], tile), setter["line"], tile))
    if tried and (best := min(tried))[0] < (1 - _LEAST_GAIN) * runtime_us:
        time_us, line, tile = best
        return (
            f"Set the tile at line {line} to {as_text(tile)}: that takes {time_us:,.2f} us "
            f"simulated, {1 - time_us / runtime_us:.0%} less, the best of {len(tried)} tried."
        )
    no_gain = f" None of {counted(len(tried), 'nearby tile')} was clearly faster." * bool(tried)
    return _from_losses(found, timeline, profile) + no_gain


def _neighbours(setter: Record) -> Iterator[Tile]:
    """Each axis doubled, then halved. A cube tile keeps its L0 depth, as L1's matters more."""
    tile = setter["tile"]
    for factor in (2, 0.5):
        for axis, sizes in enumerate(tile):
            if setter["kind"] == "vector":
                changed = int(sizes * factor)
            else:
                kept = sizes[:1] * (axis == 1 and min(sizes[1:]) * factor >= sizes[0])
                changed = (*kept, *(int(size * factor) for size in sizes[len(kept) :]))  # type: ignore[assignment]
            if changed and changed != (0, 0):
                yield (*tile[:axis], changed, *tile[axis + 1 :])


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


def _from_losses(found: BySource, timeline: Timeline, profile: Profile) -> str:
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
