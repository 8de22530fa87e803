"""The queries in docs/results.md, on results from the real simulator."""

import re
from pathlib import Path

import pytest

from farm.devices.workbench import Workbench
from farm.jobs.job import load_job
from farm.store.rows import trial_row
from farm.store.schema import RESULT_SCHEMA
from farm.store.store import Store
from farm.store.views import VIEWS

PAGE = (Path(__file__).parents[2] / "docs/results.md").read_text()
QUERIES = re.findall(r"```sql\n(.*?)```", PAGE, re.S)

JOB = """
devices: board.yaml
sweeps:
  - op: softmax
    shapes: [[64, 256], [200, 256]]
    tiles: [[1, 256], [8, 256], [8, 3]]
    loop_orders: [ij, ji]
    params: {buffers: [1, 2]}
  - {op: softmax, shapes: [8, 256], dtypes: fp16, tiles: [8, 256], rtol: 0, atol: 0}
  - {op: matmul, shapes: [64, 64, 64], dtypes: fp16, tiles: {m0: [16, 32], k0: 32, n0: 32}}
"""


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    folder, bench = tmp_path_factory.mktemp("documented"), Workbench()
    store = Store(folder / "store")
    (folder / "job.yaml").write_text(JOB)
    for clock_mhz in (1000, 1800):
        (folder / "board.yaml").write_text(f"extends: ascend910b3\nclock_mhz: {clock_mhz}")
        job = load_job(folder / "job.yaml")
        with store.start_run(job.name, text=job.text, planned=job.count()) as run:
            for t in job.trials():
                outcome = bench.run_trial(t, job.devices[t.device], verify=True)
                run.append(trial_row(t, job.devices[t.device], outcome, "test"))
    return store


@pytest.mark.parametrize("sql", QUERIES, ids=range(len(QUERIES)))
def test_a_documented_query_finds_rows(simulated, sql):
    assert len(simulated.query(sql)) > 0


def test_the_page_has_queries_and_every_view_and_column():
    assert QUERIES
    assert [name for name in (*VIEWS, *RESULT_SCHEMA.names) if f"`{name}`" not in PAGE] == []
