"""Explanations of users' kernels, in terms of their own source."""

import re
from pathlib import Path

import pytest

import farm

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workspace", "warm_starts")]

SCRIPT = """\
import farm, pypto, torch
T = pypto.Tensor()
layer = farm.define_op(lambda x, w: (x @ w).tanh(), shapes=lambda m, k, n: [(m, k), (k, n)])

@pypto.jit
def fused(x: T, w: T, out: T):
    pypto.set_cube_tile_shapes([128, 128], [64, 64], [128, 128])
    sums = pypto.matmul(x, w, pypto.DT_FP32)
    pypto.set_vec_tile_shapes(1, 64)
    bent = pypto.tanh(sums)
    out[:] = bent * 1.0  # [bold]as typed

if __name__ == "__main__":
    for rows in (16, 1024):
        fused(torch.randn(rows, 64), torch.randn(64, 512), torch.empty(rows, 512))
"""


def explained(script=SCRIPT):
    Path("k.py").write_text(script)
    Path("job.yaml").write_text(
        "sweeps: [{op: k.py:layer, kernel: k.py:fused, shapes: [1024, 64, 512], dtypes: fp32}]"
    )
    farm.submit("job.yaml", local=True)
    return farm.explain(farm.summary().problems["trial_id"][0].as_py())


def test_time_spills_and_advice_are_in_the_kernels_own_terms(command):
    found = explained()
    times_us = [record["time_us"] for record in found.lines]
    waits_us = found.waits["launch_us"] + found.waits["idle_us"]
    assert sum(times_us) + waits_us == pytest.approx(found.runtime_us)
    assert {record["line"] for record in found.lines} == {8, 10, 11}
    assert found.lines[0]["text"] == SCRIPT.splitlines()[found.lines[0]["line"] - 1].strip()

    setters = [(record["line"], record["kind"], record["tasks"]) for record in found.setters]
    # The compiler pairs the product's tiles, and makes two tasks of the 256 vector tiles in each.
    assert setters == [(9, "vector", 8192 // 128), (7, "cube", 32 // 2)] and found.tasks == 80
    assert all(
        0 < found.waits[name] < found.runtime_us for name in ("barriers_us", "scheduling_us")
    )
    [spill] = found.spills
    assert (spill["name"], spill["line"], spill["bytes"]) == ("sums", 8, 1024 * 512 * 4)
    assert "from the cube to the vector cores at line 10" in spill["why"]
    assert any("bent" in tile["name"] for tile in found.buffers["ub"]["tiles"])

    tile, promised_us = re.search(r"line 9 to \[(.*)\]: that takes (\S+) us", found.advice).groups()
    followed = explained(SCRIPT.replace("shapes(1, 64)", f"shapes({tile})"))
    assert f"{followed.runtime_us:,.2f}" == promised_us
    assert followed.runtime_us < 0.9 * found.runtime_us

    Path("k.py").write_text(SCRIPT)
    page = command("run", "--explain", "k.py").stdout
    assert f"{found.runtime_us:,.2f}" in page and found.advice in " ".join(page.split())
    assert "# [bold]as typed" in page and "runs as 80 tasks" in page
    assert "cube core" in page and "vector core" in page
