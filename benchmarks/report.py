"""What `farm report` costs at 100,000 trials, against `farm summary` of the same run."""

import random
import tempfile
import time
from pathlib import Path

import farm
from farm.store.store import Store

TRIALS = 100_000
MOST_SUMMARIES = 10


def fill(store: Store, problems: int) -> None:
    chance = random.Random(0)
    text = "sweeps: [{op: add, shapes: [[8]]}]"
    with store.start_run("synthetic", text=text, planned=TRIALS) as run:
        for number in range(TRIALS):
            choice, problem = divmod(number, problems)
            elements = (problem + 1) * 4096
            run.append(
                dict.fromkeys(("trial_id", "base_trial_id", "program_hash"), f"{number:016x}")
                | {"problem_id": str(problem), "shape": [problem + 1, 4096], "dtype": "float32"}
                | {"device": "ascend910b3", "op": "add", "kernel": "tiled", "params": "{}"}
                | {"tile": f"[{choice // 40 + 1},{choice // 2 % 20 * 8 + 8}]"}
                | {"loop_order": ("ij", "ji")[choice % 2], "status": "passed", "time_error": 0.05}
                | {"timing": "simulated", "runtime_us": elements / 1e5 * chance.uniform(1, 4)}
                | {"flops": elements, "bytes": 12 * elements, "hbm_bytes": 8 * elements}
                | {"aiv_vec_ratio": chance.random(), "aiv_mte2_ratio": chance.random()}
            )
        run.finish()


def main() -> None:
    write_report, summary, ratios = farm.write_report, farm.summary, []
    for problems in (1, 100, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            store = Store(Path(folder, "store"))
            fill(store, problems)
            start_s = time.perf_counter()
            summary(store=store.path)
            middle_s = time.perf_counter()
            page = write_report(output=Path(folder, "page"), store=store.path)
            report_s = time.perf_counter() - middle_s
            ratios.append(report_s / (middle_s - start_s))
            print(
                f"{problems:>6,} problems: {report_s:.1f} s, {ratios[-1]:.1f} summaries, "
                f"{page.stat().st_size / 1e6:.1f} MB"
            )
    if max(ratios) > MOST_SUMMARIES:
        raise SystemExit(f"a report should cost at most {MOST_SUMMARIES} summaries")


if __name__ == "__main__":
    main()
