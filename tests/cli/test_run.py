"""`farm run`, and the shipped examples."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import farm

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workspace")]

EXAMPLES = Path(__file__).parents[2] / "examples"
SCRIPT = """\
import os, sys
import pypto, torch
from beside import TILE

@pypto.frontend.jit(pass_options={"enable_slice": True})
def twice(x: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes(*TILE)
    out[:] = x + x

if __name__ == "__main__":
    print(sys.argv[1:], torch.npu.get_device_name())
    for rows in (8, 8, 512 + torch.npu.memory_reserved()):
        x = torch.randn(rows, 64, device="npu:" + os.environ["TILE_FWK_DEVICE_ID"])
        out = torch.empty_like(x)
        twice(x, out)
        assert str(out.device) == "npu:0" and torch.equal(out.cpu(), 2 * x.cpu())
    os.chdir("/")
    if "--crash" in sys.argv:
        x + torch.ones(64)
    sys.exit(7)
"""


@pytest.fixture
def script():
    Path("src").mkdir()
    Path("src/beside.py").write_text("TILE = 4, 64")
    Path("src/script.py").write_text(SCRIPT)
    return "src/script.py"


def test_a_script_gets_its_arguments_and_its_launches_are_stored(command, script, warm_starts):
    done = command("run", "--format", "json", script, "--device", "its own", status=7)
    assert "['--device', 'its own'] Ascend910B3" in done.stderr
    assert "wall clock" in done.stderr
    assert "enable_slice" in done.stderr
    times = farm.query("FROM results")["runtime_us"].to_pylist()
    [row] = json.loads(done.stdout)
    assert (row["kernel"], row["count"], row["share"]) == ("script.py:twice", len(times), 1)
    assert (len(times), row["min_us"], row["max_us"]) == (3, min(times), max(times))
    assert "3 unchecked" in command("summary").stdout


def test_a_crash_shows_the_users_frames_and_then_the_profile(script, warm_starts):
    arguments = ["-m", "farm", "run", "--device", "ascend910b1", script, "--crash"]
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 1
    assert 'script.py", line 19' in done.stderr
    assert "same device" in done.stderr
    assert str(Path(farm.__file__).parent) not in done.stderr
    assert "Ascend910B1" in done.stdout
    assert "Kernels on ascend910b1 (simulated time)" in done.stdout


def test_the_vendors_names_exist_only_once_enabled():
    code = """
import farm, farm.jobs, importlib.util, torch
assert not importlib.util.find_spec("pypto") and not hasattr(torch, "npu")
farm.enable()
import pypto, pypto_pro.language, torch_npu
assert torch_npu.npu is torch.npu
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("job", sorted(EXAMPLES.glob("*.yaml")), ids=lambda job: job.stem)
def test_an_example_script_runs_and_its_job_passes(command, job, warm_starts):
    assert "(simulated time)" in command("run", job.with_suffix(".py")).stdout
    run = farm.submit(job, local=True)
    assert run.ok
    assert run.counts["passed"] > 1
