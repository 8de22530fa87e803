"""The README's commands work as it shows them, and every shipped job can be read."""

import re
import shlex
from pathlib import Path

import pytest

from farm.jobs.job import load_job

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text()
JOBS = sorted(ROOT.glob("configs/*.yaml"))  # test_run.py runs those of examples/

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workspace", "warm_starts")]


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", README, re.MULTILINE | re.DOTALL)


def test_the_commands_run_and_print_what_is_shown(command):
    command("init")
    [what_make_runs] = re.findall(r"\$\(BIN\)/(farm submit .*)", (ROOT / "Makefile").read_text())
    lines = [line for line in "".join(blocks("sh")).splitlines() if line.startswith("farm ")]
    # Ray has tests of its own, and would only make this one slower.
    commands = [f"{what_make_runs} --local", *lines]
    printed = [command(*shlex.split(line, comments=True)[1:]).stdout for line in commands]
    assert blocks("yaml")[0] in Path(what_make_runs.split()[-1]).read_text()
    for piece in blocks("text")[0].split("...\n"):
        assert piece in printed[0]
    assert "<html" in Path("report.html").read_text()


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.stem)
def test_a_shipped_job_is_read(job):
    assert load_job(job).expected_trials > 1
