"""Limits of containers, laid out as each kind of host shows them."""

import os
import sys
from types import SimpleNamespace

import psutil
import pytest

from farm.base import allowance
from farm.base.processes import Fork, MemoryOverrun, measuring_environment
from farm.device_sim import limits
from farm.workers.placement import Placement

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")

GIB = 2**30


@pytest.fixture
def confine(monkeypatch, tmp_path):
    """On a host with 64 cores, and 256 GiB of which 200 are free."""
    monkeypatch.delenv("FARM_TRIAL_MEMORY_GIB", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    memory = SimpleNamespace(total=256 * GIB, available=200 * GIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(allowance, "_GROUPS", tmp_path)
    monkeypatch.setattr(allowance, "_MEMBERSHIPS", tmp_path / "memberships")

    def confine(memberships, files):
        for name, text in {"memberships": memberships, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        allowance.usable_memory_bytes.cache_clear()

    yield confine
    allowance.usable_memory_bytes.cache_clear()


HOSTS = {
    "v2, in a container": (
        "0::/",
        {
            "cpu.max": "250000 100000",
            "memory.max": 8 * GIB,
            "memory.stat": f"anon {GIB}\nfile {7 * GIB}\nshmem {GIB}",
        },
        (2, 8, 6),
    ),
    "v2, limited by the groups above": (
        "0::/jobs/job:7/step",
        {
            "jobs/cpu.max": "200000 50000",
            "jobs/job:7/memory.max": 16 * GIB,
            "jobs/job:7/memory.stat": f"anon {13 * GIB}",
            "jobs/job:7/step/cpu.max": "max 100000",
            "jobs/job:7/step/memory.max": "max",
            "jobs/other/cpu.max": "100000 100000",
        },
        (4, 16, 3),
    ),
    "v1, in a container that sees its group as the topmost": (
        "5:memory:/docker/ab12\n3:cpu,cpuacct:/docker/ab12\n1:name=systemd:/docker/ab12",
        {
            "cpu/cpu.cfs_quota_us": 50000,
            "cpu/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": 4 * GIB,
            "memory/memory.stat": f"rss 0\ntotal_cache {2 * GIB}\ntotal_rss {GIB}",
        },
        (1, 4, 3),
    ),
    "v1, with no limits": (
        "5:memory:/\n3:cpu:/\n0::/",
        {
            "cpu/cpu.cfs_quota_us": -1,
            "cpu/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": 9223372036854771712,
        },
        (64, 256, 200),
    ),
    "limits above the host's": (
        "0::/",
        {"cpu.max": "12800000 100000", "memory.max": 512 * GIB},
        (64, 256, 200),
    ),
}


@pytest.mark.parametrize("host", HOSTS)
def test_cores_memory_and_workers_follow_the_tightest_limit(confine, host):
    memberships, files, (cores, memory_gib, free_gib) = HOSTS[host]
    confine(memberships, files)
    assert allowance.usable_memory_bytes() == memory_gib * GIB
    assert allowance.free_memory_bytes() == free_gib * GIB
    assert measuring_environment({})["NUMBA_NUM_THREADS"] == str(cores)
    assert Placement(None, local=False).workers_now == min(cores, free_gib)


def test_a_process_may_hold_half_of_its_container(confine):
    confine("0::/", {"memory.max": GIB // 512})
    child = Fork(lambda connection: connection.recv())
    with pytest.raises(MemoryOverrun, match=r"more than 0\.000977 GiB"):
        child.speaks_within(5, None)


def test_values_that_the_container_cannot_hold_are_refused(confine):
    confine("0::/", {"memory.max": 2 * GIB})
    limits.check_host_memory("a check", GIB, "shrink it")
    with pytest.raises(limits.HostMemoryError, match=r"3\.00 GiB .* container has 2 GiB"):
        limits.check_host_memory("a check", 3 * GIB, "shrink it")
