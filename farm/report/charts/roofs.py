"""The roofline model: a device's roofs, and which of them limits a piece of work."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from farm.device_sim import Profile
from farm.device_sim.dtypes import DTYPES
from farm.runs.naming import Row, is_users

HBM, L2, AI_CPU = "HBM", "L2", "AI CPU"
BYTES_MEANINGS = {
    "hbm": "counted traffic that reached HBM",
    "l2": "counted traffic between the cores and L2",
    "minimum": "the algorithm's minimum, each operand moved once",
    "declared": "what the region says it moves",
}
_NARROWER = {
    "cube float32": "cube 16-bit",
    "cube 16-bit": "cube int8",
    **{f"vector {bits}-bit": f"vector {bits // 2}-bit" for bits in (64, 32, 16)},
}


@dataclass(frozen=True, kw_only=True)
class Point:
    """A method's best trial on one problem, or a region summed over its passes."""

    name: str  # the problem, or the region
    method: str  # op and kernel, or the region
    configuration: str = ""
    trial_id: str | None = None
    status: str | None = None
    calls: int = 1
    time_us: float
    flops: float
    bytes: float
    bytes_kind: str  # a key of BYTES_MEANINGS
    flop_per_byte: float | None  # None without flops or bytes; such a point cannot be drawn
    flop_per_s: float
    bytes_per_s: float
    compute_roof: str | None
    roof: str | None  # the limiting one; None if the device's roofs are unknown
    share: float | None


@dataclass(frozen=True, kw_only=True)
class Chart:
    device: str
    timing: str  # simulated or measured
    compute_flop_per_s: Mapping[str, float]
    memory_bytes_per_s: Mapping[str, float]
    points: Sequence[Point]
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Roofs:
    compute: Mapping[str, float]  # flop/s
    memory: Mapping[str, float]  # bytes/s

    def chart(
        self, device: str, timing: str, points: Sequence[Point], notes: Sequence[str] = ()
    ) -> Chart:
        return Chart(
            device=device,
            timing=timing,
            compute_flop_per_s=self.compute,
            memory_bytes_per_s=self.memory,
            points=tuple(points),
            notes=tuple(notes),
        )


NO_ROOFS = Roofs({}, {})


def profile_roofs(profile: Profile) -> Roofs:
    hz = profile.clock_mhz * 1e6
    cube = 2 * profile.cube_cores * hz  # a multiply and an add
    vector = profile.vector_cores * profile.repeat_bytes * hz
    return Roofs(
        {
            "cube int8": cube * profile.cube_int8_macs_per_cycle,
            "cube 16-bit": cube * profile.cube_half_macs_per_cycle,
            "cube float32": cube * profile.cube_float_macs_per_cycle,
            **{f"vector {8 * size}-bit": vector / size for size in (1, 2, 4, 8)},
            AI_CPU: profile.ai_cpu_gflop_per_s * 1e9,
        },
        # L2 serves reads and writes side by side, each at its rate.
        {L2: 2 * profile.l2_bytes_per_cycle * hz, HBM: profile.hbm_gb_per_s * 1e9},
    )


def simulated_unit(roofs: Roofs, row: Row) -> str:
    """The compute roof of a trial or launch."""
    if row["bound"] == "ai_cpu":
        return AI_CPU
    size_bytes = DTYPES[row["dtype"]].size_bytes if row["dtype"] in DTYPES else 4
    if busy := row["aic_mac_ratio"]:
        unit = {1: "cube int8", 2: "cube 16-bit"}.get(size_bytes, "cube float32")
    else:
        unit, busy = f"vector {8 * min(size_bytes, 8)}-bit", 1
    # In a user's kernel `dtype` is only the first tensor's. Arithmetic in a narrower type shows as
    # more work than the unit could do while busy; the margin is for the vector cores' part of it.
    if roofs.compute and is_users(row):
        busy_s = min(1, 1.5 * busy) * row["runtime_us"] / 1e6
        while unit in _NARROWER and (row["flops"] or 0) > busy_s * roofs.compute[unit]:
            unit = _NARROWER[unit]
    return unit


def simulated_point(roofs: Roofs, unit: str, row: Row, **names: Any) -> Point:
    """The point's bytes are those of the level that needs the longer time for its traffic."""
    if row["bytes"] is None:
        level, kind, size_bytes = HBM, "minimum", row["min_bytes"]
    else:
        levels = [(HBM, "hbm", row["hbm_bytes"] or 0), (L2, "l2", row["bytes"])]
        level, kind, size_bytes = max(
            levels, key=lambda traffic: traffic[2] / roofs.memory.get(traffic[0], 1)
        )
    return _point(roofs, unit, level, row["runtime_us"], row["flops"], size_bytes, kind, names)


def measured_point(
    roofs: Roofs,
    time_us: float,
    flops: float | None,
    size_bytes: float | None,
    bytes_kind: str,
    *,
    half_matmul: bool = False,
    missed: Collection[str] = (),
    **names: Any,
) -> Point:
    """Nothing counts a real device's traffic. So its memory roof is the slowest level that can
    explain the rate, leaving out the caches that are known to be `missed`."""
    slowest, *caches = sorted(roofs.memory, key=roofs.memory.__getitem__) or [""]
    levels = [slowest, *(name for name in caches if name not in missed)]
    bytes_per_s = (size_bytes or 0) / time_us * 1e6
    level = next((name for name in levels if roofs.memory.get(name, 0) >= bytes_per_s), levels[-1])
    # A GPU's tensor cores are its highest roof, and only a 16-bit matmul reaches them.
    unit = (max if half_matmul else min)(
        roofs.compute or [""], key=lambda n: roofs.compute.get(n, 0)
    )
    return _point(roofs, unit, level, time_us, flops, size_bytes, bytes_kind, names)


def _point(
    roofs: Roofs,
    unit: str,
    level: str,
    time_us: float,
    flops: float | None,
    size_bytes: float | None,
    bytes_kind: str,
    names: Row,
) -> Point:
    flops, size_bytes, time_s = flops or 0, size_bytes or 0, time_us / 1e6
    least_s = {}
    if flops and unit in roofs.compute:
        least_s[unit] = flops / roofs.compute[unit]
    if size_bytes and level in roofs.memory:
        least_s[level] = size_bytes / roofs.memory[level]
    roof = max(least_s, key=least_s.__getitem__, default=None)
    return Point(
        time_us=time_us,
        flops=flops,
        bytes=size_bytes,
        bytes_kind=bytes_kind,
        flop_per_byte=flops / size_bytes if flops and size_bytes else None,
        flop_per_s=flops / time_s,
        bytes_per_s=size_bytes / time_s,
        compute_roof=unit if unit in least_s else None,
        roof=roof,
        share=None if roof is None else least_s[roof] / time_s,
        **names,
    )
