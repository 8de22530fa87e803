"""The time of `export --format job` against that of the run which it exports.

The exported job has a sweep for each problem. Exits 1 if the target is missed.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import farm

MANY_PROBLEMS = """
verify: 1
sweeps:
  - {{op: add, shapes: {{i: {{from: 1, to: {problems}}}, j: 16}}, tiles: [[64, 16], [128, 16]]}}
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=3000)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "job.yaml")
        path.write_text(MANY_PROBLEMS.format(problems=parser.parse_args().problems))
        start = time.perf_counter()
        farm.submit(path, store=folder, workers=2)
        between = time.perf_counter()
        farm.export(store=folder).job()
        run_s, export_s = between - start, time.perf_counter() - between
    met = export_s < run_s
    print(f"export / run  {export_s:.1f} s / {run_s:.1f} s  < 1  {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
