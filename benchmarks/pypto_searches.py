"""What guided searches cost under `target: pypto`, against a commit that had no PyPTO sources.

Run with `python benchmarks/pypto_searches.py [COMMIT]` in a checkout. It compares the CPU times of
whole submissions, and also prints the ratio without the cost of starting one. No values are
checked, as that would hide the search. Exits 1 if a submission takes over twice as long as it did.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from model_steps import DEEPSEEK_V3, QWEN3_32B
from simulator import report

import farm

ROOT = Path(__file__).parents[1]
BEFORE_THE_SOURCES = "d2681c6"
MOST_RATIO = 2
PAGED = {"kv_heads": 8, "page_size": 128}
SWEEPS = {
    "elementwise": [
        (op, shape, {}) for op in ("add", "gelu", "swiglu") for shape in ([64, 5120], [4096, 4096])
    ],
    "rows": [
        (op, shape, {})
        for op in ("softmax", "rms_norm", "add_rms_norm_quant")
        for shape in ([64, 5120], [4096, 4096])
    ],
    "products": [
        (op, [m, 4096, 4096], params)
        for op, params in (("matmul", {}), ("quant_matmul", {"scheme": "w8a8"}))
        for m in (16, 2048)
    ],
    "widened weights": [
        ("quant_matmul", [16, 4096, 4096], {"scheme": scheme}) for scheme in ("w8a16", "w4a16")
    ],
    "grouped products": [
        ("grouped_matmul", [16, 2048, 4096, 1024], {"scheme": "w8a8", "group_sizes": "random"}),
        ("grouped_matmul", [128, 4096, 2048, 768], {"group_sizes": "random"}),
    ],
    "attention": [
        ("attention", [16, 32, 1, 4096, 128], PAGED),
        ("attention", [1, 32, 2048, 2048, 128], {"kv_heads": 8, "causal": True}),
    ],
}
MODELS = {
    "Qwen3-32B decoding": (QWEN3_32B, {"tp": 4, "batch": 16}),
    "Qwen3-32B prefill": (QWEN3_32B, {"tp": 4, "tokens": 4096}),
    "DeepSeek-V3 decoding": (DEEPSEEK_V3, {"tp": 16, "batch": 16, "quant": "w8a8"}),
}


def job_text(sweeps: list[tuple], **keys: object) -> str:
    listed = [
        {"op": op, "shapes": [shape], "dtypes": "bfloat16", "params": params | {"target": "pypto"}}
        for op, shape, params in sweeps
    ]
    return json.dumps({"verify": "none", "sweeps": [sweep | keys for sweep in listed]})


def jobs(folder: Path) -> dict[str, str]:
    found = {name: job_text(sweeps, search="guided") for name, sweeps in SWEEPS.items()}
    for name, (config, step) in MODELS.items():
        (folder / "config.json").write_text(json.dumps(config))
        found[name] = farm.workload(folder / "config.json", target="pypto", **step).text
    return found


def cpu_s(tree: Path, job: str) -> float:
    """The CPU time of all the processes of a submission, by the farm in this folder."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.yaml").write_text(job)
        command = [sys.executable, "-m", "farm", "submit", "job.yaml", "--local"]
        environment = os.environ | {"PYTHONPATH": str(tree)}
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def start_s(tree: Path) -> float:
    """The first submission may also compile the engines."""
    return min(cpu_s(tree, job_text([("add", [64], {})], tiles=[[64]])) for _ in range(3))


def main(commit: str = BEFORE_THE_SOURCES) -> int:
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
        trees = (Path(folder), ROOT)
        starts_s, met = list(map(start_s, trees)), []
        for name, job in jobs(Path(folder)).items():
            before_s, now_s = (cpu_s(tree, job) for tree in trees)
            alone = (now_s - starts_s[1]) / (before_s - starts_s[0])
            what = f"{name}, {now_s:.1f} s against {before_s:.1f} s ({alone:.1f}× after the start)"
            met.append(report(what, now_s / before_s, MOST_RATIO, "×"))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
