"""A batch of 500 small Triton candidates on two workers, against NumPy products, and its memory.

Run with `python benchmarks/candidates.py [CANDIDATES]`. Exits 1 if a target is missed.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import contextlib
import subprocess
import sys
import tempfile
import time
import timeit
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
from simulator import DEVICE, report

import farm

JOB = 'sweeps: [{op: softmax, kernel: "candidates/*.py:softmax", shapes: [[64, 256]]}]\n'
CANDIDATE = """\
import torch
import triton
import triton.language as tl


@triton.jit
def kernel(x_ptr, out_ptr, rows, columns, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    for first in range(tl.program_id(0) * ROWS, rows, tl.num_programs(0) * ROWS):
        row, column = first + tl.arange(0, ROWS)[:, None], tl.arange(0, BLOCK)[None, :]
        mask = (row < rows) & (column < columns)
        x = tl.load(x_ptr + row * columns + column, mask=mask, other=float("-inf"))
        e = tl.exp(x - tl.max(x, axis=1, keep_dims=True))
        tl.store(out_ptr + row * columns + column, e / tl.sum(e, axis=1, keep_dims=True), mask=mask)


def softmax(x):
    out = torch.empty_like(x)
    kernel[({programs},)](x, out, *x.shape, ROWS={rows}, BLOCK={block})
    return out
"""
# One candidate in ten has one of these faults, and so gets that status.
FAULTS = (
    ("def softmax(x):", "def softmax(x)", "error"),
    ("axis=1, keep_dims=True), mask", "axis=0, keep_dims=True), mask", "failed"),
    ("*x.shape, ROWS=", "*x.shape, ROWS=1024 * ", "invalid"),
    ("    out = torch.empty_like(x)", "    return x.softmax(-1)", "invalid"),
)


def write_candidates(folder: Path, count: int) -> Counter[str]:
    """No two have the same Program. Returns how many should get each status."""
    folder.mkdir()
    expected = Counter[str]()
    for n in range(count):
        text = CANDIDATE.format(programs=1 + n % 40, rows=1 + n // 40 % 8, block=256 + n // 320 * 8)
        old, new, status = ("", "", "passed") if n % 10 else FAULTS[n // 10 % len(FAULTS)]
        (folder / f"k{n:04}.py").write_text(text.replace(old, new))
        expected[status] += 1
    return expected


def submitted(count: int) -> tuple[float, int]:
    """The seconds that the command takes, and the most memory that its processes hold together."""
    with tempfile.TemporaryDirectory() as folder:
        expected = write_candidates(Path(folder, "candidates"), count)
        Path(folder, "job.yaml").write_text(JOB)
        command = [sys.executable, "-m", "farm", "submit", "job.yaml", "--workers", "2"]
        start, peak_bytes = time.perf_counter(), 0
        process = psutil.Popen([*command, "--store", "s"], cwd=folder, stdout=subprocess.DEVNULL)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(each.memory_full_info().pss for each in family))
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(3)  # reading shared pages takes time too
        seconds = time.perf_counter() - start
        statuses = farm.query("SELECT status FROM results", store=Path(folder, "s"))["status"]
        assert Counter(statuses.to_pylist()) == expected, Counter(statuses.to_pylist())
    return seconds, peak_bytes


def main() -> int:
    DEVICE.warm_up(verify=True)
    count = int(sys.argv[1]) if sys.argv[1:] else 500
    square = np.ones((1024, 1024), "float32")
    product_s = min(timeit.repeat(lambda: square @ square, number=1, repeat=20))
    (seconds, peak_bytes), (_, few_bytes) = submitted(count), submitted(count // 5)
    each = f"each of {count} candidates, {seconds:.0f} s in all, in 1024³ products"
    memory = f"the memory of all processes, {peak_bytes >> 20} MB, against a fifth of the batch"
    met = [
        report(each, seconds / count / product_s, 10, ""),
        report(memory, peak_bytes / few_bytes, 1.1, "x"),
    ]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
