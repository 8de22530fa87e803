"""A job as a dict is the job that the same words in a file would be."""

from itertools import count
from pathlib import Path

import numpy as np
import pytest

from farm import InputError, Workload
from farm.base.yaml_file import parse_yaml
from farm.jobs.given import job_file
from farm.jobs.job import load_job

TEXT = """
name: "no: 1.10 # \\"é\\n"
devices: [mine.yaml]
sweeps:
  - op: add
    shapes: [[8, 64], [16, 64]]
    dtypes: [float16, float32]
    tiles: {i: [1, 2, 3], j: [32, 64]}
    params: {buffers: [2]}
    rtol: 0.1
    atol: 1e-9
"""


def test_pythons_values_give_the_trials_of_the_file(workspace):
    Path("mine.yaml").write_text("extends: ascend910b3")
    Path("job.yaml").write_text(TEXT)
    sweep = {"op": "add", "shapes": [(np.int64(8), 64), np.array([16, 64])]}
    sweep |= {"dtypes": (np.float16, np.dtype("float32")), "params": {"buffers": {2}}}
    sweep |= {"tiles": {"i": range(1, 4), "j": (2**n for n in (5, 6))}}
    sweep |= {"rtol": np.float32(0.1), "atol": 1e-9}
    given = job_file({"name": 'no: 1.10 # "é\n', "devices": [Path("mine.yaml")], "sweeps": [sweep]})
    assert parse_yaml(given.path, given.text).data == job_file("job.yaml").data
    expected = [trial.trial_id for trial in load_job("job.yaml").trials()]
    assert [trial.trial_id for trial in load_job(given).trials()] == expected and expected
    assert job_file(Workload(TEXT, ())).data == given.data


def endless():
    job = {}
    job["sweeps"] = job
    return job


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({"sweeps": [{"op": "sofmax"}]}, r"^job: sweeps\[0\].op: .*did you mean 'softmax'"),
        ({"sweeps": [{"op": "add", "shape": [8]}]}, r"^job: sweeps\[0\].shape: .*'shapes'"),
        ({"sweeps": [{"kernel": print}]}, r"^job: sweeps\[0\].kernel: .*file.py:name"),
        ({"sweeps": {"op": "add", "rtol": float("nan")}}, r"^job: sweeps.*rtol: .*nan"),
        ({"sweeps": [{"params": {(1, 2): 3}}]}, r"^job: sweeps\[0\].params: a key"),
        ({"sweeps": [{"shapes": count(10**60)}]}, r"^job: sweeps\[0\].shapes.* larger than 1 MiB"),
        (endless(), "hold itself"),
        ({}, "^job: the key 'sweeps' is missing"),
        ([{"op": "add"}], "a file's path, a dict"),
    ],
)
def test_an_error_names_the_way_to_the_value(job, message):
    with pytest.raises(InputError, match=message):
        load_job(job_file(job))
