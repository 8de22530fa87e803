"""Runs the jobs beside this file through the public interface alone, so any release can.

Run as a script, it prints each trial's ids, status, Program and cycles. A refactoring must leave
that output as it was. The tests hold only the ids, so that kernels and timing may improve.
"""

import csv
import sys
import tempfile
from pathlib import Path

import farm
from farm.jobs.job import load_job

HERE = Path(__file__).parent
RUN = ("built_in.yaml", "own_kernels.yaml")
ONLY_NAMED = ("measured.yaml",)  # their times are not repeatable
COLUMNS = ("job", "trial_id", "problem_id", "status", "rule", "program_hash", "cycles")


def replayed(name):
    """The job's rows as text, in the order of their trial ids."""
    if name in ONLY_NAMED:
        job = load_job(HERE / name)
        rows = [(job.name, t.trial_id, t.problem_id, "", "", "", "") for t in job.trials()]
    else:
        with tempfile.TemporaryDirectory() as store:
            farm.submit(HERE / name, store=store, local=True)
            table = farm.query(f"SELECT {', '.join(COLUMNS)} FROM history", store=store)
        rows = [row.values() for row in table.to_pylist()]
    return sorted(["" if value is None else str(value) for value in row] for row in rows)


if __name__ == "__main__":
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(COLUMNS)
    for name in (*RUN, *ONLY_NAMED):
        writer.writerows(replayed(name))
