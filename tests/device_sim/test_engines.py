"""The cache of compiled engines, and compiling them side by side."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import farm
from farm.base import allowance
from farm.device_sim import engines
from farm.device_sim.engine_cache import compiled_file
from farm.devices.simulated import built_in_device

DEVICE = built_in_device("ascend910b3")
ASK = """
import sys
from farm.devices.simulated import built_in_device
device = built_in_device("ascend910b3")
print(device.needs_compiling(False), device.needs_compiling(True), end=" ")
print({"numba", "torch"} & {*sys.modules})
"""
COMPARE = """
import numpy as np
from farm.device_sim.values.compare import compare
print(compare(np.ones(3, "float32"), "float32", np.zeros(3), 0, 0).wrong)
"""


def printed(script, folder="."):
    environment = os.environ | {"PYTHONPATH": str(Path(farm.__file__).parents[1])}
    command = [sys.executable, "-c", script]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).strip()


def test_a_copy_of_the_source_shares_the_engines_until_one_is_edited(tmp_path):
    engines.compile_engines(*engines.ENTRY_POINTS)
    assert engines.uncompiled(*engines.ENTRY_POINTS) == []
    shutil.copytree(Path(farm.__file__).parent, tmp_path / "farm")
    assert printed(ASK, tmp_path) == "False False set()"
    with (tmp_path / "farm/device_sim/values/tiles.py").open("a") as file:
        file.write("# edited\n")
    assert printed(ASK, tmp_path) == "False True set()"


@pytest.mark.slow
def test_a_damaged_file_is_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setenv("FARM_CACHE", str(tmp_path))
    file = compiled_file("farm.device_sim.values.compare", "_compare")
    file.parent.mkdir()
    file.write_bytes(b"")
    assert printed(COMPARE) == "3"
    assert file.stat().st_size > 0


@pytest.mark.parametrize(("verify", "expected"), [(False, 1), (True, 2)])
def test_each_needed_engine_gets_one_process(verify, expected, tmp_path, monkeypatch):
    def compilers():
        return sum(
            "farm.device_sim.engines" in child.cmdline()
            for child in psutil.Process().children()
            if child.status() != psutil.STATUS_ZOMBIE
        )

    monkeypatch.setenv("FARM_CACHE", str(tmp_path))
    monkeypatch.setattr(allowance, "usable_cores", lambda: 2)
    assert DEVICE.needs_compiling(verify)
    with DEVICE.compiling(verify), DEVICE.compiling(verify):
        assert compilers() == expected
    assert compilers() == 0


def test_a_cache_that_cannot_be_written_is_left_to_the_engines_first_user(monkeypatch):
    monkeypatch.setenv("FARM_CACHE", f"{os.devnull}/cache")
    with DEVICE.compiling(verify=True):
        assert DEVICE.needs_compiling(verify=True)
