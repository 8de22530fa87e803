import json
from pathlib import Path

import pytest

import farm

LAUNCHERS = """\
import torch
import triton
import triton.language as tl


def add_kernel(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        at = start + tl.arange(0, BLOCK)
        x, y = tl.load(x_ptr + at, mask=at < n), tl.load(y_ptr + at, mask=at < n)
        tl.store(out_ptr + at, x + y, mask=at < n)


plain = triton.jit(add_kernel)
CONFIGS = [triton.Config({"BLOCK": 2048}), triton.Config({"BLOCK": 16384}, num_warps=8)]
tuning = triton.autotune(CONFIGS, key=["n"])(triton.jit(add_kernel))


@triton.jit
def copy_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.load(x_ptr + at, mask=at < n), mask=at < n)


def add(x, y):
    out = torch.empty_like(x)
    plain[(2,)](x, y, out, x.numel(), BLOCK=1024)
    return out


def tuned(x, y):
    out = torch.empty_like(x)
    tuning[(2,)](x, y, out, x.numel())
    return out


def sized(x, y):
    out = torch.empty_like(x)
    plain[(2,)](x, y, out, x.numel(), BLOCK=64 * len(x))
    return out


def twice(x, y, block=1024, label="plain"):
    total, out = torch.zeros_like(x), torch.empty_like(x)
    plain[(2,)](x, y, total, x.numel(), BLOCK=block)
    copy_kernel[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](total, out, x.numel(), 512)
    return out
"""


@pytest.fixture
def submit_launchers(workspace, warm_starts):
    """Submits sweeps, of `add` unless they say otherwise, beside the file above as `k.py`."""

    def submit(*sweeps, **keys):
        Path("k.py").write_text(LAUNCHERS)
        sweeps = [s if "op" in s else {"op": "add", "shapes": [[64, 1024]], **s} for s in sweeps]
        Path("job.yaml").write_text(json.dumps({"verify": "none", "sweeps": sweeps, **keys}))
        return farm.submit("job.yaml", local=True)

    return submit
