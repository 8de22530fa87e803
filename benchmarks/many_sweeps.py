"""What each sweep of a job costs to read, and `export --format job` against the run it exports.

Exits 1 if a target is missed.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import farm
from farm.jobs.job import load_job

SWEEP = """\
  - op: add
    shapes: [[{rows}, 16]]
    dtypes: float32
    tiles: [[64, 16], [128, 16]]
"""
MANY_PROBLEMS = """
verify: 1
sweeps:
  - {{op: add, shapes: {{i: {{from: 1, to: {problems}}}, j: 16}}, tiles: [[64, 16], [128, 16]]}}
"""


def sweep_ms(path: Path, sweeps: int, extra: str = "") -> float:
    """The CPU time to load a job and list its trials, for each sweep."""
    path.write_text("sweeps:\n" + "".join(SWEEP.format(rows=n + 1) + extra for n in range(sweeps)))
    start = time.process_time()
    assert len(list(load_job(path).trials())) >= sweeps
    return 1e3 * (time.process_time() - start) / sweeps


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=3000, help="0 leaves the export out")
    parser.add_argument("--sweeps", type=int, default=500)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "job.yaml")
        sweep_ms(path, 1)  # the first job loads the ops
        plain_ms = sweep_ms(path, options.sweeps)
        met = plain_ms <= 3
        print(f"CPU time per sweep  {plain_ms:.2f} ms  <= 3  {'met' if met else 'MISSED'}")
        for extra in ("sample: 1", "where: i < 99"):
            its_ms = sweep_ms(path, options.sweeps, f"    {extra}\n")
            print(f"  with {extra:<15}{its_ms:.2f} ms")
        if options.problems:
            path.write_text(MANY_PROBLEMS.format(problems=options.problems))
            start = time.perf_counter()
            farm.submit(path, store=folder, workers=2)
            between = time.perf_counter()
            farm.export(store=folder).job()
            run_s, export_s = between - start, time.perf_counter() - between
            verdict = "met" if export_s < run_s else "MISSED"
            print(f"export / run        {export_s:.1f} s / {run_s:.1f} s  < 1  {verdict}")
            met &= export_s < run_s
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
