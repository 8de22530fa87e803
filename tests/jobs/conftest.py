import pytest

from farm.jobs.job import load_job


@pytest.fixture
def load(tmp_path):
    """Load a job from its text."""

    def load(text):
        path = tmp_path / "job.yaml"
        path.write_text(text, encoding="utf-8")
        return load_job(path)

    return load


@pytest.fixture
def expand(load):
    """The trials of a job whose sweeps are given as the insides of flow mappings."""

    def expand(*sweeps, top=""):
        job = load(f"{top}\nsweeps:\n" + "".join(f"  - {{{sweep}}}\n" for sweep in sweeps))
        trials = list(job.trials())
        assert job.count() == len(trials) == len({trial.trial_id for trial in trials})
        return trials

    return expand
