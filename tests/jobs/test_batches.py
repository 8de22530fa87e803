"""Patterns, and candidates that cannot be run."""

import json
from pathlib import Path

import pytest

import farm
from farm.jobs import job as job_module
from farm.jobs import user_files

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workspace", "warm_starts")]

RIGHT = """\
import torch, triton, triton.language as tl

@triton.jit
def kernel(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.maximum(tl.load(x + at, at < n), 0), at < n)

def relu(x):
    out = torch.empty_like(x)
    kernel[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, out, x.numel(), 256)
    return out
"""
# Each file with its status, and a part of its reason.
CANDIDATES = {
    "right one.py": (RIGHT, "passed", ""),
    "deeper/torch.py": (RIGHT.replace("BLOCK", "WIDTH"), "passed", ""),
    "syntax.py": ("def relu(x)\n", "error", "syntax.py:1: SyntaxError"),
    "imports.py": ("import nowhere\n", "error", "imports.py:1: ModuleNotFoundError"),
    "misnamed.py": ("def rule(x): pass\n", "error", "did you mean 'rule'"),
    "needy.py": ("def relu(x, gain): pass\n", "error", "its parameter 'gain'"),
    "exits.py": ("raise SystemExit(0)\n", "error", "SystemExit"),
    "crashes.py": ("import os\nos.abort()\n", "error", "signal 6"),
    "crashes_later.py": ("import os\ndef relu(x): os.abort()\n", "error", "signal 6"),
    "hangs.py": ("import time\ntime.sleep(1000)\n", "timeout", "no answer within"),
    "gbk.py": ("# 注释\n".encode("gbk"), "error", "not UTF-8"),
}


def write(files, **sweep):
    for name, content in files.items():
        path = Path("triton", name)  # such a folder must not be taken for the package
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    sweep = {"op": "relu", "kernel": "triton/**/*.py:relu", "shapes": [[8, 100]], **sweep}
    Path("job.yaml").write_text(json.dumps({"sweeps": [sweep]}))


def test_each_match_has_its_rows_whatever_is_wrong_with_the_others(monkeypatch):
    monkeypatch.setattr(job_module, "ANSWER_LIMIT_S", 5.0)
    files = {name: content for name, (content, *_) in CANDIDATES.items()}
    write(files, params={"BLOCK": [64, 128, 512]}, where="BLOCK < 512")
    assert farm.submit("job.yaml", local=True).finished
    rows = farm.query("FROM results").to_pylist()
    assert len({row["problem_id"] for row in rows}) == 1
    for name, (_, status, reason) in CANDIDATES.items():
        own = [row for row in rows if row["kernel"] == f"triton/{name}:relu"]
        assert len(own) == (3 if name == "right one.py" else 1), name
        assert all(row["status"] == status and reason in (row["reason"] or "") for row in own), own


def test_a_listed_file_that_does_not_load_is_a_row_but_a_missing_one_is_bad_input():
    write({"a.py": RIGHT, "b[1].py": "def"}, kernel=["triton/a.py:relu", "triton/b[1].py:relu"])
    assert len(list(job_module.load_job("job.yaml").trials())) == 2
    for kernel, message in (
        (["triton/*.py:relu", "triton/c.py:relu"], "unknown file 'triton/c.py'"),
        ("triton/b[1].py:relu", "SyntaxError"),
        ("elsewhere/*.py:relu", r"no Python file matches 'elsewhere/\*.py'"),
        ("triton/*.py", "is not of the form"),
    ):
        write({}, kernel=kernel)
        with pytest.raises(farm.InputError, match=f"job.yaml:1: .*{message}"):
            job_module.load_job("job.yaml")


def test_a_candidate_that_an_earlier_sweep_names_too_stays_in_its_batch():
    write({"a.py": RIGHT, "b.py": RIGHT})
    [batch] = json.loads(Path("job.yaml").read_text())["sweeps"]
    sweeps = [batch | {"kernel": "triton/a.py:relu"}, batch]
    Path("job.yaml").write_text(json.dumps({"sweeps": sweeps}))
    trials = job_module.load_job("job.yaml").trials()
    assert [trial.user.is_candidate for trial in trials] == [True, True]


def test_a_pattern_with_too_many_matches_is_refused_before_any_is_loaded(monkeypatch):
    monkeypatch.setattr(user_files, "MAX_MATCHES", 2)
    write(dict.fromkeys(("a.py", "b.py", "c.py"), "open('loaded', 'w')"))
    with pytest.raises(farm.InputError, match="more than the limit of 2 files"):
        job_module.load_job("job.yaml")
    assert not Path("loaded").exists()
