import pytest

from farm.store.store import Store


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture
def statuses():
    return lambda rows: {row["fingerprint"]: row["status"] for row in rows.to_pylist()}


@pytest.fixture
def row():
    """A result of trial `name`, in one problem and version unless told otherwise."""

    def row(name, status="passed", runtime_us=1.0, **columns):
        return {
            "trial_id": name,
            "base_trial_id": name,
            "fingerprint": name,
            "program_hash": name,
            "problem_id": "p",
            "device": "d",
            "op": "add",
            "kernel": "k",
            "dtype": "float32",
            "timing": "simulated",
            "simulator_digest": "1",
            "source_digest": "1",
            "profile_digest": "1",
            "status": status,
            "runtime_us": runtime_us,
        } | columns

    return row


@pytest.fixture
def record(store):
    """Store these rows as one finished run, and return its id."""

    def record(*rows, into=store):
        with into.start_run("job", text="text", planned=len(rows)) as run:
            for row in rows:
                run.append(row)
            run.finish()
        return run.run_id

    return record


@pytest.fixture
def ask(store):
    return lambda sql: [tuple(row.values()) for row in store.query(sql).to_pylist()]
