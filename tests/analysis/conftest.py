import pytest

from farm.jobs.job import load_job
from farm.ops.outcome import Outcome
from farm.store.rows import trial_row
from farm.store.store import Store


@pytest.fixture
def stored(workspace):
    """Stores a job as a run. `result` gives a trial's time, status or columns; None drops it."""

    def stored(text, result, store=None, finished=True):
        (workspace / "job.yaml").write_text(text)
        job = load_job(workspace / "job.yaml")
        facts = {"text": text, "path": job.path, "has_counts": job.is_step, "untimed": job.untimed}
        with Store(store).start_run(job.name, planned=job.count(), **facts) as run:
            if job.is_step:
                run.write_plan(job.plan.rows())
            for trial in job.trials():
                given = result(trial)
                if isinstance(given, str):
                    given = {"status": given}
                elif isinstance(given, int | float):
                    given = {"runtime_us": float(given)}
                if given is not None:
                    run.append(
                        trial_row(trial, job.devices[trial.device], Outcome(status="passed"), None)
                        | given
                    )
            if finished:
                run.finish()
        return run.run_id

    return stored
