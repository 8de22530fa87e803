"""What a checked trial of a user's kernel costs, against one that gets the usual inputs alone.

Run with `python benchmarks/checks.py`. Exits 1 if a target is missed. A problem's first trial also
makes its inputs and references, which later trials share.
"""

import json
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from simulator import report

from farm.devices.workbench import Workbench
from farm.jobs.job import load_job

MUTANTS = Path(__file__).parents[1] / "tests" / "ops" / "checks" / "mutants"
REPEATS, MOST_TIMES = 5, 3
PROBLEMS = (
    ("softmax", "softmax", [4096, 1024]),
    ("softmax", "softmax", [1, 151936]),
    ("layer_norm", "layer_norm", [2048, 4096]),
    ("dynamic_quant", "dynamic_quant", [1024, 4096]),
    ("matmul", "matmul", [1024, 1024, 1024]),
    ("matmul", "matmul", [1, 4096, 4096]),
    ("attention", "attention", [1, 1, 1024, 1024, 128]),
    (f"{MUTANTS}/own_ops.py:rms_norm", "rms_norm", [2048, 4096]),
    (f"{MUTANTS}/own_ops.py:softmax", "softmax", [1, 151936]),
    (f"{MUTANTS}/own_ops.py:feed_forward", "feed_forward", [512, 1024, 4096]),
)


def keep_to_usual_inputs() -> None:
    """One set of inputs and one run of the reference. The processes of users' code inherit this."""
    from farm.ops.checks.base import Check
    from farm.ops.checks.honest import HonestKernel
    from farm.ops.checks.own_op import OwnOpCheck

    Check.hard_probes = OwnOpCheck.hard_probes = lambda *_: ()
    HonestKernel.furthest = lambda self, inputs, exact, *_: exact


def first_and_later_s(job_path: Path, is_baseline: bool) -> list[tuple[float, float]]:
    if is_baseline:
        keep_to_usual_inputs()
    job, times = load_job(job_path), []
    for trial in job.trials():
        device, pairs = job.devices[trial.device], []
        for _ in range(REPEATS):
            bench, marks = Workbench(), []
            with bench.ready_for([(trial, device, True)]):
                for _ in range(2):
                    start = time.perf_counter()
                    outcome = bench.run_trial(trial, device, verify=True)
                    marks.append(time.perf_counter() - start)
                    assert outcome.status == "passed", outcome.reason
            pairs.append(marks)
        times.append(tuple(map(min, zip(*pairs, strict=True))))
    return times


def main() -> int:
    sweeps = [
        {"op": op, "kernel": f"{MUTANTS}/tensor_level.py:{kernel}", "shapes": [shape]}
        | {"dtypes": "bfloat16", "params": {"way": "plain"}}
        for op, kernel, shape in PROBLEMS
    ]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "job.yaml")).write_text(json.dumps({"sweeps": sweeps}))
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            ours, baseline = pool.map(first_and_later_s, [path] * 2, [False, True])
    met = []
    for (op, _, shape), full, usual in zip(PROBLEMS, ours, baseline, strict=True):
        for which, full_s, usual_s in zip(("first", "later"), full, usual, strict=True):
            label = f"{op.rpartition('/')[2]} {shape}, {which} trial, {1000 * full_s:.0f} ms"
            met.append(report(label, full_s / usual_s, MOST_TIMES, "×"))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
