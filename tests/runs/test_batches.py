"""A folder of candidates, from the job to the leaderboard."""

import json
from pathlib import Path

import pytest

import farm
from farm.jobs.job import load_job
from farm.runs.searching import problem_searches

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workspace", "warm_starts")]

RIGHT = """
import torch, triton, triton.language as tl

@triton.jit
def kernel(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y_ptr + at, tl.maximum(tl.load(x_ptr + at, mask=at < n), 0), mask=at < n)

def relu(x):
    y = torch.empty_like(x)
    kernel[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, y, x.numel(), BLOCK=64)
    return y
"""
# By the cause that each must be given.
BROKEN = {
    "syntax error": ("def relu(x):", "def relu(x)"),
    "missing import": ("import torch,", "import nowhere,"),
    "wrong values": ("maximum", "minimum"),
    "out of bounds": ("y_ptr + at", "y_ptr + at + 1"),
    "UB overflow": ("arange(0, BLOCK)", "arange(0, 1 << 17)"),
    "crash": ("return y", "__import__('os')._exit(3)"),
    "no launch": ("    kernel[", "    # "),
    "wrong outputs": ("return y", "return None"),
    "torch's work": ("return y", "return x.relu()"),
}


def job(texts, **keys):
    for number, text in enumerate(texts):
        Path(f"k{number}.py").write_text(text)
    sweep = {"op": "relu", "kernel": "k*.py:relu", "shapes": [[8, 1000]], **keys}
    Path("job.yaml").write_text(json.dumps({"verify": 1, "sweeps": sweep}))
    return "job.yaml"


def test_real_failures_get_their_causes_and_the_built_in_kernel_is_the_yardstick():
    texts = [RIGHT, *(RIGHT.replace(*edit) for edit in BROKEN.values())]
    assert not farm.submit(job(texts), local=True).ok
    right, *broken = farm.summary().leaderboard.sort_by("kernel").to_pylist()
    assert [row["cause"] for row in broken] == list(BROKEN)
    assert (right["rank"], right["verdict"]) == (1, "passed")
    built_in_us = farm.explain(op="relu", shape=[8, 1000]).runtime_us
    assert right["speedup"] == built_in_us / right["runtime_us"]
    sql = "SELECT text FROM results JOIN sources USING (source_digest) ORDER BY kernel"
    assert farm.query(sql)["text"].to_pylist() == texts


def test_guided_candidates_are_searched_side_by_side_and_none_goes_without_a_trial():
    loaded = load_job(job([RIGHT] * 3, search="guided", budget=2, params={"BLOCK": [128, 256]}))
    searches = problem_searches(loaded, loaded.devices).values()
    assert [search.choose() for search in searches] == [True] * 3


def test_a_launcher_that_hands_its_kernel_the_wrong_tensor_disproves_no_other():
    misled = RIGHT[RIGHT.index("def relu") :].replace("relu", "misled")
    misled = misled.replace("](x, y,", "](torch.empty_like(x), y,")
    farm.submit(job([RIGHT + misled], kernel=["k0.py:relu", "k0.py:misled"]), local=True)
    verdicts = farm.query("SELECT kernel, verdict FROM leaderboard").to_pylist()
    assert [tuple(row.values()) for row in verdicts] == [
        ("k0.py:relu", "passed"),
        ("k0.py:misled", "failed"),
    ]


def test_a_wrong_launchers_twins_get_no_rank_although_a_search_does_not_check_them():
    params = {"BLOCK": [128, 256], "num_warps": [2, 4, 8]}
    wrong = RIGHT.replace("maximum", "minimum")
    farm.submit(job([RIGHT, wrong], search="guided", params=params), local=True)
    verdicts = farm.query("SELECT verdict, rank FROM leaderboard").to_pylist()
    assert [tuple(row.values()) for row in verdicts] == [("passed", 1), ("failed", None)]
