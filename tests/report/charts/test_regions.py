import json
import subprocess
import sys
from pathlib import Path

import pytest

import farm
from farm.analysis import regions

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[3] / "examples"

SCRIPT = f"""
import os, sys, time
import farm, torch
sys.path.append({str(EXAMPLES)!r})
from pro_add import make_add

assert sys.argv[1:] == ["-o", "its own"]
os.chdir("..")
add, x, out = make_add(), torch.ones(64, 512, device="npu"), torch.empty(64, 512, device="npu")
with farm.region("all"):
    with farm.region("host", flops=1000, bytes=500):
        time.sleep(0.01)
    for _ in range(3):
        with farm.region("device"):
            add(x, x, out)
add(x, x, out)
print("the script's own words")
sys.exit(3)
"""


@pytest.fixture
def totals(monkeypatch):
    monkeypatch.setattr(regions, "recorder", regions.Recorder())
    return regions.recorder.totals


def test_a_mark_imports_no_library_and_does_nothing():
    code = """
import sys
before = set(sys.modules)
import farm
with farm.region("a", flops=1, bytes=2) as nothing:
    assert nothing is None
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["farm"]


def test_repeats_add_up_and_an_outer_region_inherits_what_it_does_not_declare(totals):
    with farm.region("outer", bytes=7):
        for _ in range(3):
            with farm.region("inner", flops=10, bytes=100):
                pass
        with pytest.raises(KeyError), farm.region("inner", flops=999):
            raise KeyError
    with farm.region("inner", flops=1):
        pass
    assert {path: (tally.calls, tally.flops, tally.bytes) for path, tally in totals.items()} == {
        ("outer",): (1, 30, 7),
        ("outer", "inner"): (3, 30, 300),
        ("inner",): (1, 1, 0),
    }


@pytest.mark.parametrize("flops", [-1, float("nan"), float("inf"), "12", [1], 10**400])
def test_work_must_be_a_number(totals, flops):
    with pytest.raises(farm.InputError, match="region 'a': flops"), farm.region("a", flops=flops):
        pass


def test_launches_count_themselves_apart_from_the_host(workspace, command, warm_starts):
    (workspace / "script.py").write_text(SCRIPT)
    words = ["-o", "out", "--format", "json", "--", "script.py", "-o", "its own"]
    printed = json.loads(command("roofline", *words, status=3).stdout)
    points = {(row["device"], row["timing"], row["name"]): row for row in printed}
    assert list(points) == [
        *(("ascend950", "simulated", name) for name in ("all", "all / device", "add")),
        ("cpu", "measured", "all / host"),
    ]
    whole, three, one, host = points.values()
    assert (three["calls"], three["flops"]) == (3, 3 * 64 * 512)
    assert whole["time_us"] == three["time_us"] == pytest.approx(3 * one["time_us"])
    assert (host["flop_per_byte"], host["bytes_kind"]) == (2, "declared")
    assert host["time_us"] >= 10_000 and 0 < host["share"] < 1
    assert len(json.loads((workspace / "out.json").read_text())["charts"]) == 2
