"""What a Triton kernel loses the most time to, and what its author can do about that.

Its author chooses the grid, the block sizes and the addresses. The compiler chooses the buffers.
"""

from math import prod

import numpy as np

from farm.analysis.explain.advice.losses import LARGE_SHARE, busiest_share, common_advice
from farm.analysis.explain.by_source import BySource, Record
from farm.analysis.explain.timeline import Timeline
from farm.device_sim import Profile, isa
from farm.kernels.anatomy import Blocking


def block_advice(found: BySource, timeline: Timeline, profile: Profile, blocking: Blocking) -> str:
    timing, program = timeline.timing, timeline.program
    if has_costly_scalar_loop(found):
        return _on_scalar_loop(found.scalar_loops[0])
    if common := common_advice(found, timeline, profile):
        return common
    kind = "cube" if program.cube_cores else "vector"
    blocks, cores = prod(program.steering.grid), getattr(profile, f"{kind}_cores")
    fewer_blocks = f"Launch {cores} programs, not {blocks:,}, and let each loop over its share"
    if found.waits["scheduling_us"] > LARGE_SHARE * timing.runtime_us:
        return f"{fewer_blocks}: the cores wait for programs to be started, one at a time."
    if (hbm_share := timing.hbm_busy_cycles / timing.cycles) > 1 - LARGE_SHARE:
        return (
            f"Move fewer bytes, as HBM is busy for {min(1, hbm_share):.0%} of the time: "
            "fuse the kernel with a neighbour, or narrow a dtype."
        )
    if blocking.is_single_buffered:
        return "Shrink the tiles until they fit twice, so that copies overlap with arithmetic."
    if blocks > cores and -blocks % cores > LARGE_SHARE * (blocks + -blocks % cores):
        return (
            f"Make the grid a multiple of {cores}: the last round of its {blocks:,} programs "
            f"runs on only {blocks % cores} of the {kind} cores."
        )
    is_overlapped = busiest_share(timing) > 1 - LARGE_SHARE
    if not (is_overlapped or blocking.multibuffer or profile.is_950):
        return "Launch it with multibuffer=True, so that the pipes work at once."
    if found.spills and busiest_share(timing) < 0.5:
        return (
            "Take larger tiles, so that fewer pass between the cube and its vector cores: "
            "each waits for the other, and no pipe is busy half the time."
        )
    if not is_overlapped and blocks > 2 * cores and kind == "vector":
        return f"{fewer_blocks}: only within a program do copies overlap with arithmetic."
    is_copying = timing.bound().endswith(("mte2", "mte3", "l2"))
    if is_copying and kind == "cube" and timing.l2_hit_ratio > 0.5:
        return "Take larger tiles of the operands, so that each byte that is loaded is used more."
    if is_copying and (size_bytes := _mean_copy_bytes(timeline)) < _latency_bytes(profile):
        return f"Take larger tiles: the mean copy moves {size_bytes:,} B, and mostly waits."
    slowest = found.lines[0]
    return f"Do less at line {slowest['line']}, which takes {slowest['share']:.0%} of the time."


def has_costly_scalar_loop(found: BySource) -> bool:
    """No block size makes up for one."""
    return bool(found.scalar_loops) and found.scalar_loops[0]["share"] > LARGE_SHARE


def _mean_copy_bytes(timeline: Timeline) -> int:
    """This is too large if the timeline was cut short, and so gives no wrong advice."""
    timing, copies = timeline.timing, np.isin(timeline.events["pipe"], (isa.MTE2, isa.MTE3)).sum()
    return int((timing.loaded_bytes + timing.stored_bytes) // max(1, copies))


def _latency_bytes(profile: Profile) -> float:
    """What a load could move in the time that it waits."""
    return profile.hit_latency_cycles * profile.ub_load_bytes_per_cycle


def _on_scalar_loop(loop: Record) -> str:
    cure = "Compute in float32 or int32, or along a leading axis, where that is exact."
    if loop["is_access"]:
        cure = "Copy whole rows or windows, and choose among their elements with tl.gather."
    return (
        f"Avoid the scalar loop at line {loop['line']}, which takes {loop['share']:.0%} of the "
        f"time: it is {loop['why']}. {cure}"
    )
