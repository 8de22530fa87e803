"""What real pytest shows of a kernel's fault: the test's line, the launch and the kernel's line."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

KERNELS = """
import pypto, pypto_pro.language as pl, torch, triton, triton.language as tl

@triton.autotune([triton.Config({"BLOCK": 64})], key=[])
@triton.jit
def copy(x, out, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at))  # triton_fault

@triton.jit
def huge(x):
    at = tl.arange(0, 1 << 19)
    tl.store(x + at, tl.exp(tl.load(x + at)))  # triton_overflow

def launcher(x):
    copy[(1,)](x, torch.empty(8, device="npu"))

def forgetful(x):
    huge[(1,)]()  # triton_argument

@pypto.jit
def mismatched(x: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes(8, 64)
    out[:] = x + x[:, :5]  # pypto_fault

@pypto.jit
def misspelt(x: pypto.Tensor(), out: pypto.Tensor()):
    out[:] = y  # pypto_name

def helper(x):
    return pypto.exp(x, base=2)  # pypto_keyword

@pypto.jit
def nested(x: pypto.Tensor(), out: pypto.Tensor()):
    out[:] = helper(x)

@pl.jit
def unwritten(out: pl.Tensor[[8, 64], pl.DT_FP32]):
    tile = pl.make_tile(pl.TileType(shape=[8, 64], dtype=pl.DT_FP32), addr=0, size=2048)
    with pl.section_vector():
        pl.store(out, tile, [0, 0])  # pro_fault
"""
CALLS = {
    "triton_fault": "launcher(x)",
    "triton_overflow": "huge.run(x, grid=(1,))",
    "triton_argument": "forgetful(x)",
    "pypto_fault": "mismatched(x, x.clone())",
    "pypto_name": "misspelt(x, x.clone())",
    "pypto_keyword": "nested(x, x.clone())",
    "pro_fault": "unwritten[1](x)",
}


@pytest.mark.slow
def test_pytest_shows_the_users_frames_alone(workspace, warm_starts, monkeypatch):
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    Path("conftest.py").write_text("import farm; farm.enable()")
    Path("kernels.py").write_text(KERNELS)
    tests = [f"def test_{name}():\n    {call}\n" for name, call in CALLS.items()]
    start = "from kernels import *\nx = torch.ones(8, 64, device='npu')\n"
    Path("test_mine.py").write_text(start + "".join(tests))
    done = subprocess.run([sys.executable, "-m", "pytest"], capture_output=True, text=True)
    parts = re.split(r"^_+ test_(\w+) _+$", done.stdout, flags=re.MULTILINE)[1:]
    shown = dict(zip(parts[::2], parts[1::2], strict=True))
    assert list(shown) == list(CALLS), done.stdout
    for name, text in shown.items():
        assert re.search(rf"^> +{re.escape(CALLS[name])}", text, re.MULTILINE), text
        assert re.search(rf"^> .*# {name}$", text, re.MULTILINE), text
        assert set(re.findall(r"(\w+\.py):\d+", text)) == {"test_mine.py", "kernels.py"}, text
    assert "in launcher" in shown["triton_fault"] and "in nested" in shown["pypto_keyword"]
