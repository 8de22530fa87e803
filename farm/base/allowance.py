"""The cores and memory that this process may use: the machine's, or a container's share of them.

A control group sets the share, and every group above it limits it too. Ray and joblib read only
the topmost group, so they miss the limits of a Slurm job or a systemd service.
"""

import os
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psutil

_MEMBERSHIPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """A part of a core does not count, as one more busy thread would get all of them throttled."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for group in _groups("cpu"):
        match _words(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota_us, period_us] if quota_us.isdigit():  # no limit is "max", or -1
                cores = min(cores, max(1, int(quota_us) // int(period_us)))
    return cores


@cache
def usable_memory_bytes() -> int:
    return min([psutil.virtual_memory().total, *_memory_limits_bytes().values()])


def free_memory_bytes() -> int:
    """Cached files count as free, since the system drops them when it needs the room."""
    free_bytes = psutil.virtual_memory().available
    for group, limit_bytes in _memory_limits_bytes().items():
        words = _words(group, "memory.stat")
        counts = dict(zip(words[::2], map(int, words[1::2]), strict=True))
        held = ("anon", "shmem") if "anon" in counts else ("total_rss", "total_shmem")
        free_bytes = min(free_bytes, limit_bytes - sum(counts.get(name, 0) for name in held))
    return free_bytes


def _memory_limits_bytes() -> dict[Path, int]:
    return {
        group: int(limit)
        for group in _groups("memory")
        for limit in _words(group, "memory.max", "memory.limit_in_bytes")
        if limit.isdigit()
    }


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of those above it, in cgroup v1 and v2.

    A container may see its own group as the topmost. The folders below that are then missing.
    """
    for line in _text(_MEMBERSHIPS).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            top = _GROUPS / controller if controllers else _GROUPS
            group = Path(name.lstrip("/"))
            yield from (top / each for each in (group, *group.parents))


def _words(group: Path, *files: str) -> list[str]:
    """Callers name the files of both versions, of which a group has one set."""
    return [word for file in files for word in _text(group / file).split()]


def _text(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""
