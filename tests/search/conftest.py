import json
from pathlib import Path

import pytest

from farm.base.yaml_file import parse_yaml
from farm.devices.workbench import Workbench
from farm.jobs.job import job_of
from farm.runs.searching import problem_searches


@pytest.fixture(scope="session")
def job():
    """A job of one sweep, which is guided and unchecked unless the keys say otherwise."""

    def load(sweep, **keys):
        text = json.dumps({"search": "guided", "verify": "none", **keys, "sweeps": [sweep]})
        return job_of(parse_yaml(Path("job.yaml"), text))

    return load


@pytest.fixture(scope="session")
def results():
    """Runs a job's searches, or else its plain trials, in this process: (trial, outcome) pairs."""
    bench = Workbench()

    def run(loaded):
        def outcome(trial):
            return bench.run_trial(trial, loaded.devices[trial.device], verify=False)

        found = [(trial, outcome(trial)) for trial in loaded.trials()]
        for problem in problem_searches(loaded, loaded.devices).values():
            while problem.choose():
                for trial in list(problem.awaited.values()):
                    found.append((trial, its := outcome(trial)))
                    problem.record(trial, its.status, its.runtime_us, its.program_hash)
        return found

    return run
