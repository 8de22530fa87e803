import subprocess
import sys

import pytest


@pytest.fixture
def workspace(monkeypatch, tmp_path):
    """An empty working folder, which will hold the default store."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FARM_STORE", raising=False)
    return tmp_path


@pytest.fixture(scope="session")
def command():
    """Runs `farm` as a user would, and checks its exit status."""

    def run(*arguments, status=0, stdin="", python=()):
        done = subprocess.run(
            [sys.executable, *python, "-m", "farm", *map(str, arguments)],
            input=stdin,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run
